// A decoder normalizes before most of its products. For one or two rows, a kernel of its own would
// take longer than it takes each block of the product to do that again.
#pragma once

#include <optional>

#include "cuda/step_context.h"

namespace tenon::cuda {

/// The two groups as one, if the first is an RMS normalization that only the product reads. `uses`
/// are the graph's count_uses().
std::optional<passes::Group> with_normalization(const ir::Graph& graph,
                                                const std::vector<int>& uses,
                                                const passes::Group& normalization,
                                                const passes::Group& product);

/// Runs such a group, if the product alone would be run by a `gemv` of this name and that pays.
std::optional<Launches> build_normalizing_gemv(StepContext& step, const std::string& name);

}  // namespace tenon::cuda

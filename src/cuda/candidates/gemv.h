// A decoder normalizes before most of its products. For one or two rows, a kernel of its own would
// take longer than it takes each block of the product to do that again.
#pragma once

#include <optional>

#include "cuda/step_context.h"

namespace tenon::cuda {

/// Runs a group in which a product follows an RMS normalization, if the product alone would be run
/// by a `gemv` of this name and that pays.
std::optional<Launches> build_normalizing_gemv(StepContext& step, const std::string& name);

}  // namespace tenon::cuda

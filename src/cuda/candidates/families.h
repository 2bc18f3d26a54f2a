// Which kernels can run a step.
#pragma once

#include "cuda/candidates/family.h"

namespace tenon::cuda {

/// The candidate that leaves a joint's parts as they are.
inline constexpr std::string_view apart_name = "apart";

/// Whether the emitter can compute the node inside another's kernel. The rest are anchors.
bool is_inlinable(const ir::Graph& graph, const ir::Node& node);

/// What all families list for the step.
Candidates candidates_for(const StepContext& step);

/// The plain kernel that decides which of a step's candidates are right, where it has several.
Candidate referee_for(const StepContext& step);

}  // namespace tenon::cuda

#pragma once

#include "cuda/step_context.h"

namespace tenon::cuda {

/// For a group with no anchor: whether it parts the neighbours in a tensor that is large enough
/// to go through tiles in shared memory.
bool transposes_in_tiles(const StepContext& step);
Launch transposition_launch(StepContext& step);

}  // namespace tenon::cuda

#pragma once

#include "cuda/step_context.h"
#include "tenon/step.h"

namespace tenon::cuda {

/// Sets a step's bytes and arithmetic, and the time that they take at the GPU's peak.
void set_floor(Step& description, const StepContext& step);

}  // namespace tenon::cuda

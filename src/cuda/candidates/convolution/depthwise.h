#pragma once

#include "cuda/step_context.h"

namespace tenon::cuda {

/// The address of a convolution's constant filter, with its channels last.
Word channels_last_filter(StepContext& step);

}  // namespace tenon::cuda

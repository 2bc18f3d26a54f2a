// Pools, resizing and sampling whose threads each take several vectors of one pixel.
#pragma once

#include <optional>

#include "cuda/step_context.h"

namespace tenon::cuda {

/// Nothing unless the step's vectors of `width` channels are too short to repay finding their taps.
std::optional<Launch> spread_channels_launch(StepContext& step, int width);

}  // namespace tenon::cuda

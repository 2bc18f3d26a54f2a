#pragma once

#include "cuda/launch.h"

namespace tenon::cuda {

/// Keeps kernels that have a block for each SM from getting two on some and none on
/// others. Their modules must be loaded.
///
/// A kernel starts while the one before still runs. If it has to wait for room, the SM
/// that is free first takes as many of its blocks as fit, and the kernels after it inherit the
/// imbalance. So such a kernel asks for just over half of the shared memory.
void spread_blocks(Launch& launch, const Launch& before, const Gpu& gpu);

}  // namespace tenon::cuda

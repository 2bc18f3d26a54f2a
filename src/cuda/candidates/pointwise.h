#pragma once

#include "cuda/step_context.h"

namespace tenon::cuda {

/// The size of a block, from 128 to `most`, for a kernel of that many threads. A GPU starts about
/// one block in a nanosecond, whatever its size, which is too slow for small blocks to fill the
/// memory bus.
int block_size_for(const Gpu& gpu, std::int64_t threads, int most);

/// A whole group that has no anchor, or else the epilogue of the anchor's result at
/// `step.anchored`.
Launch pointwise_launch(StepContext& step);
Launch copy_launch(StepContext& step, const Word& from, const Word& to, std::size_t bytes);

}  // namespace tenon::cuda

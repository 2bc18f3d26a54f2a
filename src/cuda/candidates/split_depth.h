// The host's side of cuda/kernels/product/split_depth.cuh.
#pragma once

#include "cuda/candidates/product_problem.h"

namespace tenon::cuda {

/// How many blocks should share the `steps` of each of `tiles`, so as to fill `room` for blocks.
std::int64_t depth_parts(std::int64_t tiles, std::int64_t steps, std::int64_t room);

/// Writes the members that a kernel which can split its depth needs. They must come first.
void write_split(KernelWriter& writer, bool is_split);

/// Gives scratch memory to the last launch, whose grid has the parts along y, and appends the one
/// that adds them. `width` is the problem's.
void add_partial_sums(StepContext& step, int width, Launches& launches);

}  // namespace tenon::cuda

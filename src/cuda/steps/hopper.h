// What the Hopper kernels for products and convolutions share.
#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// Whether this is Hopper, and the anchor has constant weights and 16-bit vectors of depth.
bool suits_hopper(const StepContext& step);

/// How many channels to copy and multiply at a time: 16, 32 or 64.
int depth_for(std::int64_t channels);

/// Writes the product's members, the constants `channels` and `taps`, and `multiply_add(sums, a, b,
/// accumulate)` for 64 rows and `columns` columns: the instruction names each register.
void write_hopper_problem(KernelWriter& writer, int columns);

/// Copies `depth` channels of one tap of `columns` rows of the weights. They are in the order that
/// leaves each thread of wgmma with runs of 8 neighbouring columns.
TensorMap weight_map(StepContext& step, int depth, int columns);

}  // namespace tenon::cuda

// What the Hopper kernels share.
#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// Whether this is Hopper, and the anchor is a product for tensor cores with constant weights.
bool suits_hopper(const StepContext& step);

/// The length of the weights' last axis.
std::int64_t weight_channels(const StepContext& step);

/// How many channels to copy and multiply at a time: as many as fill 32, 64 or 128 bytes.
int depth_for(const StepContext& step);

// wgmma names each register of its sums, so its functions are generated. Both take 64 rows.

/// Writes `multiply_add(sums, a, b, accumulate)`, for operands in shared memory.
void write_shared_product(KernelWriter& writer, int columns);
/// Writes `name(sums, a, b)`, for an `a` in registers. `b` has its columns last, or else its depth.
void write_register_product(KernelWriter& writer, std::string_view name, int columns,
                            bool has_columns_last = true);

/// How many neighbouring columns of the result a thread usually gets.
int usual_run(const StepContext& step);

/// Writes the product's members, the constants `channels`, `taps` and `run`, and `multiply_add`.
void write_hopper_problem(KernelWriter& writer, int columns, int run);

/// Copies `depth` channels of one tap of `columns` rows of the weights. They are in the order that
/// leaves each thread of wgmma with runs of `run` neighbouring columns.
TmaDescriptor weight_descriptor(StepContext& step, int depth, int columns, int run);

}  // namespace tenon::cuda

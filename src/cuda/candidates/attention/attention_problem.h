// What the attention kernels share.
#pragma once

#include "cuda/codegen/kernel_writer.h"
#include "ir/primitives/attention.h"

namespace tenon::cuda {

/// The tile of the kernel that attention shares with its projection. A sequence must fit in it.
constexpr int projected_rows = 128;

struct AttentionShape {
  std::int64_t batches, heads, shared_heads, queries, keys, key_features, value_features;
};

const AttentionShape& attention_shape(const StepContext& step);
const ir::AttentionForm& attention_form(const StepContext& step);

/// Whether the queries, keys and values can be read in vectors of 16 bytes.
bool has_head_vectors(const StepContext& step);
/// The most elements, up to 16 bytes, in which they can be read.
int head_width(const StepContext& step);

/// Writes the epilogue's members, and the sizes, scales, operands, masks and window. The kernel's
/// first argument is `scratch(p)`, which the caller sets in the launch if it is used.
void write_attention_problem(KernelWriter& writer, int width);

/// For a kernel that can skip what a mask hides: puts before it the pass that allows this.
Launches with_measured_operands(StepContext& step, Launch launch);

/// How many blocks of that pass have work. With none, nothing is skipped.
std::int64_t operand_measures(const StepContext& step);

}  // namespace tenon::cuda

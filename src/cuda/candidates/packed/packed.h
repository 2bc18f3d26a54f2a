// Products whose weights are packed into 4 or 8 bits.
#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

inline bool has_packed_weights(const StepContext& step) {
  return step.anchor().op == ir::Op::packed_matmul;
}

/// The depth of a step in which each lane of a quad unpacks 16 bytes, if the product allows that.
std::optional<int> packed_step(const StepContext& step);

/// Writes the type `Weights` of kernels/weights.cuh, and `weights(p)`, for a product's constant
/// weights, packed or not.
void write_streamed_weights(KernelWriter& writer);

/// Scratch that holds the weights as a plain matrix when the step's own kernel starts. Unless `run`
/// is 0, the rows are in wgmma's order for it.
Word unpacked_weights(StepContext& step, int run = 0);

}  // namespace tenon::cuda

#pragma once

#include "cpu/kernels.h"

namespace tenon::cpu {

/// A convolution, or a product with a constant matrix. Declines if oneDNN has no kernel for it.
std::optional<Kernel> weighted_kernel(StepContext& step, const Place& result);

/// Whether oneDNN uses the instructions that add 8-bit products in 32 bits.
bool uses_vnni();

/// Any matrix product, one matrix of the batch at a time.
Kernel batched_product_kernel(const StepContext& step, const Place& result);

Kernel attention_kernel(StepContext& step, const Place& result);

}  // namespace tenon::cpu

#pragma once

#include "cpu/epilogue.h"

namespace tenon::cpu {

/// A convolution, or a product with a constant matrix. Declines if oneDNN has no kernel for it.
std::optional<Kernel> weighted_kernel(StepContext& step, const Result& result);

/// Whether oneDNN uses the instructions that add 8-bit products in 32 bits.
bool uses_vnni();

}  // namespace tenon::cpu

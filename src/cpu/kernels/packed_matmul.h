#pragma once

#include "cpu/epilogue.h"

namespace tenon::cpu {

std::optional<Kernel> packed_matmul_kernel(StepContext& step, const Result& result);

}  // namespace tenon::cpu

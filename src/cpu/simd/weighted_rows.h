#pragma once

#include "cpu/simd/multiply.h"

namespace tenon::cpu {

/// Adds each of the rows, which are contiguous, times its weight, to `sums`.
void add_weighted_rows(const Matrix& rows, const float* weights, float* sums);

}  // namespace tenon::cpu

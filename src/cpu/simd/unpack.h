// The inner loops of products whose weights are packed into 4 or 8 bits.
//
// A vector of bytes holds two vectors of 4-bit weights: those at even positions, and those at odd
// ones. So the depth is taken in that order, and the other operand is put into it beforehand.
#pragma once

#include <cstdint>

#include "cpu/simd/multiply.h"

namespace tenon::cpu {

/// Operands 1 to 3 of a packed_matmul.
struct PackedRows {
  const std::uint8_t* steps;
  const float* scales;
  /// May be null.
  const float* zeros;
  std::int64_t count, depth, bits, block;

  PackedRows part(std::int64_t first, std::int64_t rows) const {
    const std::int64_t skipped = first * (depth / block);
    return {steps + first * depth * bits / 8,
            scales + skipped,
            zeros != nullptr ? zeros + skipped : nullptr,
            rows,
            depth,
            bits,
            block};
  }
};

/// Copies a contiguous row of the other operand, in the order of these weights.
void order_for_packed(const PackedRows& weights, const float* row, float* out);

/// sums[r][c] = row r of `input`, which is in that order, times row c of the weights.
void multiply_packed(const PackedRows& weights, const float* input, const Sums& sums);

/// Writes `length` floats of each row, in that order. It and `first` are multiples of 32, or of the
/// block.
void unpack_rows(const PackedRows& weights, std::int64_t first, std::int64_t length, float* out);

}  // namespace tenon::cpu

// The inner loops of products whose weights are packed into 4 or 8 bits.
//
// A vector of bytes holds two vectors of 4-bit weights: those at even positions, and those at odd
// ones. So a few rows take the depth in that order, and the other operand is put into it
// beforehand.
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

/// A part of the depth of a few rows of weights, with all three operands transposed into panels.
struct PackedPanel {
  /// Words of 32 bits, which are only moved as floats.
  const float* steps;
  /// From block 0 on. The second may be null.
  const float* scales;
  const float* zeros;
  /// `first` and `depth` are multiples of 16.
  std::int64_t first, depth, width, bits, block;
};

/// Writes a panel of floats, with the depth in its own order. A vector counts as a quarter of a
/// step.
void unpack_panel(const PackedPanel& packed, float* panel, Lookahead& lookahead);

}  // namespace tenon::cpu

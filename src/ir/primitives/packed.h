// packed_matmul(a, steps, scales, [zeros]): a [..., depth] times weights [columns, depth] that stay
// packed. All operands but the first are constants with one row for each column of the result.
//
// `steps` is uint8, with fields of "bits" (4 or 8), lowest first. Each "block" of a row has one
// scale and one zero, which are floats of one type, and weight = (step - zero) x scale. Without
// zeros, each is half the steps' range.
#pragma once

#include "ir/primitive.h"

namespace tenon::ir {

/// A block is a multiple of this many weights, and the depth a multiple of the block.
inline constexpr std::int64_t packed_unit = 16;

struct Packing {
  explicit Packing(const Attributes& attributes)
      : bits(attributes.integer("bits")), block(attributes.integer("block")) {}

  std::int64_t bits, block;
};

std::vector<Primitive> packed_primitives();

}  // namespace tenon::ir

#pragma once

#include "onnx/context.h"

namespace tenon::onnx {

Operators arithmetic_operators();
Operators activation_operators();
Operators constant_operators();
Operators layout_operators();
Operators indexing_operators();
Operators reduction_operators();
Operators normalization_operators();
Operators convolution_operators();
Operators resize_operators();
Operators product_operators();

/// An operator that is one primitive on the same operands.
inline Lowering same_as(Op op) {
  return [op](Builder& builder, const Context& node) -> Values {
    return {builder.add(op, node.all_inputs())};
  };
}

/// 0, 1, ... along `axis` of `x`, shaped to broadcast against `x`.
Value positions_along(Builder& builder, Value x, std::int64_t axis);

/// A list of per-channel values, shaped to broadcast against the channels-first tensor `x`.
Value per_channel(Builder& builder, Value list, Value x);

/// `x` in float32 if it is a 16-bit float, for sums and squares that would overflow it.
Value widened(Builder& builder, Value x);

/// [product of the sizes before `axis`, product of the rest]
Shape flattened(const Shape& shape, std::int64_t axis);

}  // namespace tenon::onnx

// The 8-bit arithmetic that tensor cores have. Three attributes express it:
//
// - "quantized" on a convolution or matmul: both operands are of one 8-bit type, and the result is
//   their plain sums in float32. Scales are ordinary elementwise nodes after it.
// - "nearest" on a cast from a float to an 8-bit type: it rounds to even, and saturates.
// - "unfolded" on a cast of quantized weights: the Builder leaves it for the passes.
#pragma once

#include "ir/graph.h"

namespace tenon::ir {

inline bool is_quantized_type(DType dtype) {
  return dtype == DType::int8 || dtype == DType::float8_e4m3fn;
}

/// The magnitude that a range is scaled to.
inline float quantized_limit(DType dtype) { return dtype == DType::int8 ? 127 : 448; }

inline bool is_quantized_product(const Node& node) {
  return (node.op == Op::convolution || node.op == Op::matmul) && node.attributes.flag("quantized");
}

inline bool is_quantizing(const Node& node) {
  return node.op == Op::cast && node.attributes.flag("nearest");
}

inline Attributes quantizing_to(DType dtype) {
  return {{"dtype", std::string(name_of(dtype))}, {"nearest", 1}};
}

/// The type of a convolution's or matmul's sums.
DType sum_dtype(const Call& call);

/// What a "nearest" cast does to `factor` times each number.
void quantize(const float* from, float factor, void* to, DType dtype, std::int64_t count);

}  // namespace tenon::ir

#pragma once

#include <limits>
#include <vector>

#include "ir/primitive.h"

namespace tenon::ir {

inline constexpr std::size_t any_number = std::numeric_limits<std::size_t>::max();

/// For a primitive that only moves elements.
inline bool any_elements(const Call& /*call*/, DType /*dtype*/) { return true; }
inline bool numbers_or_strings(const Call& call, DType dtype) {
  return dtype == DType::string || numbers(call, dtype);
}
/// For a product, whose operands may be 8-bit floats if it is quantized.
inline bool factors(const Call& call, DType dtype) {
  return numbers(call, dtype) || (dtype != DType::string && call.attributes.flag("quantized"));
}

std::vector<Primitive> elementwise_primitives();
std::vector<Primitive> generator_primitives();
std::vector<Primitive> layout_primitives();
std::vector<Primitive> slice_primitives();
std::vector<Primitive> gather_primitives();
std::vector<Primitive> reduction_primitives();
std::vector<Primitive> window_primitives();
std::vector<Primitive> resize_primitives();
std::vector<Primitive> sampling_primitives();
std::vector<Primitive> fourier_primitives();
std::vector<Primitive> product_primitives();
std::vector<Primitive> attention_primitives();
std::vector<Primitive> scatter_primitives();
std::vector<Primitive> ordering_primitives();
std::vector<Primitive> recurrent_primitives();
std::vector<Primitive> control_primitives();
std::vector<Primitive> text_primitives();

/// For a primitive that only moves elements: finds the symbolic elements of `result` by running
/// the reference kernel on labels, in place of the first `moved` operands.
Type with_moved_elements(const Call& call, Type result, std::size_t moved = 1);

/// A size that an operand gives, or a fresh symbol if only the run can tell.
inline Size or_fresh(const std::optional<Size>& size) { return size ? *size : Size::fresh(); }

}  // namespace tenon::ir

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/size.h"
#include "tenon/tensor.h"

namespace tenon::ir {

inline constexpr std::size_t max_rank = 32;
/// Tensors up to this many elements may hold shapes: their elements are tracked symbolically, and
/// the host may compute them.
inline constexpr std::int64_t max_shape_elements = 2 * max_rank;

/// The elements of a small integer tensor, as far as each is known.
using Elements = std::vector<std::optional<Size>>;

/// All that is known of a value: symbolic while building, plain numbers while planning.
struct Type {
  DType dtype = DType::float32;
  Shape shape;
  /// Set for constants and, while planning, for what the host computes.
  std::optional<Tensor> value = {};
  /// Empty unless the tensor is small and some element is known.
  Elements elements = {};

  static Type of(const Tensor& value);

  std::int64_t rank() const { return std::ssize(shape); }
  Size count() const { return product(shape); }
  Dims dims() const { return to_dims(shape); }
  bool is_small() const;
  /// Whether it is small, and of integers or bools.
  bool can_hold_sizes() const;
  /// One entry for each element. Throws unless can_hold_sizes().
  Elements sizes() const;
  /// The value, if this is a constant with one element.
  std::optional<double> scalar() const;
};

/// "float32[batch, 3]"
std::string to_string(const Type& type);

}  // namespace tenon::ir

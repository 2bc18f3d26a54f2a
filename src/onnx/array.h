// A value together with its builder, so that a lowering reads as the formula that it emits.
#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"

namespace tenon::onnx {

using ir::Builder;
using ir::Op;
using ir::Shape;
using ir::Size;
using ir::Value;
using ir::Values;

/// Axes may count from the end. Numbers and sizes beside an array take its element type.
class Array {
 public:
  Array(Builder& builder, Value value) : builder_(&builder), value_(value) {}
  operator Value() const { return value_; }  // NOLINT(google-explicit-constructor)

  Builder& builder() const { return *builder_; }
  const ir::Type& type() const { return builder_->type(value_); }
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  std::int64_t rank() const { return type().rank(); }
  Size count() const { return type().count(); }
  const Size& size(std::int64_t axis) const;
  /// Throws, calling the array `role`, unless it has this rank.
  Array of_rank(std::int64_t rank, std::string_view role) const;

  Array like(Array other) const { return other; }
  Array like(double number) const;
  Array like(const Size& number) const;
  /// The shape, as an int64 list.
  Array sizes() const;

  Array apply(Op op, const ir::Attributes& attributes = {}) const;
  Array combine(Op op, Array other) const;
  Array cast(DType dtype) const;
  /// In float32 if it is a narrower float.
  Array widened() const;

  Array reshape(const Shape& shape) const;
  Array reshape_to(Array sizes) const;
  Array flat() const { return reshape({count()}); }
  /// Flat, and of a static length wherever ir::intended_length() finds one.
  Array with_intended_length() const;
  /// For an array with one element.
  Array scalar() const { return reshape({}); }
  Array insert_axis(std::int64_t axis) const;
  /// A list, laid along one of `rank` axes.
  Array along(std::int64_t axis, std::int64_t rank) const;
  Array transpose(const Dims& permutation) const;
  Array move_axis(std::int64_t from, std::int64_t to) const;
  Array broadcast(const Shape& shape) const;
  Array slice(std::int64_t axis, const Size& start, const Size& end, std::int64_t step = 1) const;
  Array between(std::int64_t axis, Array start, Array end) const;
  /// One position of an axis, which is dropped.
  Array at(std::int64_t axis, std::int64_t position) const;
  Array gather(Array indices, std::int64_t axis = 0) const;
  Array gather_elements(Array indices, std::int64_t axis) const;
  /// Each position of an axis, `times` times in a row.
  Array repeat(std::int64_t axis, const Size& times) const;
  /// With the elements, or the rows of a matrix, at `rows` changed as the primitive does.
  Array scatter(Array rows, Array updates, const std::string& combine = "replace") const;

  /// A list, with element i moved to places[i]. No two may have one place.
  Array permute(Array places) const;

  /// The axes are dropped.
  Array reduce(const std::string& kind, Dims axes) const;
  Array sum(const Dims& axes) const { return reduce("sum", axes); }
  Array sort(bool descending = false) const {
    return apply(Op::sort, {{"descending", descending ? 1 : 0}});
  }
  /// The first `k` positions of that.
  Array top_k(Array k, bool descending = true) const;

  // clang-format off
  template <class T> Array operator+(const T& other) const { return combine(Op::add, like(other)); }
  template <class T> Array operator-(const T& other) const { return combine(Op::subtract, like(other)); }
  template <class T> Array operator*(const T& other) const { return combine(Op::multiply, like(other)); }
  template <class T> Array operator/(const T& other) const { return combine(Op::divide, like(other)); }
  template <class T> Array operator%(const T& other) const { return combine(Op::modulo, like(other)); }
  template <class T> Array operator<(const T& other) const { return combine(Op::less, like(other)); }
  template <class T> Array operator<=(const T& other) const { return combine(Op::less_or_equal, like(other)); }
  template <class T> Array operator>(const T& other) const { return like(other) < *this; }
  template <class T> Array operator>=(const T& other) const { return like(other) <= *this; }
  template <class T> Array equals(const T& other) const { return combine(Op::equal, like(other)); }
  template <class T> Array at_least(const T& other) const { return combine(Op::maximum, like(other)); }
  template <class T> Array at_most(const T& other) const { return combine(Op::minimum, like(other)); }
  // clang-format on
  Array operator-() const { return apply(Op::negate); }
  Array operator!() const { return apply(Op::logical_not); }
  Array operator&(Array other) const { return combine(Op::logical_and, other); }
  Array operator|(Array other) const { return combine(Op::logical_or, other); }

 private:
  Builder* builder_;
  Value value_;
};

using Arrays = std::vector<Array>;

std::int64_t from_front(std::int64_t axis, std::int64_t rank);

Array filled(Builder& builder, const Shape& shape, double number, DType dtype);
/// An int64 scalar, and an int64 list.
Array integer(Builder& builder, const Size& number);
Array integers(Builder& builder, const Shape& numbers);
/// 0, 1, ..., count - 1
Array iota(Array count);
Array iota(Builder& builder, const Size& count);

Array select(Array condition, Array a, Array b);
template <class T>
Array where(Array condition, Array a, const T& b) {
  return select(condition, a, a.like(b));
}
Array concat(const Arrays& parts, std::int64_t axis);
/// Along a new axis.
Array stack(const Arrays& parts, std::int64_t axis);
/// The depth is last in both.
Array matmul(Array a, Array b);

}  // namespace tenon::onnx

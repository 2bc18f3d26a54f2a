#include "onnx/array.h"

#include <algorithm>

#include "base/elements.h"
#include "base/error.h"
#include "ir/list_length.h"

namespace tenon::onnx {
namespace {

Array emit(Op op, const Arrays& operands, const ir::Attributes& attributes = {}) {
  Builder& builder = operands.front().builder();
  return {builder, builder.add(op, Values(operands.begin(), operands.end()), attributes)};
}

}  // namespace

std::int64_t from_front(std::int64_t axis, std::int64_t rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for a tensor of rank {}", axis,
          rank);
  return axis < 0 ? axis + rank : axis;
}

const Size& Array::size(std::int64_t axis) const { return shape()[from_front(axis, rank())]; }

Array Array::of_rank(std::int64_t expected, std::string_view role) const {
  if (rank() != expected)
    fail("{} must have {} axes, but has the shape {}", role, expected, to_string(shape()));
  return *this;
}

Array Array::like(double number) const { return {*builder_, builder_->scalar(number, dtype())}; }

Array Array::like(const Size& number) const { return integer(*builder_, number).cast(dtype()); }

Array Array::sizes() const { return integers(*builder_, shape()); }

Array Array::apply(Op op, const ir::Attributes& attributes) const {
  return emit(op, {*this}, attributes);
}

Array Array::combine(Op op, Array other) const { return emit(op, {*this, other}); }

Array Array::cast(DType to) const { return {*builder_, builder_->cast(value_, to)}; }

Array Array::widened() const {
  return is_half(dtype()) || is_compact(dtype()) ? cast(DType::float32) : *this;
}

Array Array::reshape(const Shape& target) const {
  return {*builder_, builder_->reshape(value_, target)};
}

Array Array::reshape_to(Array target) const {
  return emit(Op::reshape, {*this, target}, {{"literal", 1}});
}

Array Array::with_intended_length() const {
  const std::optional<std::int64_t> length = ir::intended_length(builder_->graph(), value_);
  return length ? reshape({*length}) : flat();
}

Array Array::insert_axis(std::int64_t axis) const {
  Shape target = shape();
  target.insert(target.begin() + from_front(axis, rank() + 1), 1);
  return reshape(target);
}

Array Array::along(std::int64_t axis, std::int64_t axes) const {
  Shape target(axes, 1);
  target[from_front(axis, axes)] = count();
  return reshape(target);
}

Array Array::transpose(const Dims& permutation) const {
  require(std::ssize(permutation) == rank(), "a tensor of rank {} is needed, not {}",
          permutation.size(), to_string(type()));
  return {*builder_, builder_->transpose(value_, permutation)};
}

Array Array::move_axis(std::int64_t from, std::int64_t to) const {
  return {*builder_, builder_->move_axis(value_, from_front(from, rank()), from_front(to, rank()))};
}

Array Array::broadcast(const Shape& target) const {
  return {*builder_, builder_->broadcast(value_, target)};
}

Array Array::slice(std::int64_t axis, const Size& start, const Size& end, std::int64_t step) const {
  return {*builder_, builder_->slice(value_, from_front(axis, rank()), start, end, step)};
}

Array Array::between(std::int64_t axis, Array start, Array end) const {
  return emit(Op::slice, {*this, start.reshape({1}), end.reshape({1}), integers(*builder_, {1})},
              {{"axes", Dims{from_front(axis, rank())}}});
}

Array Array::at(std::int64_t axis, std::int64_t position) const {
  Shape rest = shape();
  rest.erase(rest.begin() + from_front(axis, rank()));
  return slice(axis, position, position + 1).reshape(rest);
}

Array Array::gather(Array indices, std::int64_t axis) const {
  return emit(Op::gather, {*this, indices}, {{"axis", from_front(axis, rank())}});
}

Array Array::gather_elements(Array indices, std::int64_t axis) const {
  return emit(Op::gather_elements, {*this, indices}, {{"axis", from_front(axis, rank())}});
}

Array Array::repeat(std::int64_t axis, const Size& times) const {
  if (times == 1) return *this;
  const std::int64_t first = from_front(axis, rank());
  Shape spread = shape();
  spread.insert(spread.begin() + first + 1, times);
  Shape joined = shape();
  joined[first] = joined[first] * times;
  return insert_axis(first + 1).broadcast(spread).reshape(joined);
}

Array Array::scatter(Array rows, Array updates, const std::string& how) const {
  const Size width = rank() == 2 ? size(1) : 1;
  return emit(Op::scatter,
              {reshape({size(0), width}), rows.flat(), updates.reshape({rows.count(), width})},
              {{"combine", how}})
      .reshape(shape());
}

Array Array::permute(Array places) const {
  const Array column = reshape({count(), 1});
  return emit(Op::scatter, {column, places, column}, {{"combine", "replace"}, {"distinct", 1}})
      .reshape(shape());
}

Array Array::top_k(Array k, bool descending) const {
  return emit(Op::top_k, {*this, k}, {{"descending", descending ? 1 : 0}});
}

Array Array::reduce(const std::string& kind, Dims axes) const {
  for (std::int64_t& axis : axes) axis = from_front(axis, rank());
  Shape rest;
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) rest.push_back(size(axis));
  }
  return Array(*builder_, builder_->reduce(value_, kind, axes)).reshape(rest);
}

Array filled(Builder& builder, const Shape& shape, double number, DType dtype) {
  return Array(builder, builder.scalar(number, dtype)).broadcast(shape);
}

Array integer(Builder& builder, const Size& number) {
  return {builder, builder.sizes({number}, {})};
}

Array integers(Builder& builder, const Shape& numbers) { return {builder, builder.sizes(numbers)}; }

Array iota(Array count) {
  const Array limit = count.scalar().cast(DType::int64);
  return emit(Op::range, {limit.like(0), limit, limit.like(1)});
}

Array iota(Builder& builder, const Size& count) {
  return iota(integer(builder, count)).reshape({count});
}

Array select(Array condition, Array a, Array b) { return emit(Op::select, {condition, a, b}); }

Array concat(const Arrays& parts, std::int64_t axis) {
  require(!parts.empty(), "there is nothing to join");
  return parts.size() == 1 ? parts[0]
                           : emit(Op::concat, parts, {{"axis", from_front(axis, parts[0].rank())}});
}

Array stack(const Arrays& parts, std::int64_t axis) {
  Arrays raised;
  for (const Array& part : parts) raised.push_back(part.insert_axis(axis));
  return concat(raised, axis);
}

Array matmul(Array a, Array b) { return emit(Op::matmul, {a, b}); }

}  // namespace tenon::onnx

// reshape(x, shape): -1 stands for the rest and, unless "literal" is set, 0 for x's own size.
// transpose(x): axis i of the result is axis permutation[i] of x.
// broadcast(x, shape): both ways, as ONNX's Expand.
// concat(tensors...): along "axis".
#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/checked.h"
#include "base/elements.h"
#include "base/strided.h"
#include "base/text.h"
#include "ir/primitives/families.h"
#include "ir/primitives/insert.h"

namespace tenon::ir {
namespace {

Types infer_reshape(const Call& call) {
  const Type& x = call.input(0);
  const bool literal = call.attributes.flag("literal");
  Type result{x.dtype, {}, {}, x.elements};
  std::optional<std::size_t> rest;
  bool all_known = true;
  for (const std::optional<Size>& size : call.input(1).sizes()) {
    const std::size_t axis = result.shape.size();
    all_known = all_known && size;
    if (size == Size(-1) && !rest) rest = axis;
    const bool copied = size == Size(0) && !literal;
    require(!copied || axis < x.shape.size(), "the new shape copies axis {} of a tensor of rank {}",
            axis, x.rank());
    result.shape.push_back(copied ? x.shape[axis] : rest == axis ? Size(1) : or_fresh(size));
  }
  const Shape asked = result.shape;
  if (rest) {
    require(result.count() != 0, "-1 is ambiguous in a shape that also has a size of 0");
    result.shape[*rest] = all_known ? floor_divide(x.count(), result.count()) : Size::fresh();
  }
  if (!may_equal(x.count(), result.count())) {
    Shape shown = asked;
    if (rest) shown[*rest] = -1;
    fail("cannot reshape {} to {}", to_string(x.shape), to_string(shown));
  }
  return {result};
}

void evaluate_reshape(const Call& call, Results results) {
  std::memmove(results[0].data(), call.tensor(0).data(), results[0].bytes());
}

Types infer_transpose(const Call& call) {
  const Type& x = call.input(0);
  const Dims& permutation = call.attributes.integers("permutation");
  require(std::ssize(permutation) == x.rank(),
          "the permutation {} does not fit a tensor of rank {}", tenon::to_string(permutation),
          x.rank());
  check_axes(permutation, x.rank());
  Type result{x.dtype, {}};
  for (const std::int64_t axis : permutation) result.shape.push_back(x.shape[axis]);
  return {with_moved_elements(call, result)};
}

void evaluate_transpose(const Call& call, Results results) {
  const Dims dense = dense_strides(call.tensor(0).shape());
  Dims strides;
  for (const std::int64_t axis : call.attributes.integers("permutation"))
    strides.push_back(dense[axis]);
  gather_strided(call.tensor(0).data(), strides, results[0]);
}

Types infer_broadcast(const Call& call) {
  Shape target;
  for (const std::optional<Size>& size : call.input(1).sizes()) target.push_back(or_fresh(size));
  return {with_moved_elements(call, {call.input(0).dtype, broadcast(call.input(0).shape, target)})};
}

void evaluate_broadcast(const Call& call, Results results) {
  const Tensor& x = call.tensor(0);
  gather_strided(x.data(), broadcast_strides(x.shape(), results[0].shape().size()), results[0]);
}

Types infer_concat(const Call& call) {
  const Type& first = call.input(0);
  const std::int64_t joined = call.axis(first.rank());
  Type result{first.dtype, first.shape};
  result.shape[joined] = 0;
  for (const Type* part : call.inputs) {
    bool fits = part->dtype == first.dtype && part->rank() == first.rank();
    for (std::int64_t axis = 0; fits && axis < first.rank(); ++axis) {
      Size& size = result.shape[axis];
      fits = axis == joined || may_equal(size, part->shape[axis]);
      if (axis == joined)
        size = size + part->shape[axis];
      else if (part->shape[axis].is_number())
        size = part->shape[axis];
    }
    if (!fits)
      fail("cannot join {} and {} along axis {}", to_string(first), to_string(*part), joined);
  }
  return {with_moved_elements(call, result, call.inputs.size())};
}

void evaluate_concat(const Call& call, Results results) {
  const Tensor& result = results[0];
  const std::int64_t rows =
      tenon::product(std::span(result.shape()).first(call.attributes.integer("axis")));
  char* column = result.data<char>();
  for (const Type* input : call.inputs) {
    const Tensor& part = input->value.value();
    const std::size_t width = part.bytes() / rows;
    for (std::int64_t row = 0; row < rows && width > 0; ++row)
      std::memcpy(column + row * (result.bytes() / rows), part.data<char>() + row * width, width);
    column += width;
  }
}

Types infer_insert(const Call& call) {
  const Type& part = call.input(0);
  const std::int64_t axis = call.axis(part.rank());
  const std::int64_t start = call.attributes.integer("start");
  Type result{part.dtype, part.shape};
  result.shape[axis] = call.attributes.integer("length");
  const Type& whole = call.inputs.size() > 1 ? call.input(1) : result;
  if (start < 0 || !(result.shape[axis] - part.shape[axis] - start).is_nonnegative() ||
      whole.dtype != part.dtype || !std::ranges::equal(whole.shape, result.shape, may_equal))
    fail("{} does not fit into {} at {}", to_string(part), to_string(whole), start);
  return {result};
}

void evaluate_insert(const Call& call, Results results) {
  const Tensor& part = call.tensor(0);
  const Tensor& result = results[0];
  if (call.inputs.size() > 1)
    std::memmove(result.data(), call.tensor(1).data(), result.bytes());
  else
    std::memset(result.data(), 0, result.bytes());
  const Runs runs = inserted_runs(call);
  const std::size_t width = size_of(part.dtype());
  for (std::int64_t first = 0; first < part.size(); first += runs.length) {
    std::memcpy(result.data<char>() + runs.offset_of(first) * width,
                part.data<char>() + first * width, runs.length * width);
  }
}

}  // namespace

Runs inserted_runs(const Call& call) {
  const Dims part = call.input(0).dims();
  const std::int64_t axis = call.attributes.integer("axis");
  const std::int64_t inner = tenon::product(std::span(part).subspan(axis + 1));
  return {call.attributes.integer("start") * inner, part[axis] * inner,
          call.attributes.integer("length") * inner};
}

Type with_moved_elements(const Call& call, Type result, std::size_t moved) {
  if (!result.can_hold_sizes() || result.count() == 0) return result;
  Call labelled = call;
  Types labels(moved);
  Elements pool;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Type& input = call.input(i);
    if (i < moved ? !input.is_small() : !input.value) return result;
    if (i >= moved) continue;
    Dims numbers(input.count().number());
    std::iota(numbers.begin(), numbers.end(), std::ssize(pool));
    labels[i] = Type::of(make_tensor(DType::int64, input.dims(), numbers));
    labelled.inputs[i] = &labels[i];
    for (std::optional<Size>& size : input.sizes()) pool.push_back(std::move(size));
  }
  const Tensor picked(DType::int64, result.dims());
  primitive(call.op).evaluate(labelled, {&picked, 1});
  for (const std::int64_t label : elements_of<std::int64_t>(picked))
    result.elements.push_back(pool[label]);
  return result;
}

std::vector<Primitive> layout_primitives() {
  return {
      {.op = Op::reshape,
       .name = "reshape",
       .category = Category::movement,
       .operands = {2, 2},
       .uses = {Use::data, Use::host},
       .attributes = {"literal"},
       .accepts = any_elements,
       .infer = infer_reshape,
       .evaluate = evaluate_reshape},
      {.op = Op::transpose,
       .name = "transpose",
       .category = Category::movement,
       .operands = {1, 1},
       .attributes = {"permutation"},
       .accepts = any_elements,
       .infer = infer_transpose,
       .evaluate = evaluate_transpose},
      {.op = Op::broadcast,
       .name = "broadcast",
       .category = Category::movement,
       .operands = {2, 2},
       .uses = {Use::data, Use::host},
       .accepts = any_elements,
       .infer = infer_broadcast,
       .evaluate = evaluate_broadcast},
      {.op = Op::concat,
       .name = "concat",
       .category = Category::movement,
       .operands = {1, any_number},
       .attributes = {"axis"},
       .accepts = any_elements,
       .infer = infer_concat,
       .evaluate = evaluate_concat},
      {.op = Op::insert,
       .name = "insert",
       .category = Category::movement,
       .operands = {1, 2},
       .attributes = {"axis", "start", "length"},
       .accepts = any_elements,
       .infer = infer_insert,
       .evaluate = evaluate_insert},
  };
}

}  // namespace tenon::ir

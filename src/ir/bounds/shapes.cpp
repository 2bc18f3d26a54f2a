#include "base/elements.h"
#include "base/error.h"
#include "ir/bounds/rules.h"

namespace tenon::ir {
namespace {

/// A number of the interval, as a size whose sign can be proved wherever the interval has one.
std::optional<Size> stand_in(const Interval& interval, Symbols& symbols) {
  const bool from_top = interval.most < 0;
  const double end = from_top ? interval.most : interval.least;
  if (std::abs(end) >= 0x1p53) return std::nullopt;
  if (interval.is_point()) return static_cast<std::int64_t>(end);
  const Size distance = Size::fresh();
  symbols.narrow(distance.symbol().value(), {0, interval.most - interval.least});
  return distance * (from_top ? -1 : 1) + static_cast<std::int64_t>(end);
}

Type stand_in(const Type& type, const Bounds& bounds, Symbols& symbols) {
  if (type.value) return type;
  Type local{type.dtype, {}};
  for (const Interval& size : bounds.shape)
    local.shape.push_back(stand_in(size, symbols).value_or(Size::fresh()));
  for (std::int64_t i = 0; type.can_hold_sizes() && i < type.count().number(); ++i)
    local.elements.push_back(stand_in(bounds.element(i), symbols));
  return local;
}

/// Runs the type rule with a symbol for each size and each small integer that it is given.
std::vector<Bounds> by_type_rule(const BoundedNode& call) {
  std::vector<Bounds> results;
  for (const Value output : call.node.outputs)
    results.push_back(unknown_bounds(call.graph.type(output)));
  Symbols symbols;
  Types operands(call.node.inputs.size());
  Call local{call.node.op, call.node.attributes, {}};
  try {
    for (std::size_t i = 0; i < operands.size(); ++i)
      local.inputs.push_back(&(operands[i] = stand_in(call.type(i), call.operand(i), symbols)));
    const Types types = infer(local);
    for (std::size_t i = 0; i < results.size(); ++i) {
      for (std::size_t axis = 0; axis < results[i].shape.size(); ++axis)
        results[i].shape[axis] = meet(symbols.interval_of(types.at(i).shape.at(axis)), any_size);
    }
  } catch (const Error&) {
    // The node cannot run within these bounds, or its sizes overflow. A run says so itself.
  }
  return results;
}

/// The type rule takes it that a symbol is neither 0 nor -1.
Bounds bound_reshape(const BoundedNode& call) {
  const Bounds& x = call.operand(0);
  Bounds result{Intervals(call.result().rank()), x.count};
  for (std::size_t axis = 0; axis < result.shape.size(); ++axis) {
    const Interval& asked = call.operand(1).element(axis);
    Intervals choices;
    if (asked.most >= 0) choices.push_back(meet(asked, any_size));
    if (asked.contains(0) && !call.node.attributes.flag("literal") && axis < x.shape.size())
      choices = {asked.is_point() ? x.shape[axis] : hull(choices[0], x.shape[axis])};
    if (asked.contains(-1)) choices.push_back({0, x.count.most});
    result.shape[axis] = meet(hull(choices), any_size);
  }
  for (std::size_t axis = 0; axis < result.shape.size(); ++axis) {
    double others = 1;
    for (std::size_t other = 0; other < result.shape.size(); ++other)
      others *=
          other == axis ? 1 : std::max(result.shape[other].least, x.count.least > 0 ? 1. : 0.);
    if (others > 0)
      result.shape[axis] = meet(result.shape[axis], {0, std::floor(x.count.most / others)});
  }
  return result;
}

Interval range_length(const BoundedNode& call) {
  const Interval distance = call.operand(1).element(0) - call.operand(0).element(0);
  const Interval& step = call.operand(2).element(0);
  const double rising = std::max(distance.most, 0.);
  const double falling = std::max(-distance.least, 0.);
  if (step.contains(0) && is_float(call.result().dtype)) return any_size;
  if (step.contains(0)) return {0, std::max(rising, falling)};
  return Interval::between(0,
                           std::ceil(step.least > 0 ? rising / step.least : falling / -step.most));
}

void limit_scaled_axes(const BoundedNode& call, Bounds& result) {
  const Dims& axes = call.node.attributes.integers("axes");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    // The product may be taken in float32, and so be rounded up.
    const Interval scaled = call.operand(0).shape.at(axes[i]) * call.operand(1).element(i);
    Interval& size = result.shape.at(axes[i]);
    size = meet(size, {0, std::floor(scaled.most * (1 + 0x1p-22))});
  }
}

/// Indices that count up are all different, so no more of them fit than the axis has.
void limit_distinct_picks(const BoundedNode& call, Bounds& result) {
  const Node* source = call.graph.producer(call.node.inputs[1]);
  if (source == nullptr || source->op != Op::range || call.operand(1).any_element().least < 0)
    return;
  const std::int64_t axis = call.node.attributes.integer("axis");
  result.shape.at(axis) = meet(result.shape.at(axis), {0, call.operand(0).shape.at(axis).most});
}

}  // namespace

std::vector<Bounds> bound_shapes(const BoundedNode& call) {
  const Op op = call.node.op;
  if (op == Op::reshape) return {bound_reshape(call)};
  std::vector<Bounds> results = by_type_rule(call);
  Bounds& first = results.front();
  for (std::size_t axis = 0; op == Op::slice && axis < first.shape.size(); ++axis)
    first.shape[axis] = meet(first.shape[axis], {0, call.operand(0).shape[axis].most});
  if (op == Op::range) first.shape[0] = meet(first.shape[0], range_length(call));
  if (op == Op::resize && is_float(call.type(1).dtype)) limit_scaled_axes(call, first);
  if (op == Op::top_k)
    first.shape.back() = meet(first.shape.back(), {0, call.operand(0).shape.back().most});
  if (op == Op::gather) limit_distinct_picks(call, first);
  return results;
}

}  // namespace tenon::ir

#include "base/elements.h"

#include <functional>
#include <numeric>

#include "ir/bounds/rules.h"
#include "ir/primitives/ordering.h"
#include "ir/primitives/reduction.h"
#include "ir/primitives/scalar.h"
#include "ir/primitives/scatter.h"

namespace tenon::ir {
namespace {

constexpr Interval zero{0, 0};
constexpr Interval either{0, 1};

Interval limits_of(DType integer) {
  const double span = std::ldexp(1, 8 * static_cast<int>(size_of(integer)));
  return is_unsigned(integer) ? Interval{0, span - 1} : Interval{-span / 2, span / 2 - 1};
}

/// The float32 at or above `number`.
double round_up(double number) {
  const auto nearest = static_cast<float>(number);
  return nearest >= number ? nearest : std::nextafter(nearest, HUGE_VALF);
}

/// What exact results become in a type: integers may wrap, and floats are rounded.
Interval stored_as(const Interval& exact, DType dtype) {
  if (is_integer(dtype)) {
    const Interval limits = limits_of(dtype);
    return limits.contains(exact.least) && limits.contains(exact.most) ? exact : range_of(dtype);
  }
  if (dtype == DType::boolean) return meet(exact, either);
  if (!exact.is_finite() || !is_float(dtype)) return {};
  const double slack = is_half(dtype) ? 0x1p-7 * std::max({-exact.least, exact.most, 1.}) : 0;
  const Interval wide{-round_up(slack - exact.least), round_up(exact.most + slack)};
  return std::max(-wide.least, wide.most) <= largest_finite(dtype) ? wide : Interval();
}

Interval converted(const Interval& x, DType from, DType to) {
  if (to == DType::boolean) return x == zero ? zero : Interval{x.contains(0) ? 0. : 1., 1};
  return is_float(from) && is_integer(to) ? Interval{std::trunc(x.least), std::trunc(x.most)} : x;
}

Interval quotient(const Interval& a, const Interval& b, bool is_whole) {
  if (!is_whole) return b.contains(0) ? Interval() : monotone(a, b, std::divides());
  if (b.least < 0 && b.most >= 0) return a * Interval{-1, 1};
  return monotone(a, b.least < 0 ? b : meet(b, {1, unbounded}),
                  [](double x, double y) { return std::trunc(x / y); });
}

Interval apply_to_intervals(Op op, const Interval& a, const Interval& b, bool is_whole) {
  switch (op) {
    case Op::absolute:
      return {a.contains(0) ? 0 : std::min(std::abs(a.least), std::abs(a.most)),
              std::max(-a.least, a.most)};
    case Op::divide: return quotient(a, b, is_whole);
    case Op::modulo:
    case Op::remainder:
      if (!is_whole || b.least < 0) return {};
      return {op == Op::modulo || a.least >= 0 ? 0 : 1 - b.most, std::max(b.most - 1, 0.)};
    case Op::equal:
      if (a.most < b.least || b.most < a.least) return zero;
      return a.is_point() && a == b ? Interval{1, 1} : either;
    case Op::less:
    case Op::less_or_equal:
      return {apply_scalar(op, a.most, b.least), apply_scalar(op, a.least, b.most)};
    case Op::multiply: return a * b;
    case Op::add:
    case Op::subtract:
    case Op::negate:
    case Op::sign:
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::sqrt:
    case Op::relu:
    case Op::minimum:
    case Op::maximum:
    case Op::logical_not:
    case Op::logical_and:
    case Op::logical_or:
      return monotone(a, b, [op](double x, double y) { return apply_scalar(op, x, y); });
    default: return {};
  }
}

Interval elementwise(const BoundedNode& call, std::size_t position, std::size_t count) {
  const auto operand = [&](std::size_t index) {
    const Bounds& bounds = call.operand(std::min(index, call.node.inputs.size() - 1));
    return bounds.elements.size() == count ? bounds.element(position) : bounds.any_element();
  };
  const Op op = call.node.op;
  const DType from = call.type(0).dtype;
  const DType to = call.result().dtype;
  const Interval a = operand(0);
  const Interval b = operand(1);
  if (op == Op::select) {
    const Interval chosen = a.is_point() ? operand(a == zero ? 2 : 1) : hull(b, operand(2));
    return is_float(to) ? stored_as(chosen, to) : chosen;
  }
  const bool is_whole = is_integer(from) || from == DType::boolean;
  if ((!is_whole && !hull(a, b).is_finite()) || call.node.attributes.flag("nearest"))
    return range_of(to);
  const Interval exact =
      op == Op::cast ? converted(a, from, to) : apply_to_intervals(op, a, b, is_whole);
  const bool widens = op == Op::cast && from == DType::int32 && to == DType::int64;
  const bool cannot_wrap = widens || op == Op::minimum || op == Op::maximum || op == Op::relu;
  return is_whole && cannot_wrap ? exact : stored_as(exact, to);
}

/// The operands that a movement takes its elements from.
std::vector<std::size_t> sources_of(const Node& node) {
  if (node.op == Op::pad) return {0, 2};
  std::vector<std::size_t> sources(node.op == Op::concat ? node.inputs.size() : 1);
  std::iota(sources.begin(), sources.end(), 0);
  return sources;
}

/// The reference kernel's first result, if every operand is known and the kernel accepts them.
std::optional<Tensor> evaluated(const Node& node,
                                const std::vector<std::optional<Tensor>>& values) {
  Types operands(values.size());
  Call call{node.op, node.attributes, {}};
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::optional<Tensor>& value = values[i];
    if (!value || value->size() > max_shape_elements) return std::nullopt;
    call.inputs.push_back(&(operands[i] = Type::of(*value)));
  }
  try {
    const Types results = infer(call);
    if (results[0].is_small()) return evaluate(call, results)[0];
  } catch (const Error&) {
    // A run says what is wrong.
  }
  return std::nullopt;
}

std::vector<std::optional<Tensor>> operand_values(const BoundedNode& call) {
  std::vector<std::optional<Tensor>> values;
  for (std::size_t i = 0; i < call.node.inputs.size(); ++i)
    values.push_back(only_value(call.type(i), call.operand(i)));
  return values;
}

/// Between small tensors, moving labels in place of the elements shows where each one goes.
Intervals moved_elements(const BoundedNode& call) {
  std::vector<std::optional<Tensor>> values = operand_values(call);
  Intervals pool;
  for (const std::size_t source : sources_of(call.node)) {
    const Type& type = call.type(source);
    values[source].reset();
    if (!type.is_small()) {
      pool.push_back(call.operand(source).any_element());
      continue;
    }
    Dims labels(type.count().number());
    std::iota(labels.begin(), labels.end(), std::ssize(pool));
    for (std::size_t i = 0; i < labels.size(); ++i) pool.push_back(call.operand(source).element(i));
    values[source] = make_tensor(DType::int64, type.dims(), labels);
  }
  const std::optional<Tensor> moved = evaluated(call.node, values);
  if (!moved || !call.result().is_small() || call.result().count() != moved->size())
    return {hull(pool)};
  Intervals elements;
  for (const std::int64_t label : elements_of<std::int64_t>(*moved))
    elements.push_back(pool.at(label));
  return elements;
}

Interval reduced(const BoundedNode& call, const Bounds& result) {
  const Bounds& x = call.operand(0);
  Interval length{1, 1};
  for (const std::int64_t axis : call.node.attributes.integers("axes"))
    length = length * x.shape.at(axis);
  const bool takes_all = result.count == Interval{1, 1};
  const bool has_each = takes_all && x.count == Interval::of(std::ssize(x.elements));
  const Interval terms = x.any_element();
  Interval exact = length.least > 0 ? terms : Interval();
  const Reduction kind = reduction_of(call.node.attributes);
  if (gives_position(kind)) return {0, std::max(length.most - 1, 0.)};
  if (kind == Reduction::product) exact = has_each ? product(x.elements) : Interval();
  if (kind == Reduction::sum) {
    exact = has_each ? std::accumulate(x.elements.begin(), x.elements.end(), zero)
                     : meet(terms * length, takes_all ? x.sum : Interval());
  }
  if (!is_float(call.type(0).dtype)) return exact;
  // Each step rounds.
  const Interval error = hull(exact, terms * length) * length * Interval{-0x1p-23, 0x1p-23};
  return exact + error;
}

/// One interval for all the elements.
Interval any_element(const BoundedNode& call, const Bounds& result) {
  const DType dtype = call.result().dtype;
  const Attributes& attributes = call.node.attributes;
  const auto operand = [&](std::size_t index) { return call.operand(index).any_element(); };
  switch (call.node.op) {
    case Op::reduce: return stored_as(reduced(call, result), dtype);
    case Op::sort:
    case Op::top_k:
    case Op::compact: return {0, std::max(call.operand(0).shape.back().most - 1, 0.)};
    case Op::scatter:
      return scatter_combiner(attributes) ? Interval() : hull(operand(0), operand(2));
    case Op::range:
      if (is_float(dtype)) return {};
      return operand(2).least > 0
                 ? meet({operand(0).least, unbounded}, {-unbounded, operand(1).most - 1})
                 : hull(operand(0), operand(1));
    case Op::scan:
      if (is_float(dtype) || attributes.flag("product")) return {};
      return stored_as(
          operand(0) * hull({1, 1}, result.shape.at(scan_axis(call.graph.call(call.node)))), dtype);
    default: return {};
  }
}

Intervals elements_by_rule(const BoundedNode& call, const Bounds& result) {
  const Node& node = call.node;
  Intervals elements(call.result().is_small() ? call.result().count().number() : 1);
  if (node.op == Op::sizes) {
    Intervals sizes;
    for (const std::int64_t axis : node.attributes.integers("axes"))
      sizes.push_back(call.operand(sizes.size()).shape.at(axis));
    for (std::size_t i = 0; i < elements.size(); ++i)
      elements[i] = size_interval(node.attributes.integers("program"), sizes, i);
    return elements;
  }
  if (node.op == Op::reshape && call.operand(0).elements.size() == elements.size())
    return call.operand(0).elements;
  if (category_of(node.op) == Category::movement) return moved_elements(call);
  const std::optional<Tensor> value = evaluated(node, operand_values(call));
  if (value && call.result().count() == value->size()) return constant_elements(Type::of(*value));
  if (!is_elementwise(node.op)) return {any_element(call, result)};
  for (std::size_t i = 0; i < elements.size(); ++i)
    elements[i] = elementwise(call, i, elements.size());
  return elements;
}

/// So that the limit of NonMaxSuppression reaches its count.
Interval sum_of(const BoundedNode& call) {
  const Op op = call.node.op;
  if (op == Op::suppress) {
    const Interval limit = hull(zero, meet(call.operand(3).element(0), any_size));
    return call.operand(1).shape.at(0) * limit;
  }
  const bool keeps = op == Op::reshape || (op == Op::cast && call.type(0).dtype == DType::boolean);
  return keeps ? call.operand(0).sum : Interval();
}

}  // namespace

Interval range_of(DType dtype) {
  if (dtype == DType::boolean) return either;
  if (is_integer(dtype) && size_of(dtype) < 4) return limits_of(dtype);
  return is_unsigned(dtype) ? any_size : Interval();
}

Intervals constant_elements(const Type& type) {
  constexpr std::int64_t largest_table = 1 << 16;
  const Tensor& value = type.value.value();
  const bool is_worth_reading =
      type.is_small() || (is_integer(type.dtype) && value.size() <= largest_table);
  if (!is_worth_reading || value.size() == 0 || type.dtype == DType::string)
    return {range_of(type.dtype)};
  Intervals elements;
  for (const double number : elements_of<double>(value)) elements.push_back(Interval::of(number));
  return type.is_small() ? elements : Intervals{hull(elements)};
}

void bound_elements(const BoundedNode& call, Bounds& result) {
  if (call.result().dtype == DType::string || result.count == zero) return;
  result.elements = elements_by_rule(call, result);
  for (Interval& element : result.elements) element = meet(element, range_of(call.result().dtype));
  result.sum = sum_of(call);
}

}  // namespace tenon::ir

#include "passes/patterns.h"

#include <algorithm>
#include <cmath>

#include "base/elements.h"

namespace tenon::passes {
namespace {

/// One step of strip_scale().
std::optional<Value> unscaled(Rewriter& rewriter, Value value, double& scale) {
  for (const Op op : {Op::multiply, Op::divide}) {
    const Node* node = rewriter.peek(value, op);
    if (node == nullptr) continue;
    if (const auto number = number_beside(rewriter, node->inputs[1], node->inputs[0])) {
      scale *= op == Op::multiply ? *number : 1 / *number;
      return rewriter.match(value, op)->inputs[0];
    }
  }
  return std::nullopt;
}

void collect_factors(Rewriter& rewriter, Value value, const std::optional<Value>& leaf, int depth,
                     Factors& factors) {
  if (value != leaf && depth > 0) {
    if (const auto rest = unscaled(rewriter, value, factors.coefficient))
      return collect_factors(rewriter, *rest, leaf, depth - 1, factors);
    if (const Node* node = rewriter.match(value, Op::multiply)) {
      for (const Value input : node->inputs)
        collect_factors(rewriter, input, leaf, depth - 1, factors);
      return;
    }
  }
  factors.values.push_back(value);
}

}  // namespace

std::optional<double> number_beside(const Rewriter& rewriter, Value operand, Value other) {
  return rewriter.rank(operand) <= rewriter.rank(other) ? rewriter.number(operand) : std::nullopt;
}

Factors factors_of(Rewriter& rewriter, Value value, std::optional<Value> leaf) {
  Factors factors;
  collect_factors(rewriter, value, leaf, 4, factors);
  return factors;
}

Value strip_scale(Rewriter& rewriter, Value value, double& scale) {
  while (const auto rest = unscaled(rewriter, value, scale)) value = *rest;
  return value;
}

bool is_moderate_scale(double scale) {
  constexpr double most_change = 256;
  return std::fabs(scale) >= 1 / most_change && std::fabs(scale) <= most_change;
}

Value strip_float_casts(Rewriter& rewriter, Value value) {
  while (const Node* cast = rewriter.peek(value, Op::cast)) {
    if (!is_float(rewriter.dtype(cast->inputs[0]))) break;
    value = rewriter.match(value, Op::cast)->inputs[0];
  }
  return value;
}

bool is_about(double found, double expected, DType dtype) {
  const double tolerance = dtype == DType::bfloat16  ? 4e-3
                           : dtype == DType::float16 ? 1e-3
                           : dtype == DType::float32 ? 2e-6
                                                     : 1e-15;
  return std::fabs(found - expected) <= tolerance * std::fabs(expected);
}

Value transposed(Rewriter& rewriter, Value x, const Dims& permutation) {
  const Node* inner = rewriter.peek(x, Op::transpose);
  if (inner == nullptr) return rewriter.transpose(x, permutation);
  Dims joined;
  for (const std::int64_t axis : permutation)
    joined.push_back(inner->attributes.integers("permutation")[axis]);
  return rewriter.transpose(inner->inputs[0], joined);
}

Value padded_to(Rewriter& rewriter, Value x, std::int64_t axis, const Size& size,
                const std::string& mode) {
  Shape amounts(2 * rewriter.rank(x), 0);
  amounts[rewriter.rank(x) + axis] = size - rewriter.shape(x)[axis];
  const Value zero = rewriter.scalar(0, rewriter.dtype(x));
  return rewriter.add(Op::pad, {x, rewriter.sizes(amounts), zero}, {{"mode", mode}});
}

bool has_derived_shape(const Rewriter& rewriter, const Node& node) {
  return std::ranges::all_of(rewriter.shape(node.output()), [&](const Size& size) {
    return size.all_symbols([&](Size::SymbolId symbol) {
      return rewriter.graph().source(symbol).value != node.output();
    });
  });
}

}  // namespace tenon::passes

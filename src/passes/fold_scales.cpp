#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// Whether `operand` is a finite constant with one value for each column of `x`, or one for all.
bool is_per_column(const Rewriter& rewriter, Value operand, Value x) {
  const ir::Type& type = rewriter.type(operand);
  if (!type.value || !is_float(type.dtype) || type.rank() > rewriter.rank(x) ||
      rewriter.rank(x) == 0)
    return false;
  const bool fits = type.count() == 1 ||
                    (type.count() == type.shape.back() && type.count() == rewriter.shape(x).back());
  return fits && std::ranges::all_of(elements_of<double>(*type.value),
                                     [](double value) { return std::isfinite(value); });
}

/// A convolution or product with constant weights, and its bias.
struct Linear {
  const Node* node;
  std::optional<Value> bias;
};

std::optional<Linear> match_linear(Rewriter& rewriter, Value value) {
  std::optional<Value> bias;
  if (!rewriter.has_one_use(value)) return std::nullopt;
  if (const Node* sum = rewriter.peek(value, Op::add);
      sum != nullptr && is_per_column(rewriter, sum->inputs[1], sum->inputs[0])) {
    bias = rewriter.match(value, Op::add)->inputs[1];
    value = sum->inputs[0];
  }
  const Node* node = rewriter.match(value, Op::convolution);
  if (node == nullptr) node = rewriter.match(value, Op::matmul);
  if (node == nullptr || !rewriter.has_one_use(value) || !rewriter.is_constant(node->inputs[1]))
    return std::nullopt;
  return Linear{node, bias};
}

std::optional<Value> fold(Rewriter& rewriter, const Node& node) {
  if ((node.op != Op::multiply && node.op != Op::add) ||
      !is_per_column(rewriter, node.inputs[1], node.inputs[0]))
    return std::nullopt;
  const Value operand = node.inputs[1];
  const std::optional<Linear> linear = match_linear(rewriter, node.inputs[0]);
  if (!linear) return std::nullopt;
  // Biases are summed in the operand's type, which batch normalization keeps wide.
  const auto bias_with = [&](Op op) { return rewriter.add(op, {operand, linear->bias.value()}); };
  if (node.op == Op::add)
    return linear->bias
               ? std::optional(rewriter.add(Op::add, {linear->node->output(), bias_with(Op::add)}))
               : std::nullopt;
  const Value weights = linear->node->inputs[1];
  Shape by_row(linear->node->op == Op::matmul ? 2 : rewriter.rank(weights), 1);
  by_row[0] = rewriter.type(operand).count();
  const Value scaled = rewriter.repeat(
      *linear->node, {linear->node->inputs[0],
                      rewriter.add(Op::multiply, {weights, rewriter.reshape(operand, by_row)})});
  return linear->bias ? rewriter.add(Op::add, {scaled, bias_with(Op::multiply)}) : scaled;
}

}  // namespace

Graph fold_scales(const Graph& graph) { return rewrite(graph, fold); }

}  // namespace tenon::passes

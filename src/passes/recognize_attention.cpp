#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// An exported attention, matched from its last product back to its first.
struct Pattern {
  const Node* scores = nullptr;
  double scale = 1;
  bool zero_empty_rows = false;
  /// Added to the scores.
  Values masks;
};

/// Looks through select(is_nan(x), 0, x), with which exporters clear fully masked rows.
Value strip_nan_guard(Rewriter& rewriter, Value value, Pattern& pattern) {
  const Node* select = rewriter.peek(value, Op::select);
  const Node* test = select != nullptr ? rewriter.match(select->inputs[0], Op::is_nan) : nullptr;
  if (test == nullptr || test->inputs[0] != select->inputs[2] ||
      number_beside(rewriter, select->inputs[1], select->inputs[2]) != 0.0)
    return value;
  pattern.zero_empty_rows = true;
  return rewriter.match(value, Op::select)->inputs[2];
}

/// Finds the first product under scales, added masks, and masks that fill.
bool match_scores(Rewriter& rewriter, Value value, Pattern& pattern, int depth = 3) {
  value = strip_float_casts(rewriter, value);
  double scale = 1;
  if (const Node* product = rewriter.match(
          strip_float_casts(rewriter, strip_scale(rewriter, value, scale)), Op::matmul)) {
    pattern.scores = product;
    pattern.scale = scale;
    return rewriter.has_one_use(product->output());
  }
  const Node* node = rewriter.graph().producer(value);
  if (depth == 0 || node == nullptr || (node->op != Op::add && node->op != Op::select) ||
      !rewriter.has_one_use(value))
    return false;
  const std::size_t first = node->op == Op::select ? 1 : 0;
  for (const std::size_t side : {first, first + 1}) {
    const Value other = node->inputs[2 * first + 1 - side];
    // Adding a fill is the same as replacing by it only if it swallows any score.
    if (node->op == Op::select && !(rewriter.number(other).value_or(0) <= -1e30)) continue;
    if (!match_scores(rewriter, node->inputs[side], pattern, depth - 1)) continue;
    Values operands = rewriter.match(value, node->op)->inputs;
    operands[side] = rewriter.scalar(0, rewriter.dtype(other));
    pattern.masks.push_back(node->op == Op::add ? other : rewriter.repeat(*node, operands));
    return true;
  }
  return false;
}

/// Of rank 4. Three axes are [batch, rows, columns], with one head.
Value with_heads(Rewriter& rewriter, Value x, std::int64_t rank) {
  if (rank == 4) return rewriter.with_rank(x, 4);
  Shape shape = rewriter.shape(rewriter.with_rank(x, 3));
  shape.insert(shape.begin() + 1, 1);
  return rewriter.reshape(x, shape);
}

/// The masks' sum, as small as it can be stored: attention broadcasts it.
Value joined_masks(Rewriter& rewriter, const Values& masks) {
  std::optional<Value> total;
  for (Value mask : masks) {
    if (const Node* broadcast = rewriter.peek(mask, Op::broadcast)) mask = broadcast->inputs[0];
    total = total ? rewriter.add(Op::add, {rewriter.cast(*total, DType::float32), mask}) : mask;
  }
  return total.value();
}

/// An operand of the first product, without the numbers that scale it before or after a
/// transposition.
Value unscaled_operand(Rewriter& rewriter, Value x, double& scale) {
  x = strip_scale(rewriter, x, scale);
  const Node* transpose = rewriter.peek(x, Op::transpose);
  if (transpose == nullptr) return x;
  return transposed(rewriter, strip_scale(rewriter, transpose->inputs[0], scale),
                    transpose->attributes.integers("permutation"));
}

std::optional<Value> recognize(Rewriter& rewriter, const Node& node) {
  const std::int64_t rank = rewriter.rank(node.output());
  if (node.op != Op::matmul || rank > 4 || !rewriter.has_one_use(node.inputs[0]))
    return std::nullopt;
  Pattern pattern;
  const Value weights =
      strip_nan_guard(rewriter, strip_float_casts(rewriter, node.inputs[0]), pattern);
  const Node* softmax = rewriter.match(strip_float_casts(rewriter, weights), Op::softmax);
  if (softmax == nullptr || !match_scores(rewriter, softmax->inputs[0], pattern))
    return std::nullopt;
  const Value q = unscaled_operand(rewriter, pattern.scores->inputs[0], pattern.scale);
  const Value k = unscaled_operand(rewriter, pattern.scores->inputs[1], pattern.scale);
  const DType dtype = rewriter.dtype(node.output());
  if (rewriter.dtype(q) != dtype || rewriter.dtype(k) != dtype || dtype == DType::float64 ||
      !std::isfinite(pattern.scale))
    return std::nullopt;
  const Value v = transposed(rewriter, with_heads(rewriter, node.inputs[1], rank), {0, 1, 3, 2});
  // Masks and the products' batch axes may broadcast any operand.
  const Shape result = rewriter.shape(with_heads(rewriter, node.output(), rank));
  const auto operand = [&](Value x, const Size& positions) {
    return transposed(
        rewriter, rewriter.broadcast(x, {result[0], result[1], positions, rewriter.shape(x)[3]}),
        {0, 2, 1, 3});
  };
  const Value keys = with_heads(rewriter, k, rank);
  const Size key_count =
      rewriter.shape(keys)[2] == 1 ? rewriter.shape(v)[2] : rewriter.shape(keys)[2];
  Values inputs{operand(with_heads(rewriter, q, rank), result[2]), operand(keys, key_count),
                operand(v, rewriter.shape(v)[2])};
  if (!pattern.masks.empty())
    inputs.push_back(with_heads(rewriter, joined_masks(rewriter, pattern.masks), rank));
  const Value attended = rewriter.add(
      Op::attention, inputs,
      {{"scale", pattern.scale}, {"zero_empty_rows", pattern.zero_empty_rows ? 1 : 0}});
  return rewriter.reshape(rewriter.transpose(attended, {0, 2, 1, 3}),
                          rewriter.shape(node.output()));
}

}  // namespace

Graph recognize_attention(const Graph& graph) { return rewrite(graph, recognize); }

}  // namespace tenon::passes

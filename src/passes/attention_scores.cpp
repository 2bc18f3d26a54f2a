#include "passes/attention_scores.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "base/elements.h"
#include "passes/fusion/strided_view.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// A node on the way from the first product to the second.
struct Link {
  const Node* node;
  /// The operand through which the scores come.
  std::size_t side = 0;
  /// What its operands' batch axes broadcast to.
  Shape batch = {};
};
using Chain = std::vector<Link>;

bool keeps_matrices(const Rewriter& rewriter, const Node& reshape) {
  const Shape &from = rewriter.shape(reshape.inputs[0]), &to = rewriter.shape(reshape.output());
  return from.size() >= 2 && to.size() >= 2 && std::equal(from.end() - 2, from.end(), to.end() - 2);
}

/// Whether the node scales each matrix by a constant that the queries may as well take.
bool scales_heads(const Rewriter& rewriter, const Node& node) {
  if (node.op != Op::multiply || !rewriter.is_constant(node.inputs[1])) return false;
  const ir::Type& factors = rewriter.type(node.inputs[1]);
  return factors.rank() > 2 && ir::product(std::span(factors.shape).last(2)) == 1 &&
         std::ranges::all_of(elements_of<double>(factors.value.value()), is_moderate_scale);
}

bool scales_all(const Rewriter& rewriter, const Node& node) {
  return (node.op == Op::multiply || node.op == Op::divide) &&
         number_beside(rewriter, node.inputs[1], node.inputs[0]);
}

/// The operands of `node` through which the scores may come.
std::vector<std::size_t> score_operands(const Rewriter& rewriter, const Node& node) {
  if (node.op == Op::add) return {0, 1};
  if (node.op == Op::select) return {1, 2};
  if (node.op == Op::subtract || node.op == Op::cast || node.op == Op::tanh ||
      scales_all(rewriter, node) || scales_heads(rewriter, node) ||
      (node.op == Op::reshape && keeps_matrices(rewriter, node)))
    return {0};
  return {};
}

/// A cap comes before any mask, and after the heads' scales.
bool may_follow(const Rewriter& rewriter, const Chain& chain, const Node& node) {
  const auto has = [&](Op op) {
    return std::ranges::any_of(chain, [&](const Link& link) { return link.node->op == op; });
  };
  if (node.op == Op::tanh)
    return !has(Op::add) && !has(Op::subtract) && !has(Op::select) && !has(Op::tanh);
  return node.op != Op::multiply || scales_all(rewriter, node) || !has(Op::tanh);
}

/// From a product to `value`.
std::optional<Chain> chain_to(const Rewriter& rewriter, Value value, int depth = 14) {
  const Node* node = rewriter.graph().producer(value);
  const DType dtype = rewriter.dtype(value);
  if (node == nullptr || depth == 0 || !rewriter.has_one_use(value) ||
      (dtype != DType::float32 && !is_half(dtype)))
    return std::nullopt;
  if (node->op == Op::matmul) return Chain{{node}};
  for (const std::size_t side : score_operands(rewriter, *node)) {
    std::optional<Chain> chain = chain_to(rewriter, node->inputs[side], depth - 1);
    if (!chain || !may_follow(rewriter, *chain, *node)) continue;
    chain->push_back({node, side});
    return chain;
  }
  return std::nullopt;
}

/// Looks through casts and reshapes, and puts the latter before those that `reshapes` has.
Value before_moves(Rewriter& rewriter, Value value, Chain& reshapes) {
  value = strip_float_casts(rewriter, value);
  const Node* reshape = rewriter.peek(value, Op::reshape);
  if (reshape == nullptr || !keeps_matrices(rewriter, *reshape) ||
      !rewriter.has_one_use(reshape->inputs[0]))
    return value;
  reshapes.insert(reshapes.begin(), {reshape});
  return before_moves(rewriter, reshape->inputs[0], reshapes);
}

/// Looks through select(is_nan(x), 0, x), with which exporters clear fully masked rows.
Value strip_nan_guard(Rewriter& rewriter, Value value) {
  const Node* select = rewriter.peek(value, Op::select);
  const Node* test = select != nullptr ? rewriter.match(select->inputs[0], Op::is_nan) : nullptr;
  if (test == nullptr || test->inputs[0] != select->inputs[2] ||
      number_beside(rewriter, select->inputs[1], select->inputs[2]) != 0.0)
    return value;
  return rewriter.match(value, Op::select)->inputs[2];
}

/// Sets each link's batch axes from the last one's. False if matrices are repeated after a reshape.
bool find_batches(const Rewriter& rewriter, Chain& chain, Shape batch) {
  for (Link& link : chain | std::views::reverse) {
    if (link.node->op == Op::reshape) {
      if (ir::product(batch_axes(rewriter.shape(link.node->output()))) != ir::product(batch))
        return false;
      batch = batch_axes(rewriter.shape(link.node->inputs[0]));
    }
    link.batch = batch;
  }
  return true;
}

/// The number of heads that the queries' projection was cut into, or 1.
std::int64_t heads_of(const Rewriter& rewriter, Value queries) {
  const Size features = rewriter.shape(queries).back();
  for (Value x = queries; features.is_number() && features != 0 && rewriter.rank(x) > 0;) {
    const Size width = rewriter.shape(x).back();
    if (width != features) {
      const bool is_cut =
          width.is_number() && width != 0 && width.is_multiple_of(features.number());
      return is_cut ? width.number() / features.number() : 1;
    }
    const Node* node = rewriter.graph().producer(x);
    if (node == nullptr ||
        (node->op != Op::reshape && node->op != Op::transpose && !scales_all(rewriter, *node)))
      break;
    x = node->inputs[0];
  }
  return 1;
}

/// Any two axes would do. But where a model has two at some point, its masks are small in those.
/// And with their heads apart, the operands need no copies.
Shape choose_axes(const Rewriter& rewriter, const Chain& chain, const Shape& batch) {
  if (batch.size() == 2) return batch;
  for (const Link& link : chain) {
    if (link.batch.size() == 2) return link.batch;
  }
  if (batch.size() > 2)
    return {ir::product(std::span(batch).first(batch.size() - 1)), batch.back()};
  const Size all = ir::product(batch);
  const std::int64_t heads = heads_of(rewriter, chain.front().node->inputs[0]);
  return all.is_multiple_of(heads) ? Shape{floor_divide(all, heads), heads} : Shape{all, 1};
}

/// Attention broadcasts its masks, so they can be as small as they were made.
Value unbroadcast(const Rewriter& rewriter, Value x) {
  const Node* broadcast = rewriter.peek(x, Op::broadcast);
  return broadcast != nullptr ? broadcast->inputs[0] : x;
}

Values other_operands(Rewriter& rewriter, const Link& link, const Shape& axes) {
  Values operands = link.node->inputs;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i != link.side && rewriter.rank(operands[i]) > 0)
      operands[i] = rebatched(rewriter, unbroadcast(rewriter, operands[i]), link.batch, axes);
  }
  return operands;
}

/// The queries get factors of at most 1, since larger ones could overflow 16 bits. The scale takes
/// the rest, which is a power of 2 and so rounds nothing.
void scale_heads(Rewriter& rewriter, Scores& scores, Value factors, const Tensor& numbers) {
  double largest = 0;
  for (const double number : elements_of<double>(numbers))
    largest = std::max(largest, std::fabs(number));
  const double common = std::exp2(std::ceil(std::log2(largest)));
  scores.scale *= common;
  const Value own =
      rewriter.with_number(Op::divide, rewriter.cast(factors, DType::float32), common);
  scores.head_scales =
      scores.head_scales ? rewriter.add(Op::multiply, {*scores.head_scales, own}) : own;
}

/// Adds to `scores` what a link does. The fills go through the very same nodes as in the model,
/// since they are often at the edge of their type's range.
void extend(Rewriter& rewriter, Scores& scores, const Link& link) {
  const Node& node = *link.node;
  const Values operands = other_operands(rewriter, link, scores.batch_and_heads);
  const auto applied_to = [&](Value x) {
    Values inputs = operands;
    inputs[link.side] = x;
    return rewriter.repeat(node, inputs);
  };
  if (node.op == Op::select) {
    const Value kept = link.side == 1 ? operands[0] : rewriter.add(Op::logical_not, {operands[0]});
    const Value fill = operands[3 - link.side];
    scores.kept = scores.kept ? rewriter.add(Op::logical_and, {*scores.kept, kept}) : kept;
    scores.fills = scores.fills && scores.fills != fill ? applied_to(*scores.fills) : fill;
    return;
  }
  if (scores.fills) scores.fills = applied_to(*scores.fills);
  if (node.op == Op::add || node.op == Op::subtract) {
    const Value other = operands[1 - link.side];
    const Value addend = node.op == Op::add ? other : rewriter.add(Op::negate, {other});
    scores.mask = scores.mask
                      ? rewriter.add(Op::add, {rewriter.cast(*scores.mask, DType::float32), addend})
                      : addend;
    return;
  }
  const bool widens = node.op == Op::cast && rewriter.dtype(node.output()) == DType::float32;
  if (scores.mask && !widens) scores.mask = applied_to(*scores.mask);
  if (node.op == Op::tanh) {
    scores.inner_scale = std::exchange(scores.scale, 1);
  } else if (scales_all(rewriter, node)) {
    const double number = rewriter.number(node.inputs[1]).value();
    scores.scale = node.op == Op::divide ? scores.scale / number : scores.scale * number;
  } else if (node.op == Op::multiply) {
    scale_heads(rewriter, scores, operands[1], rewriter.type(node.inputs[1]).value.value());
  }
}

}  // namespace

Shape batch_axes(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Value rebatched(Rewriter& rewriter, Value x, const Shape& from, const Shape& to) {
  x = rewriter.with_rank(x, std::ssize(from) + 2);
  if (from == to) return x;
  Shape spread = rewriter.shape(x), result(to.size(), 1);
  for (const auto& [sources, targets] : reshape_segments(from, to)) {
    if (sources.size() == 1 && targets.size() == 1) {
      result[targets[0]] = spread[sources[0]];
    } else if (std::ranges::any_of(sources, [&](std::int64_t axis) { return spread[axis] != 1; })) {
      for (const std::int64_t axis : sources) spread[axis] = from[axis];
      for (const std::int64_t axis : targets) result[axis] = to[axis];
    }
  }
  result.insert(result.end(), spread.end() - 2, spread.end());
  return rewriter.reshape(rewriter.broadcast(x, spread), result);
}

std::optional<Scores> match_scores(Rewriter& rewriter, const Node& second_product) {
  if (!rewriter.has_one_use(second_product.inputs[0])) return std::nullopt;
  Chain reshapes;
  const Value weights = before_moves(rewriter, second_product.inputs[0], reshapes);
  const Value unguarded = strip_nan_guard(rewriter, weights);
  const Node* softmax = rewriter.match(before_moves(rewriter, unguarded, reshapes), Op::softmax);
  std::optional<Chain> chain =
      softmax != nullptr ? chain_to(rewriter, softmax->inputs[0]) : std::nullopt;
  if (!chain) return std::nullopt;
  chain->insert(chain->end(), reshapes.begin(), reshapes.end());
  const Shape batch = batch_axes(rewriter.shape(second_product.output()));
  if (!find_batches(rewriter, *chain, batch)) return std::nullopt;
  Scores scores{choose_axes(rewriter, *chain, batch), chain->front().node, chain->front().batch};
  scores.zeroes_empty_rows = unguarded != weights;
  for (const Link& link : *chain) {
    const Op op = rewriter.match(link.node->output(), link.node->op)->op;
    if (op != Op::matmul && op != Op::reshape) extend(rewriter, scores, link);
  }
  return scores;
}

}  // namespace tenon::passes

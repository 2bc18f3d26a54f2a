#include <cmath>
#include <utility>

#include "base/elements.h"
#include "passes/fusion/strided_view.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// What lies between the first product and the softmax, in the primitive's form:
/// kept ? scale x product + mask : fills.
struct Scores {
  const Node* product;
  double scale = 1;
  std::optional<Value> mask = {}, kept = {}, fills = {};
  /// If the product goes through a tanh: the scale before that. `scale` is then the cap.
  std::optional<double> inner_scale = {};
};

/// Looks through select(is_nan(x), 0, x), with which exporters clear fully masked rows.
Value strip_nan_guard(Rewriter& rewriter, Value value) {
  const Node* select = rewriter.peek(value, Op::select);
  const Node* test = select != nullptr ? rewriter.match(select->inputs[0], Op::is_nan) : nullptr;
  if (test == nullptr || test->inputs[0] != select->inputs[2] ||
      number_beside(rewriter, select->inputs[1], select->inputs[2]) != 0.0)
    return value;
  return rewriter.match(value, Op::select)->inputs[2];
}

/// Attention broadcasts its masks, so they can be as small as they were made.
Value unbroadcast(const Rewriter& rewriter, Value x) {
  const Node* broadcast = rewriter.peek(x, Op::broadcast);
  return broadcast != nullptr ? broadcast->inputs[0] : x;
}

/// The operands of `node` through which the scores may come.
std::vector<std::size_t> score_operands(const Rewriter& rewriter, const Node& node) {
  if (node.op == Op::add) return {0, 1};
  if (node.op == Op::select) return {1, 2};
  const bool scales = (node.op == Op::multiply || node.op == Op::divide) &&
                      number_beside(rewriter, node.inputs[1], node.inputs[0]);
  if (scales || node.op == Op::cast || node.op == Op::tanh) return {0};
  return {};
}

/// Adds to `scores` what `node` does to its operand `side`. The fills go through the very same
/// nodes as in the model, since they are often at the edge of their type's range.
void extend(Rewriter& rewriter, Scores& scores, const Node& node, std::size_t side) {
  Values operands;
  for (const Value input : node.inputs) operands.push_back(unbroadcast(rewriter, input));
  const auto applied_to = [&](Value x) {
    Values inputs = operands;
    inputs[side] = x;
    return rewriter.repeat(node, inputs);
  };
  if (node.op == Op::select) {
    const Value kept = side == 1 ? operands[0] : rewriter.add(Op::logical_not, {operands[0]});
    const Value fill = operands[3 - side];
    scores.kept = scores.kept ? rewriter.add(Op::logical_and, {*scores.kept, kept}) : kept;
    scores.fills = scores.fills && scores.fills != fill ? applied_to(*scores.fills) : fill;
    return;
  }
  if (scores.fills) scores.fills = applied_to(*scores.fills);
  if (node.op == Op::add) {
    const Value addend = operands[1 - side];
    scores.mask = scores.mask
                      ? rewriter.add(Op::add, {rewriter.cast(*scores.mask, DType::float32), addend})
                      : addend;
    return;
  }
  const bool widens = node.op == Op::cast && rewriter.dtype(node.output()) == DType::float32;
  if (scores.mask && !widens) scores.mask = applied_to(*scores.mask);
  if (node.op == Op::multiply) scores.scale *= rewriter.number(node.inputs[1]).value();
  if (node.op == Op::divide) scores.scale /= rewriter.number(node.inputs[1]).value();
}

/// Finds the first product under scales, casts, added masks and masks that fill, in any order.
std::optional<Scores> match_scores(Rewriter& rewriter, Value value, int depth = 10) {
  const Node* node = rewriter.graph().producer(value);
  const DType dtype = rewriter.dtype(value);
  if (node == nullptr || depth == 0 || !rewriter.has_one_use(value) ||
      (dtype != DType::float32 && !is_half(dtype)))
    return std::nullopt;
  if (node->op == Op::matmul) return Scores{rewriter.match(value, Op::matmul)};
  for (const std::size_t side : score_operands(rewriter, *node)) {
    std::optional<Scores> scores = match_scores(rewriter, node->inputs[side], depth - 1);
    if (!scores) continue;
    if (node->op == Op::tanh) {
      if (scores->mask || scores->kept || scores->inner_scale) return std::nullopt;
      scores->inner_scale = std::exchange(scores->scale, 1);
    }
    extend(rewriter, *scores, *rewriter.match(value, node->op), side);
    return scores;
  }
  return std::nullopt;
}

/// Of rank 4. Three axes are [batch, rows, columns], with one head.
Value with_heads(Rewriter& rewriter, Value x, std::int64_t rank) {
  if (rank == 4) return rewriter.with_rank(x, 4);
  Shape shape = rewriter.shape(rewriter.with_rank(x, 3));
  shape.insert(shape.begin() + 1, 1);
  return rewriter.reshape(x, shape);
}

/// An operand of the first product, without the numbers that scale it before or after a
/// transposition. A number far from 1 stays: it may be what brings the operand into 16 bits' range.
Value unscaled_operand(Rewriter& rewriter, Value operand, double& scale) {
  constexpr double most_change = 256;
  double factor = 1;
  Value x = strip_scale(rewriter, operand, factor);
  if (const Node* transpose = rewriter.peek(x, Op::transpose)) {
    x = transposed(rewriter, strip_scale(rewriter, transpose->inputs[0], factor),
                   transpose->attributes.integers("permutation"));
  }
  if (!(std::fabs(factor) >= 1 / most_change && std::fabs(factor) <= most_change)) return operand;
  scale *= factor;
  return x;
}

/// `x` before a cast that only widens it, which may lie under a transposition.
Value before_widening(Rewriter& rewriter, Value x) {
  const Node* transpose = rewriter.peek(x, Op::transpose);
  const Node* cast = rewriter.peek(transpose != nullptr ? transpose->inputs[0] : x, Op::cast);
  if (cast == nullptr || rewriter.dtype(x) != DType::float32 ||
      !is_half(rewriter.dtype(cast->inputs[0])))
    return x;
  return transpose != nullptr ? rewriter.repeat(*transpose, cast->inputs) : cast->inputs[0];
}

/// Gives the three factors one type, without rounding any. False if they have none.
bool unify_types(Rewriter& rewriter, Values& factors) {
  const auto agree = [&](const Values& values) {
    return std::ranges::all_of(
        values, [&](Value x) { return rewriter.dtype(x) == rewriter.dtype(values[0]); });
  };
  if (agree(factors)) return true;
  Values narrow;
  for (const Value x : factors) {
    if (rewriter.dtype(x) != DType::float32 && !is_half(rewriter.dtype(x))) return false;
    narrow.push_back(before_widening(rewriter, x));
  }
  for (std::size_t i = 0; i < factors.size(); ++i)
    factors[i] = agree(narrow) ? narrow[i] : rewriter.cast(factors[i], DType::float32);
  return true;
}

/// The primitive's operands after the first three.
Values masks_of(Rewriter& rewriter, const Scores& scores) {
  if (!scores.kept) return scores.mask ? Values{*scores.mask} : Values{};
  return {scores.mask.value_or(rewriter.scalar(0, DType::float32)), *scores.kept,
          scores.fills.value()};
}

std::optional<Value> replace_attention(Rewriter& rewriter, const Node& node) {
  const std::int64_t rank = rewriter.rank(node.output());
  if (node.op != Op::matmul || rank > 4 || !rewriter.has_one_use(node.inputs[0]))
    return std::nullopt;
  const Value weights = strip_float_casts(rewriter, node.inputs[0]);
  const Value unguarded = strip_nan_guard(rewriter, weights);
  const Node* softmax = rewriter.match(strip_float_casts(rewriter, unguarded), Op::softmax);
  std::optional<Scores> scores =
      softmax != nullptr ? match_scores(rewriter, softmax->inputs[0]) : std::nullopt;
  if (!scores || (scores->inner_scale && !(scores->scale > 1))) return std::nullopt;
  ir::Attributes attributes{{"zero_empty_rows", unguarded != weights ? 1 : 0}};
  if (scores->inner_scale) attributes.set("softcap", scores->scale);
  scores->scale *= scores->inner_scale.value_or(1);
  Values factors{unscaled_operand(rewriter, scores->product->inputs[0], scores->scale),
                 unscaled_operand(rewriter, scores->product->inputs[1], scores->scale),
                 node.inputs[1]};
  if (node.attributes.has("quantized") || scores->product->attributes.has("quantized") ||
      !std::isnormal(static_cast<float>(scores->scale)) || !unify_types(rewriter, factors))
    return std::nullopt;
  const Value q = factors[0], k = factors[1];
  if (const DType dtype = rewriter.dtype(node.output()); rewriter.dtype(q) != dtype)
    attributes.set("dtype", std::string(name_of(dtype)));
  const Value v = transposed(rewriter, with_heads(rewriter, factors[2], rank), {0, 1, 3, 2});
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
  for (const Value mask : masks_of(rewriter, *scores))
    inputs.push_back(with_heads(rewriter, mask, rank));
  const Value attended =
      rewriter.add(Op::attention, inputs, attributes.with("scale", scores->scale));
  return rewriter.reshape(rewriter.transpose(attended, {0, 2, 1, 3}),
                          rewriter.shape(node.output()));
}

/// The axes [batch, positions, heads, copies, features] of a view of a whole dense tensor,
/// outermost in memory first.
std::optional<Dims> memory_order(const Strided& view) {
  Dims order, left{4, 3, 1, 2, 0};
  for (Size stride = 1; !left.empty();) {
    // Axes of one element could go anywhere. They go where a cache has them.
    auto next = std::ranges::find_if(left, [&](std::int64_t axis) {
      return view.shape[axis] != 1 && view.strides[axis] == stride;
    });
    if (next == left.end())
      next = std::ranges::find_if(left, [&](std::int64_t axis) { return view.shape[axis] == 1; });
    if (next == left.end()) return std::nullopt;
    stride = stride * view.shape[*next];
    order.insert(order.begin(), *next);
    left.erase(next);
  }
  return order;
}

/// Keys or values without the copies that a broadcast has made of each head.
std::optional<Value> unrepeated_heads(Rewriter& rewriter, Value heads) {
  ViewChain chain{heads, {}};
  const Node* node = nullptr;
  while ((node = rewriter.graph().producer(chain.base)) != nullptr &&
         (node->op == Op::reshape || node->op == Op::transpose)) {
    chain.nodes.insert(chain.nodes.begin(), node);
    chain.base = node->inputs[0];
  }
  if (node == nullptr || node->op != Op::broadcast) return std::nullopt;
  const Shape copies = rewriter.shape(chain.base), shape = rewriter.shape(heads);
  const Shape source = rewriter.shape(rewriter.with_rank(node->inputs[0], std::ssize(copies)));
  const auto [one, group] = std::ranges::mismatch(source, copies);
  if (one == source.end() || *one != 1 || !std::equal(one + 1, source.end(), group + 1) ||
      !group->is_number() || group->number() < 2 || !shape[2].is_multiple_of(group->number()))
    return std::nullopt;
  Shape split{shape[0], shape[1], floor_divide(shape[2], *group), *group, shape[3]};
  std::optional<Strided> view =
      resolve(chain, [&](Value part) -> const ir::Type& { return rewriter.type(part); });
  if (view) view = reshaped(*view, split);
  if (!view || view->strides[3] != ir::product(Shape(group + 1, copies.end()))) return std::nullopt;
  const std::optional<Dims> order = memory_order(*view);
  if (!order) return std::nullopt;
  split[3] = 1;
  Shape stored;
  Dims permutation = ir::inverse_of(*order);
  const std::int64_t dropped = permutation[3];
  permutation.erase(permutation.begin() + 3);
  for (std::int64_t& axis : permutation) axis -= axis > dropped ? 1 : 0;
  for (const std::int64_t axis : *order) {
    if (axis != 3) stored.push_back(split[axis]);
  }
  return rewriter.transpose(rewriter.reshape(node->inputs[0], stored), permutation);
}

std::optional<Value> share_heads(Rewriter& rewriter, const Node& node) {
  if (node.op != Op::attention) return std::nullopt;
  const std::optional<Value> keys = unrepeated_heads(rewriter, node.inputs[1]);
  const std::optional<Value> values = unrepeated_heads(rewriter, node.inputs[2]);
  if (!keys || !values || rewriter.shape(*keys)[2] != rewriter.shape(*values)[2])
    return std::nullopt;
  Values inputs = node.inputs;
  inputs[1] = *keys;
  inputs[2] = *values;
  return rewriter.repeat(node, inputs);
}

}  // namespace

Graph recognize_attention(const Graph& graph) {
  return rewrite(rewrite(graph, replace_attention), share_heads);
}

}  // namespace tenon::passes

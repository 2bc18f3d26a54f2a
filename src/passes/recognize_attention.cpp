#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "passes/attention_scores.h"
#include "passes/fusion/strided_view.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// An operand of the first product, without the numbers that scale it before or after a
/// transposition.
Value unscaled_operand(Rewriter& rewriter, Value operand, double& scale) {
  double factor = 1;
  Value x = strip_scale(rewriter, operand, factor);
  if (const Node* transpose = rewriter.peek(x, Op::transpose)) {
    x = transposed(rewriter, strip_scale(rewriter, transpose->inputs[0], factor),
                   transpose->attributes.integers("permutation"));
  }
  if (!is_moderate_scale(factor)) return operand;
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

/// `factors` are those of the two products, and `batch` is the second's batch axes.
Values attention_operands(Rewriter& rewriter, const Scores& scores, const Values& factors,
                          const Shape& batch, const Size& queries) {
  const Shape& axes = scores.batch_and_heads;
  Value q = rebatched(rewriter, factors[0], scores.product_batch, axes);
  if (scores.head_scales)
    q = rewriter.add(Op::multiply, {q, rewriter.cast(*scores.head_scales, rewriter.dtype(q))});
  const Value k = rebatched(rewriter, factors[1], scores.product_batch, axes);
  Dims swap = ir::all_axes(rewriter.rank(factors[2]));
  std::iter_swap(swap.rbegin(), swap.rbegin() + 1);
  const Value v = rebatched(rewriter, transposed(rewriter, factors[2], swap), batch, axes);
  // Masks and the products' batch axes may broadcast any operand.
  const auto operand = [&](Value x, const Size& positions) {
    return transposed(rewriter,
                      rewriter.broadcast(x, {axes[0], axes[1], positions, rewriter.shape(x)[3]}),
                      {0, 2, 1, 3});
  };
  const Size values = rewriter.shape(v)[2];
  const Size keys = rewriter.shape(k)[2] == 1 ? values : rewriter.shape(k)[2];
  Values inputs{operand(q, queries), operand(k, keys), operand(v, values)};
  for (const Value mask : masks_of(rewriter, scores)) inputs.push_back(rewriter.with_rank(mask, 4));
  return inputs;
}

/// As in attention among channels, whose features are the pixels. There the scores are small, and
/// two plain products are faster.
bool has_long_features(const Shape& keys) {
  constexpr std::int64_t most_features = 512;
  const Size &count = keys[keys.size() - 2], &features = keys.back();
  return count.is_number() &&
         (features.is_number() ? features.number() > std::max(most_features, count.number())
                               : count.number() <= most_features);
}

std::optional<Value> replace_attention(Rewriter& rewriter, const Node& node) {
  std::optional<Scores> scores =
      node.op == Op::matmul ? match_scores(rewriter, node) : std::nullopt;
  if (!scores || (scores->inner_scale && !(scores->scale > 1)) ||
      has_long_features(rewriter.shape(scores->product->inputs[1])))
    return std::nullopt;
  ir::Attributes attributes{{"zero_empty_rows", scores->zeroes_empty_rows ? 1 : 0}};
  if (scores->inner_scale) attributes.set("softcap", scores->scale);
  scores->scale *= scores->inner_scale.value_or(1);
  Values factors{unscaled_operand(rewriter, scores->product->inputs[0], scores->scale),
                 unscaled_operand(rewriter, scores->product->inputs[1], scores->scale),
                 node.inputs[1]};
  if (node.attributes.has("quantized") || scores->product->attributes.has("quantized") ||
      !std::isnormal(static_cast<float>(scores->scale)) || !unify_types(rewriter, factors))
    return std::nullopt;
  if (const DType dtype = rewriter.dtype(node.output()); rewriter.dtype(factors[0]) != dtype)
    attributes.set("dtype", std::string(name_of(dtype)));
  const Shape result = rewriter.shape(node.output());
  const Values inputs =
      attention_operands(rewriter, *scores, factors, batch_axes(result), result[result.size() - 2]);
  const Value attended =
      rewriter.add(Op::attention, inputs, attributes.with("scale", scores->scale));
  return rewriter.reshape(rewriter.transpose(attended, {0, 2, 1, 3}), result);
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

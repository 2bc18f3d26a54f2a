#include "onnx/operators/nn/attention.h"

#include <array>
#include <cmath>
#include <limits>

#include "ir/primitives/attention.h"
#include "onnx/body_builder.h"
#include "onnx/file/tensor_reader.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

constexpr double never = -std::numeric_limits<double>::infinity();

Size group_size(Array x, Array queries) {
  Size group = floor_divide(queries.size(2), x.size(2));
  require(may_equal(group * x.size(2), queries.size(2)),
          "{} heads of queries cannot share {} of keys and values", queries.size(2).to_string(),
          x.size(2).to_string());
  return group;
}

Array for_each_query_head(Array x, Array queries) {
  const Size group = group_size(x, queries);
  return x.size(2) == queries.size(2) ? x : x.repeat(2, group);
}

/// `scores` with the bias added, and the hidden keys' replaced.
Array masked(const Attention& attention, Array scores) {
  if (attention.bias) scores = scores + *attention.bias;
  return attention.visible ? where(*attention.visible, scores, never) : scores;
}

/// For each query, whether any key is left to it, as [batch, heads, queries, 1].
Array has_keys(const Attention& given) {
  const Attention attention = given.spelled_out();
  const Array zero = attention.queries.widened().like(0).reshape({1, 1, 1, 1});
  return !masked(attention, zero).reduce("maximum", {3}).insert_axis(3).equals(never);
}

void apply_mask(Attention& attention, Array mask) {
  Builder& builder = mask.builder();
  const Array bias = mask.dtype() == DType::boolean
                         ? where(mask, attention.queries.widened().like(0), never)
                         : mask.cast(attention.queries.dtype());
  Shape amounts(2 * mask.rank(), 0);
  // A mask may stop short of the last keys, which are then left out.
  amounts.at(2 * from_front(-1, mask.rank()) + 1) = attention.keys.size(1) - mask.size(-1);
  const Array padded(builder, builder.add(Op::pad, {bias, builder.sizes(amounts), bias.like(never)},
                                          {{"mode", "constant"}}));
  attention.add_bias(padded);
}

Values scaled_dot_product(Builder& builder, const Context& node) {
  const bool joined = node.input(0).rank() == 3;
  node.dismiss({"softmax_precision"});  // It is float32 or wider.
  if (!joined) node.dismiss({"q_num_heads", "kv_num_heads"});
  const auto heads = [&](std::size_t index) {
    return joined ? split_heads(node.input(index),
                                node.integer(index == 0 ? "q_num_heads" : "kv_num_heads"))
                  : swap_heads(node.input(index));
  };
  const auto with_past = [&](std::size_t index) {
    return node.has_input(index + 3) ? concat({node.input(index + 3), swap_heads(heads(index))}, 2)
                                     : swap_heads(heads(index));
  };
  Attention attention{heads(0), swap_heads(with_past(1)), swap_heads(with_past(2)),
                      node.real("scale", 0), node.real("softcap", 0)};
  if (node.has_input(3)) apply_mask(attention, node.input(3));
  const Size past = node.has_input(4) ? node.input(4).size(2) : 0;
  if (node.has_input(6))
    attention.lengths = node.input(6).flat();
  else if (past + attention.queries.size(1) != attention.keys.size(1))
    attention.starts = integers(builder, {past});
  if (const std::int64_t left = node.integer("left_window_size", -1); left >= 0)
    attention.behind = left;
  if (const std::int64_t right = node.integer("right_window_size", -1); right >= 0)
    attention.ahead = right;
  if (node.flag("is_causal")) attention.ahead = 0;
  attention.adds_window = true;
  attention.clears_empty_rows = node.has_input(3);
  const Array y = attention.result();
  Values results{joined ? join_heads(y) : swap_heads(y), with_past(1), with_past(2)};
  const std::int64_t stage = node.integer("qk_matmul_output_mode", 0);
  if (!node.has_output(3)) return results;
  require(stage >= 0 && stage <= 3, "qk_matmul_output_mode must be from 0 to 3, not {}", stage);
  const std::array stages{&Attention::scaled_scores, &Attention::capped_scores,
                          &Attention::biased_scores, &Attention::weights};
  results.push_back((attention.*stages.at(stage))().cast(y.dtype()));
  return results;
}

Values flex_attention(Builder& builder, const Context& node) {
  const Attention attention{swap_heads(node.input(0)), swap_heads(node.input(1)),
                            swap_heads(node.input(2)), node.real("scale", 0)};
  node.dismiss({"softmax_precision"});  // Without a subgraph to see it, it is float32 or wider.
  const auto modified = [&](std::string_view name, Array x) {
    if (!node.has(name)) return x;
    const DType precision =
        node.has("softmax_precision") ? element_type(node.integer("softmax_precision")) : x.dtype();
    const Items results = node.call(name, builder, {x.cast(precision)});
    require(results.size() == 1, "{} must have one output", name);
    return results[0].tensor().cast(x.dtype());
  };
  return {swap_heads(attention.weighted_values(
      modified("prob_mod", modified("score_mod", attention.scaled_scores()).apply(Op::softmax))))};
}

Values rotary_embedding(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0);
  if (x.rank() != 3) node.dismiss({"num_heads"});
  const Array heads = x.rank() == 3 ? split_heads(x, node.integer("num_heads")) : swap_heads(x);
  const std::int64_t turned = node.integer("rotary_embedding_dim", 0);
  const auto angles = [&](std::size_t index) {
    const Array table =
        node.has_input(3) ? node.input(index).gather(node.input(3)) : node.input(index);
    return table.reshape(
        {table.size(0), table.size(1), floor_divide(turned > 0 ? turned : heads.size(3), 2)});
  };
  const Array y = rotate(heads, angles(1), angles(2), node.flag("interleaved"));
  return {x.rank() == 3 ? join_heads(y) : swap_heads(y)};
}

/// The state is [batch, heads, key features, value features], and takes one position at a time.
Values linear_attention(Builder& builder, const Context& node) {
  const std::string rule = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  node.dismiss({"chunk_size"});
  const std::int64_t heads = node.integer("kv_num_heads");
  const Array keys = split_heads(node.input(1).widened(), heads);
  const Array values = split_heads(node.input(2).widened(), heads);
  const Array all_queries = split_heads(node.input(0).widened(), node.integer("q_num_heads"));
  const Array queries = all_queries.reshape(
      {keys.size(0), keys.size(1), heads, floor_divide(all_queries.size(2), heads), keys.size(3)});
  const Shape shape{keys.size(0), heads, keys.size(3), values.size(3)};
  const auto step = [&](BodyBuilder& inner, Array position, const Items& states) -> Round {
    const auto now = [&](Array x) { return inner.import(x).gather(position, 1); };
    const Array key = now(keys).insert_axis(3);
    Array state = states[0].tensor();
    Array value = now(values);
    if (rule.starts_with("gated"))
      state =
          state * now(split_heads(node.input(4).widened(), heads)).insert_axis(3).apply(Op::exp);
    if (rule.ends_with("delta"))
      value = (value - (state * key).sum({2})) * now(node.input(5).widened()).insert_axis(2);
    state = (state + key * value.insert_axis(2)).reshape(states[0].tensor().shape());
    return {{state}, {matmul(now(queries), state.move_axis(2, 3))}};
  };
  const Array initial = node.has_input(3) ? node.input(3).cast(keys.dtype()).reshape(shape)
                                          : keys.like(0).broadcast(shape);
  const Items results = loop(integer(builder, keys.size(1)), {}, {initial}, step);
  const Array y = results[1]
                      .tensor()
                      .reshape({keys.size(1), keys.size(0), all_queries.size(2) * values.size(3)})
                      .move_axis(0, 1);
  const double scale = node.real("scale", 0);
  return {(scale != 0 ? y * scale : y / y.like(keys.size(3)).apply(Op::sqrt))
              .cast(node.input(0).dtype()),
          results[0].tensor().cast(node.input(node.has_input(3) ? 3 : 0).dtype())};
}

}  // namespace

Array split_heads(Array x, std::int64_t heads) {
  require(heads > 0, "the number of heads must be positive, not {}", heads);
  return x.of_rank(3, "an input")
      .reshape({x.size(0), x.size(1), heads, floor_divide(x.size(2), heads)});
}

Array join_heads(Array x) { return x.reshape({x.size(0), x.size(1), x.size(2) * x.size(3)}); }

Array swap_heads(Array x) { return x.transpose({0, 2, 1, 3}); }

void Attention::add_bias(Array more) { bias = bias ? bias->widened() + more : more; }

void Attention::restrict_to(Array allowed, double penalty) {
  add_bias(where(allowed, queries.widened().like(0), penalty));
}

void Attention::show_only(Array allowed) { visible = visible ? *visible & allowed : allowed; }

Attention Attention::spelled_out() const {
  Builder& builder = queries.builder();
  Attention dense = *this;
  dense.lengths = dense.starts = std::nullopt;
  dense.ahead = dense.behind = std::nullopt;
  dense.clears_empty_rows = clears_empty_rows || lengths || ahead || behind;
  const Array length =
      lengths ? lengths->cast(DType::int64).at_least(0).at_most(keys.size(1)).along(0, 4)
              : integer(builder, keys.size(1));
  if (lengths) {
    const Array is_present = iota(builder, keys.size(1)) < length;
    dense.show_only(is_present);
    // A weight of zero would not keep out a NaN.
    dense.values = where(is_present.move_axis(3, 1), values, 0);
  }
  const auto limit = [&](const auto& holds) {
    const Array allowed = holds(
        distances(starts ? starts->cast(DType::int64).along(0, 4) : length - queries.size(1)));
    adds_window ? dense.restrict_to(allowed, never) : dense.show_only(allowed);
  };
  if (behind) limit([&](Array distance) { return distance <= Size(*behind); });
  if (ahead) limit([&](Array distance) { return distance >= Size(-*ahead); });
  return dense;
}

void Attention::add_sinks(Array scores) {
  *this = spelled_out();
  const Array before = bias.value_or(queries.like(0)).widened();
  const auto spread = [&](Array x, const Size& count) {
    return x.broadcast({queries.size(0), queries.size(2), queries.size(1), count});
  };
  bias =
      concat({spread(before, keys.size(1)), spread(scores.cast(before.dtype()).along(1, 4), 1)}, 3);
  if (visible) visible = concat({spread(*visible, keys.size(1)), spread(visible->like(1), 1)}, 3);
  for (Array* heads : {&keys, &values})
    *heads = {heads->builder(), heads->builder().pad(*heads, {0, 0, 0, 0, 0, 1, 0, 0})};
}

Array Attention::distances(Array offset) const {
  Builder& builder = queries.builder();
  return iota(builder, queries.size(1)).insert_axis(1) + offset - iota(builder, keys.size(1));
}

Array Attention::scaled_scores() const {
  const Array scores = matmul(swap_heads(queries).widened(),
                              swap_heads(for_each_query_head(keys, queries)).widened());
  return scale != 0 ? scores * scale : scores / scores.like(queries.size(3)).apply(Op::sqrt);
}

Array Attention::capped_scores() const {
  return softcap > 0 ? (scaled_scores() / softcap).apply(Op::tanh) * softcap : scaled_scores();
}

Array Attention::biased_scores() const { return masked(spelled_out(), capped_scores()); }

Array Attention::weights() const {
  const Array weights = biased_scores().apply(Op::softmax);
  return spelled_out().clears_empty_rows ? where(has_keys(*this), weights, 0) : weights;
}

Array Attention::weighted_values(Array weights) const {
  return swap_heads(matmul(weights, for_each_query_head(spelled_out().values, queries)
                                        .transpose({0, 2, 3, 1})
                                        .cast(weights.dtype())))
      .cast(queries.dtype());
}

Array Attention::result() const {
  if (!queries.size(3).is_number() || values.dtype() != queries.dtype())
    return weighted_values(weights());
  Builder& builder = queries.builder();
  Values operands{queries};
  const bool share_alike = group_size(keys, queries) == group_size(values, queries);
  for (const Array x : {keys, values})
    operands.push_back(share_alike ? x : for_each_query_head(x, queries));
  const Array zero = queries.widened().like(0);
  if (bias || visible) operands.push_back(builder.with_rank(bias.value_or(zero), 4));
  if (visible)
    operands.insert(operands.end(),
                    {builder.with_rank(*visible, 4), builder.with_rank(zero.like(never), 4)});
  const double factor =
      scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(queries.size(3).number()));
  ir::Attributes attributes{{"scale", factor}, {"zero_empty_rows", 0}};
  if (softcap > 0) attributes.set("softcap", softcap);
  if (ahead) attributes.set("ahead", *ahead);
  if (behind) attributes.set("behind", *behind);
  if (adds_window && (ahead || behind)) attributes.set("adds_window", 1);
  const bool has_starts = starts && (ahead || behind);
  if (lengths || has_starts)
    operands.push_back(lengths ? *lengths : integers(builder, {ir::farthest_position}));
  if (has_starts) operands.push_back(*starts);
  const Array y(builder, builder.add(Op::attention, operands, attributes));
  // The primitive's own way to clear rows would also hide those that a NaN has reached.
  return clears_empty_rows && (bias || visible) ? where(swap_heads(has_keys(*this)), y, 0) : y;
}

Array rotate(Array heads, Array cosines, Array sines, bool interleaved) {
  const Size pairs = cosines.of_rank(3, "the table of cosines").size(2);
  const Array a = interleaved ? heads.slice(3, 0, pairs * 2, 2) : heads.slice(3, 0, pairs);
  const Array b = interleaved ? heads.slice(3, 1, pairs * 2, 2) : heads.slice(3, pairs, pairs * 2);
  const Array c = cosines.insert_axis(2);
  const Array s = sines.insert_axis(2);
  const Array turned = stack({a * c - b * s, a * s + b * c}, interleaved ? 4 : 3)
                           .reshape({heads.size(0), heads.size(1), heads.size(2), pairs * 2});
  return pairs * 2 == heads.size(3)
             ? turned
             : concat({turned, heads.slice(3, pairs * 2, heads.size(3))}, 3).reshape(heads.shape());
}

Operators attention_operators() {
  return {
      {"Attention", scaled_dot_product},
      {"LinearAttention", linear_attention},
      {"RotaryEmbedding", rotary_embedding},
      {"ai.onnx.preview.FlexAttention", flex_attention},
  };
}

}  // namespace tenon::onnx

// A mixture of experts, as a loop over the experts to which any token is sent.
#include <limits>

#include "onnx/body_builder.h"
#include "onnx/operators/contrib/microsoft.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

Array clamped_swiglu(const Context& node, Array gate, Array linear) {
  const double limit = node.real("swiglu_limit", std::numeric_limits<float>::infinity());
  const bool clamps_last = node.flag("swiglu_limit_after_activation");
  if (!clamps_last) gate = gate.at_most(limit);
  gate = gate * (gate * node.real("activation_alpha", 1)).apply(Op::sigmoid);
  if (clamps_last) gate = gate.at_most(limit);
  return gate * (linear.at_least(-limit).at_most(limit) + node.real("activation_beta", 0));
}

/// From the results of the first layer and, if there is one, of the third.
Array activate_expert(const Context& node, Array x, std::optional<Array> linear) {
  const std::string kind = node.choice(
      "activation_type", {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"});
  const bool in_halves = node.integer("swiglu_fusion", 0) == 2;
  if (kind.ends_with("glu") && !linear) {
    const Size width = floor_divide(x.size(1), 2);
    const Array pairs = in_halves ? x.reshape({x.size(0), 2, width}).move_axis(1, 2)
                                  : x.reshape({x.size(0), width, 2});
    x = pairs.at(2, 0);
    linear = pairs.at(2, 1);
  }
  if (kind == "swiglu") return clamped_swiglu(node, x, linear.value_or(x));
  node.dismiss(
      {"swiglu_limit", "swiglu_limit_after_activation", "activation_alpha", "activation_beta"});
  if (kind.starts_with("relu")) x = x.apply(Op::relu);
  if (kind == "relu2") x = x * x;
  if (kind.starts_with("ge")) x = x.apply(Op::gelu_tanh);
  if (kind == "silu") x = silu(x);
  return linear ? x * *linear : x;
}

/// For each token, whether each expert is one of the `count` with the highest scores.
Array chosen_experts(Array scores, std::int64_t count) {
  require(count >= 1 && (!scores.size(1).is_number() || count <= scores.size(1).number()),
          "k is {}, but there are {} experts", count, scores.size(1).to_string());
  const Array best = scores.top_k(integer(scores.builder(), count)).insert_axis(2);
  return best.equals(iota(scores.builder(), scores.size(1))).cast(DType::int32).sum({1}) > 0;
}

}  // namespace

Array mix_experts(const Context& node, const ExpertWeights& weights, const Dims& biases,
                  std::optional<Array> shares, bool normalizes) {
  require_default(node, "use_sparse_mixer");
  const Array given = node.input(0);
  const Array tokens = given.reshape(flattened(given.shape(), from_front(-1, given.rank())));
  const Array scores = node.input(1).widened().reshape({tokens.size(0), node.input(1).size(-1)});
  const Array chosen = chosen_experts(scores, node.integer("k", 1));
  Array parts = where(chosen, shares ? shares->widened() : scores.apply(Op::softmax), 0);
  if (normalizes) parts = parts / parts.sum({1}).insert_axis(1);
  const Array busy = true_positions(chosen.cast(DType::int32).sum({0}) > 0);
  const auto one_expert = [&](BodyBuilder& inner, Array round, const Items& states) -> Round {
    const Array expert = inner.import(busy).gather(round);
    const auto apply = [&](std::size_t layer, Array x) -> std::optional<Array> {
      const std::optional<Array> matrix = weights(layer, expert);
      if (!matrix) return std::nullopt;
      const std::optional<Array> bias = node.optional_input(biases[layer]);
      return bias ? matmul(x, *matrix) + inner.import(*bias).gather(expert) : matmul(x, *matrix);
    };
    const Array rows = true_positions(inner.import(chosen).gather(expert, 1));
    const Array x = inner.import(tokens).gather(rows);
    const std::optional<Array> first = apply(0, x);
    const std::optional<Array> y =
        first ? apply(1, activate_expert(node, *first, apply(2, x))) : std::nullopt;
    if (!y) fail("the experts' weights are missing");
    const Array part = inner.import(parts).gather(expert, 1).gather(rows).insert_axis(1);
    return {{states[0].tensor().scatter(rows, y->widened() * part, "add")}};
  };
  const Array nothing = tokens.widened().like(0).broadcast(tokens.shape());
  return loop(integer(given.builder(), busy.count()), {}, {nothing}, one_expert)[0]
      .tensor()
      .cast(given.dtype())
      .reshape(given.shape());
}

}  // namespace tenon::onnx

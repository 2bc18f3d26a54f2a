// RNN, GRU and LSTM: one product for the inputs of all steps, and the primitive for the rest.
#include "ir/primitives/recurrent.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

struct RecurrentLayer {
  std::string cell;
  std::int64_t gates;
  std::size_t states;
  std::vector<std::string> activations;
};

/// An activation, with ONNX's defaults for the parameters that it takes.
struct NamedActivation {
  ir::GateActivation::Kind kind;
  std::optional<double> alpha = {}, beta = {};
};

NamedActivation find_activation(std::string name) {
  using enum ir::GateActivation::Kind;
  static const std::map<std::string, NamedActivation> known{
      {"sigmoid", {sigmoid}},
      {"tanh", {tanh}},
      {"relu", {relu}},
      {"softplus", {softplus}},
      {"softsign", {softsign}},
      {"affine", {affine, 1, 0}},
      {"leakyrelu", {leaky_relu, 0.01}},
      {"thresholdedrelu", {thresholded_relu, 1}},
      {"scaledtanh", {scaled_tanh, 1, 1}},
      {"hardsigmoid", {hard_sigmoid, 0.2, 0.5}},
      {"elu", {elu, 1}},
  };
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  require(known.contains(name), "the activation {} is not defined", quote(name));
  return known.at(name);
}

/// Those of all directions. Each takes the next alpha and beta only if it has a use for them.
ir::Attributes activations_of(const Context& node, std::vector<std::string> usual,
                              std::int64_t directions) {
  const std::vector<std::string> one_direction = usual;
  if (directions == 2) usual.insert(usual.end(), one_direction.begin(), one_direction.end());
  // tenon::Node has no lists of strings, so one name there stands for all of them.
  const auto names = node.holds<std::string>("activations")
                         ? std::vector(usual.size(), node.get<std::string>("activations"))
                         : node.get<std::vector<std::string>>("activations", usual);
  require(names.size() >= usual.size(), "{} activations are needed, not {}", usual.size(),
          names.size());
  const auto supply = [&](std::string_view name) {
    return [list = node.get<std::vector<float>>(name, std::vector<float>()), next = std::size_t{0}](
               double otherwise) mutable { return next < list.size() ? list[next++] : otherwise; };
  };
  auto alpha = supply("activation_alpha");
  auto beta = supply("activation_beta");
  ir::Attributes attributes;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const NamedActivation found = find_activation(names[i]);
    if (i >= usual.size()) continue;
    attributes.set(fmt::format("activation.{}", i),
                   std::string(ir::GateActivation::names.at(found.kind)));
    if (found.alpha) attributes.set(fmt::format("alpha.{}", i), alpha(*found.alpha));
    if (found.beta) attributes.set(fmt::format("beta.{}", i), beta(*found.beta));
  }
  return attributes;
}

/// The primitive's operands. `x` has its steps first.
Values recurrent_operands(const Context& node, const RecurrentLayer& layer, Array x,
                          std::int64_t directions, bool resets_bias) {
  const Size units = node.input(2).of_rank(3, "R").size(2);
  const std::int64_t declared = node.integer("hidden_size", 0);
  require(declared == 0 || may_equal(units, declared), "hidden_size is {}, but R is for {}",
          declared, units.to_string());
  const auto zeros = [&](const Shape& shape) { return x.like(0).broadcast(shape); };
  // Its first axis is the directions.
  const auto parameter = [&](std::size_t index, const Shape& shape, std::int64_t axis = 0) {
    if (!node.has_input(index)) return zeros(shape);
    const Array given = node.input(index).move_axis(axis, 0);
    require(!given.size(0).is_number() || given.size(0).number() >= directions,
            "input {} is for {} directions, not {}", index, given.size(0).to_string(), directions);
    return given.slice(0, 0, directions).widened().reshape(shape);
  };
  const Array biases = parameter(3, {directions, 2, layer.gates, units});
  Array later = biases.at(1, 1);
  Array extras = zeros({directions, 0, units});
  if (resets_bias) {
    extras = later.slice(1, 2, 3);
    later = concat({later.slice(1, 0, 2), zeros(extras.shape())}, 1);
  } else if (layer.states == 2 && node.has_input(7)) {
    extras = parameter(7, {directions, 3, units});
  }
  const Size columns = units * layer.gates * directions;
  const Array weights = parameter(1, {directions, units * layer.gates, x.size(2)});
  const Array inputs =
      matmul(x, weights.reshape({columns, x.size(2)})) + (biases.at(1, 0) + later).flat();
  Arrays states;
  for (std::size_t i = 0; i < layer.states; ++i) {
    const std::int64_t axis = node.flag("layout") ? 1 : 0;
    states.push_back(parameter(5 + i, {directions, x.size(1), units}, axis).move_axis(0, 1));
  }
  const bool has_states = node.has_input(5) || (layer.states == 2 && node.has_input(6));
  Values operands{
      inputs.reshape({x.size(0), x.size(1), directions, layer.gates, units}),
      parameter(2, {directions, layer.gates, units, units}), extras,
      has_states ? stack(states, 0) : zeros({std::ssize(states), x.size(1), directions, units})};
  if (node.has_input(4)) {
    const Array lengths = node.input(4).reshape({x.size(1)});
    operands.push_back(lengths.dtype() == DType::int32 ? lengths : lengths.cast(DType::int64));
  }
  return operands;
}

Lowering recurrent(const RecurrentLayer& layer) {
  return [layer](Builder& builder, const Context& node) {
    const std::string way = node.choice("direction", {"forward", "reverse", "bidirectional"});
    const std::int64_t directions = way == "bidirectional" ? 2 : 1;
    ir::Attributes attributes = activations_of(node, layer.activations, directions);
    attributes.set("cell", layer.cell);
    if (way == "reverse") attributes.set("reverse", 1);
    if (node.has("clip")) attributes.set("clip", node.real("clip", 0));
    if (layer.cell == "lstm" && node.flag("input_forget")) attributes.set("input_forget", 1);
    const bool resets_bias = layer.cell == "gru" && node.flag("linear_before_reset");
    if (resets_bias) attributes.set("linear_before_reset", 1);

    const bool batch_first = node.flag("layout");
    const Array x = node.input(0).of_rank(3, "X").widened().move_axis(batch_first ? 1 : 0, 0);
    const Values operands = recurrent_operands(node, layer, x, directions, resets_bias);
    const Array all(builder, builder.add(Op::recurrent, operands, attributes));
    const auto states = static_cast<std::int64_t>(layer.states);
    Shape shape = all.shape();
    shape[0] = x.size(0);
    Arrays outputs{all.slice(0, states, INT64_MAX).reshape(shape)};
    shape.erase(shape.begin());
    for (std::int64_t i = 0; i < states; ++i)
      outputs.push_back(all.slice(0, i, i + 1).reshape(shape));
    Values results;
    for (const Array& output : outputs) {
      results.push_back(output.move_axis(-3, batch_first ? 0 : -2).cast(node.input(0).dtype()));
    }
    return results;
  };
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", recurrent({"gru", 3, 1, {"Sigmoid", "Tanh"}})},
      {"LSTM", recurrent({"lstm", 4, 2, {"Sigmoid", "Tanh", "Tanh"}})},
      {"RNN", recurrent({"rnn", 1, 1, {"Tanh"}})},
  };
}

}  // namespace tenon::onnx

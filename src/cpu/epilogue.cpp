#include "cpu/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon::cpu {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;
using Kind = Activation::Kind;

/// Follows the anchor's result through its group.
class Matcher {
 public:
  explicit Matcher(const StepContext& step)
      : step_(step), shape_(step.sizing.dims(step.anchor().output())), found_{{&step.anchor()}} {}

  Epilogue run() {
    Epilogue best = found_;
    while (take_reshape() || take_scale() || take_addend() || take_activation() || take_bound()) {
      if (is_closed()) best = found_;
    }
    return best;
  }

 private:
  Value latest() const { return found_.nodes.back()->output(); }
  bool is_activated() const { return found_.activation.kind != Kind::none; }

  /// A node of the group that applies `op` to `value`, and gives as many floats.
  const Node* reader(Value value, Op op) const {
    for (const Node* node : step_.group.nodes) {
      if (node->op == op && std::ranges::count(node->inputs, value) > 0 &&
          step_.sizing.type(node->output()).dtype == DType::float32 &&
          step_.sizing.count(node->output()) == product(shape_))
        return node;
    }
    return nullptr;
  }

  Value other_operand(const Node& node) const {
    return node.inputs[node.inputs[0] == latest() ? 1 : 0];
  }

  std::optional<float> other_number(const Node* node) const {
    if (node == nullptr) return std::nullopt;
    const std::optional<double> number = step_.sizing.type(other_operand(*node)).scalar();
    return number && !std::isnan(*number) ? std::optional<float>(*number) : std::nullopt;
  }

  bool is_in_memory(Value value) const {
    return !step_.group.computes(value) && step_.sizing.type(value).dtype == DType::float32;
  }

  bool is_by_column(Value value) const {
    const Dims shape = step_.sizing.dims(value), current = step_.sizing.dims(latest());
    return is_in_memory(value) && !shape_.empty() && !current.empty() &&
           current.back() == shape_.back() && product(shape) == shape_.back() &&
           (shape.empty() || shape.back() == shape_.back());
  }

  /// Whether the rest of the group needs only the last of the nodes found.
  bool is_closed() const {
    const auto is_inner = [&](Value value) {
      return value != latest() && std::ranges::count(found_.nodes, value, &Node::output) > 0;
    };
    return std::ranges::all_of(step_.group.nodes, [&](const Node* node) {
      return std::ranges::count(found_.nodes, node) > 0 ||
             std::ranges::none_of(node->inputs, is_inner);
    });
  }

  bool take(std::initializer_list<const Node*> nodes) {
    found_.nodes.insert(found_.nodes.end(), nodes);
    return true;
  }

  bool take_reshape() {
    const Node* node = reader(latest(), Op::reshape);
    return node != nullptr && node->inputs[0] == latest() && take({node});
  }

  bool take_scale() {
    const Node* node = reader(latest(), Op::multiply);
    if (node == nullptr || found_.scale || found_.bias || found_.residual || is_activated() ||
        !is_by_column(other_operand(*node)))
      return false;
    found_.scale = step_.place(other_operand(*node));
    return take({node});
  }

  bool take_addend() {
    const Node* node = reader(latest(), Op::add);
    if (node == nullptr || found_.residual || is_activated()) return false;
    const Value addend = other_operand(*node);
    if (!found_.bias && is_by_column(addend))
      found_.bias = step_.place(addend);
    else if (is_in_memory(addend) && step_.sizing.count(addend) == product(shape_))
      found_.residual = step_.place(addend);
    else
      return false;
    return take({node});
  }

  bool take_swish() {
    const Node* gate = reader(latest(), Op::sigmoid);
    const Node* gated = gate != nullptr ? reader(gate->output(), Op::multiply) : nullptr;
    if (gated == nullptr || std::ranges::count(gated->inputs, latest()) == 0) return false;
    found_.activation.kind = Kind::swish;
    return take({gate, gated});
  }

  bool take_leaky_relu() {
    const Node* scaled = reader(latest(), Op::multiply);
    const Node* choice = reader(latest(), Op::select);
    const std::optional<float> slope = other_number(scaled);
    if (!slope || choice == nullptr || choice->inputs[1] != scaled->output() ||
        choice->inputs[2] != latest() || !step_.group.computes(choice->inputs[0]))
      return false;
    const Node* less = step_.sizing.graph().producer(choice->inputs[0]);
    if (less->op != Op::less || less->inputs[0] != latest() || other_number(less) != 0.0F)
      return false;
    found_.activation = {Kind::leaky_relu, *slope};
    return take({less, scaled, choice});
  }

  bool take_activation() {
    if (is_activated()) return false;
    if (take_swish() || take_leaky_relu()) return true;
    for (const auto& [op, kind] : {std::pair{Op::relu, Kind::relu},
                                   {Op::sigmoid, Kind::sigmoid},
                                   {Op::gelu, Kind::gelu},
                                   {Op::gelu_tanh, Kind::gelu_tanh}}) {
      if (const Node* node = reader(latest(), op)) {
        found_.activation.kind = kind;
        return take({node});
      }
    }
    return false;
  }

  /// A lower bound, and after it an upper one.
  bool take_bound() {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    Activation& activation = found_.activation;
    const Node* node = reader(latest(), is_activated() ? Op::minimum : Op::maximum);
    const std::optional<float> bound = other_number(node);
    if (!bound) return false;
    if (!is_activated())
      activation = {Kind::clamp, 0, *bound, infinity};
    else if (activation.kind == Kind::clamp)
      activation.high = std::min(activation.high, *bound);
    else
      return false;
    return take({node});
  }

  const StepContext& step_;
  Dims shape_;
  Epilogue found_;
};

}  // namespace

Epilogue match_epilogue(const StepContext& step) {
  if (step.sizing.type(step.anchor().output()).dtype != DType::float32) return {{&step.anchor()}};
  return Matcher(step).run();
}

}  // namespace tenon::cpu

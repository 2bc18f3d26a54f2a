#include "onnx/lower.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <unordered_set>

#include "base/log.h"
#include "base/text.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

const Operators& all_operators() {
  static const Operators all = [] {
    Operators operators;
    for (const auto family :
         {arithmetic_operators, activation_operators, constant_operators, layout_operators,
          indexing_operators, reduction_operators, normalization_operators, convolution_operators,
          resize_operators, product_operators}) {
      operators.merge(family());
    }
    return operators;
  }();
  return all;
}

/// Unnamed nodes go by their first output. Names are made printable once, here.
ir::Origins origin_of(const Node& node) {
  const auto printable = [](const std::string& text) { return is_utf8(text) ? text : quote(text); };
  const std::string& name =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  return {std::make_shared<const ir::Origin>(ir::Origin{printable(name), printable(node.op_type)})};
}

/// Finds the nodes that are needed, each after its producers. Files are not always in that order.
class Scheduler {
 public:
  explicit Scheduler(const Model& model)
      : model_(model), needed_(model.nodes.size()), state_(model.nodes.size()) {
    for (const Input& input : model.inputs) given_.insert(input.name);
    for (const auto& [name, tensor] : model.weights) given_.insert(name);
    for (std::size_t index = 0; index < model.nodes.size(); ++index) {
      for (const std::string& name : model.nodes[index].outputs) {
        if (name.empty()) continue;
        require(!given_.contains(name) && producers_.emplace(name, index).second,
                "the tensor {} is defined twice", quote(name));
      }
    }
  }

  /// Keeps the file's order where it is valid, since exporters write one that is kind to memory.
  std::vector<const Node*> schedule(const std::vector<std::string>& outputs) {
    for (const std::string& name : outputs) {
      require(given_.contains(name) || producers_.contains(name), "nothing produces the output {}",
              quote(name));
      if (producers_.contains(name)) visit(producers_.at(name));
    }
    for (std::size_t index = 0; index < state_.size(); ++index)
      needed_[index] = std::exchange(state_[index], State::unseen) == State::done;
    order_.clear();
    for (std::size_t index = 0; index < state_.size(); ++index) {
      if (needed_[index]) visit(index);
    }
    return order_;
  }

 private:
  enum class State { unseen, open, done };

  /// Depth first, without recursion: graphs can be very deep.
  void visit(std::size_t root) {
    std::vector<std::pair<std::size_t, std::size_t>> stack;
    const auto enter = [&](std::size_t index) {
      if (state_[index] == State::open)
        fail("{} depends on its own output", describe(origin_of(model_.nodes[index])));
      if (state_[index] == State::done) return;
      state_[index] = State::open;
      stack.emplace_back(index, 0);
    };
    for (enter(root); !stack.empty();) {
      auto& [index, next] = stack.back();
      const Node& node = model_.nodes[index];
      if (next == node.inputs.size()) {
        state_[index] = State::done;
        order_.push_back(&node);
        stack.pop_back();
      } else if (const std::string& name = node.inputs[next++];
                 !name.empty() && !given_.contains(name)) {
        if (!producers_.contains(name))
          fail("{} reads {}, which no input, initializer or node provides",
               describe(origin_of(node)), quote(name));
        enter(producers_.at(name));
      }
    }
  }

  const Model& model_;
  std::unordered_set<std::string_view> given_;
  std::unordered_map<std::string_view, std::size_t> producers_;
  std::vector<bool> needed_;
  std::vector<State> state_;
  std::vector<const Node*> order_;
};

void refuse_unsupported(const std::vector<const Node*>& nodes) {
  std::map<std::string, std::string> first_use;
  for (const Node* node : nodes) {
    if (node->domain.empty() && all_operators().contains(node->op_type)) continue;
    first_use.emplace(
        quote(node->domain.empty() ? node->op_type : node->domain + "." + node->op_type),
        origin_of(*node)[0]->name);
  }
  require(first_use.empty(), "the model uses operators that are not supported: {}",
          join(first_use, ", ", [](const auto& entry) {
            return fmt::format("{} (first in node {})", entry.first, quote(entry.second));
          }));
}

/// Converters write "?", "None" or "-1" for sizes that have nothing to do with each other.
bool is_real_label(const std::string& label) {
  return is_utf8(label) && label != "None" &&
         std::ranges::any_of(label, [](unsigned char c) { return std::isalpha(c) != 0; });
}

class Lowerer {
 public:
  explicit Lowerer(const Model& model) : model_(model) {}

  void add_input(const Input& input) {
    if (!input.shape)
      fail("input {} does not declare its rank; give it a shape", quote(input.name));
    Shape shape = ir::to_shape(*input.shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != -1) continue;
      const std::string label = axis < input.labels.size() ? input.labels[axis] : "";
      shape[axis] = is_real_label(label)
                        ? symbols_.try_emplace(label, Size::fresh(label)).first->second
                        : Size::fresh();
    }
    values_[input.name] = builder_.graph().add_input(input.name, input.dtype, shape);
  }

  void add_node(const Node& node) {
    builder_.origins = origin_of(node);
    std::vector<std::optional<Value>> inputs;
    for (const std::string& name : node.inputs)
      inputs.push_back(name.empty() ? std::nullopt : std::optional(value_of(name)));
    const std::int64_t opset = node.opset != 0 ? node.opset : model_.opset;
    const Values results = with_context([&] { return describe(builder_.origins); },
                                        [&] {
                                          return all_operators().at(node.op_type)(
                                              builder_, Context(node, opset, builder_, inputs));
                                        });
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (i < results.size())
        values_[node.outputs[i]] = results[i];
      else
        unsupported_[node.outputs[i]] =
            fmt::format("{}: output {} is not supported", describe(builder_.origins), i);
    }
  }

  Lowered finish(const std::vector<std::string>& outputs) {
    for (const std::string& name : outputs) builder_.graph().add_output(name, value_of(name));
    return {std::move(builder_.graph()), std::move(values_)};
  }

 private:
  Value value_of(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (unsupported_.contains(name)) throw Error(unsupported_.at(name));
    return values_[name] = builder_.constant(model_.weights.at(name));
  }

  const Model& model_;
  Builder builder_;
  std::map<std::string, Size> symbols_;
  std::unordered_map<std::string, Value> values_;
  /// Optional outputs that are an error only if something reads them.
  std::unordered_map<std::string, std::string> unsupported_;
};

}  // namespace

Lowered lower(const Model& model, const std::vector<std::string>& outputs,
              const Progress& progress) {
  require(model.opset >= oldest_opset && model.opset <= newest_opset,
          "the model uses opset {}, but Tenon reads opsets {} to {}; export it for one of those, "
          "or convert it with onnx.version_converter",
          model.opset, oldest_opset, newest_opset);
  const std::vector<const Node*> nodes = Scheduler(model).schedule(outputs);
  refuse_unsupported(nodes);
  Lowerer lowerer(model);
  for (const Input& input : model.inputs) lowerer.add_input(input);
  for (std::size_t done = 0; done < nodes.size(); ++done) {
    if (done % 64 == 0) report(progress, "importing", done, nodes.size());
    lowerer.add_node(*nodes[done]);
  }
  report(progress, "importing", nodes.size(), nodes.size());
  Lowered lowered = lowerer.finish(outputs);
  ir::verify(lowered.graph);
  return lowered;
}

}  // namespace tenon::onnx

#include "onnx/schedule.h"

#include <unordered_set>

#include "base/error.h"
#include "base/text.h"

namespace tenon::onnx {
namespace {

class Scheduler {
 public:
  Scheduler(const Model& model, const std::function<bool(const std::string&)>& is_outside)
      : model_(model),
        is_outside_(is_outside),
        needed_(model.nodes.size()),
        state_(model.nodes.size()) {
    for (const Input& input : model.inputs) given_.insert(input.name);
    for (const auto& [name, tensor] : model.weights) given_.insert(name);
    for (std::size_t index = 0; index < model.nodes.size(); ++index) {
      reads_.push_back(tensors_read_by(model.nodes[index]));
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
      require(is_given(name) || producers_.contains(name), "nothing produces the output {}",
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

  bool is_given(const std::string& name) const {
    return given_.contains(name) || (!producers_.contains(name) && is_outside_(name));
  }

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
      if (next == reads_[index].size()) {
        state_[index] = State::done;
        order_.push_back(&node);
        stack.pop_back();
      } else if (const std::string& name = reads_[index][next++];
                 !name.empty() && !is_given(name)) {
        if (!producers_.contains(name))
          fail("{} reads {}, which no input, initializer or node provides",
               describe(origin_of(node)), quote(name));
        enter(producers_.at(name));
      }
    }
  }

  const Model& model_;
  const std::function<bool(const std::string&)>& is_outside_;
  std::vector<std::vector<std::string>> reads_;
  std::unordered_set<std::string_view> given_;
  std::unordered_map<std::string_view, std::size_t> producers_;
  std::vector<bool> needed_;
  std::vector<State> state_;
  std::vector<const Node*> order_;
};

}  // namespace

ir::Origins origin_of(const Node& node) {
  const auto printable = [](const std::string& text) { return is_utf8(text) ? text : quote(text); };
  const std::string& name =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  return {std::make_shared<const ir::Origin>(ir::Origin{printable(name), printable(node.op_type)})};
}

std::vector<const Node*> schedule(const Model& graph, const std::vector<std::string>& outputs,
                                  const std::function<bool(const std::string&)>& is_outside) {
  return Scheduler(graph, is_outside).schedule(outputs);
}

}  // namespace tenon::onnx

#include "api/type_finder.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {
namespace {

/// Shapes hardly ever come from such a weight, and lowering would rearrange a copy of it.
bool is_bulky(const Tensor& weight) {
  return weight.size() > ir::max_shape_elements && weight.dtype() != DType::int64 &&
         weight.dtype() != DType::int32;
}

}  // namespace

void TypeFinder::index_additions() {
  for (; indexed_inputs_ < model_.inputs.size(); ++indexed_inputs_)
    inputs_.emplace(model_.inputs[indexed_inputs_].name, indexed_inputs_);
  for (std::size_t index = stages_.size(); index < model_.nodes.size(); ++index) {
    for (const std::string& name : model_.nodes[index].outputs) {
      if (name.empty()) continue;
      const bool is_first = producers_.emplace(name, index).second;
      if (!is_first || inputs_.contains(name) || model_.weights.contains(name))
        has_duplicates_ = true;
    }
    stages_.push_back(Stage::untouched);
  }
}

bool TypeFinder::is_defined(const std::string& name) {
  index_additions();
  return inputs_.contains(name) || producers_.contains(name) || model_.weights.contains(name);
}

/// For a tensor that no node makes.
void TypeFinder::provide(const std::string& name) {
  onnx::Scope& scope = scope_.value();
  if (scope.items().contains(name)) return;
  if (const auto input = inputs_.find(name); input != inputs_.end())
    return scope.define(name, onnx::add_input(builder_, model_.inputs[input->second], symbols_));
  const auto weight = model_.weights.find(name);
  if (weight == model_.weights.end() || !is_bulky(weight->second)) return;
  const onnx::Input stand_in{name, weight->second.dtype(), weight->second.shape(), {}};
  scope.define(name, onnx::add_input(builder_, stand_in, symbols_));
}

/// Depth first, without recursion: graphs can be very deep.
void TypeFinder::lower_producers(const std::string& name) {
  std::vector<std::pair<std::size_t, std::vector<std::string>>> stack;
  const auto need = [&](const std::string& tensor) {
    const auto producer = producers_.find(tensor);
    if (producer == producers_.end()) return provide(tensor);
    Stage& stage = stages_[producer->second];
    require(stage != Stage::open, "a node depends on its own output");
    if (stage == Stage::lowered) return;
    stage = Stage::open;
    stack.emplace_back(producer->second, tensors_read_by(model_.nodes[producer->second]));
  };
  for (need(name); !stack.empty();) {
    auto& [index, unmet] = stack.back();
    if (unmet.empty()) {
      scope_.value().add_node(model_.nodes[index]);
      stages_[index] = Stage::lowered;
      stack.pop_back();
    } else {
      const std::string next = std::move(unmet.back());
      unmet.pop_back();
      need(next);
    }
  }
}

std::optional<TensorInfo> TypeFinder::find(const std::string& name) {
  index_additions();
  if (has_duplicates_) return std::nullopt;
  try {
    if (!scope_) scope_.emplace(model_, no_hints_, builder_);
    lower_producers(name);
    const onnx::Item item = scope_.value().find(name);
    const onnx::Array elements = item.elements();
    return TensorInfo{name, elements.dtype(), ir::known_dims(elements.shape()), false,
                      item.pattern.form};
  } catch (const Error&) {
    // What a node lacks may yet be added.
    std::ranges::replace(stages_, Stage::open, Stage::untouched);
    return std::nullopt;
  }
}

}  // namespace tenon

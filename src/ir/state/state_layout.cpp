#include "ir/state/state_layout.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ir/primitives/control.h"
#include "ir/state/update.h"

namespace tenon::ir {
namespace {

/// Whether the output's size along the axis is made from the input's, and is not the same.
bool adds_to_axis(const Graph& graph, Value input, Value output, std::size_t axis) {
  const Size& before = graph.shape(input)[axis];
  const Size& after = graph.shape(output)[axis];
  if (before.is_number() || before == after) return false;
  if (!after.all_symbols([&](Size::SymbolId symbol) { return symbol != before.symbol(); }))
    return true;
  const Node* node = graph.producer(output);
  if (node == nullptr || node->op != Op::branch) return false;
  const std::size_t result = std::ranges::find(node->outputs, output) - node->outputs.begin();
  for (const auto& [name, body] : bodies_of(node->attributes)) {
    for (std::size_t i = 1; i < node->inputs.size(); ++i) {
      if (node->inputs[i] == input &&
          adds_to_axis(*body, body->inputs()[i - 1].value, body->outputs()[result].value, axis))
        return true;
    }
  }
  return false;
}

/// The size that an axis of an output must have, if it or the positions that it gains are static.
std::optional<std::int64_t> static_size(const Graph& graph, Value output, std::size_t axis) {
  if (const Size& size = graph.shape(output)[axis]; size.is_number()) return size.number();
  const Node* node = graph.producer(output);
  if (node == nullptr) return std::nullopt;
  if (node->op == Op::cast) return static_size(graph, node->inputs[0], axis);
  if (node->op != Op::update || std::cmp_equal(node->attributes.integer("axis"), axis))
    return std::nullopt;
  return static_size(graph, node->inputs[1], axis);
}

std::optional<std::pair<std::size_t, std::size_t>> find_given_axis(const Graph& graph,
                                                                   std::size_t given_inputs,
                                                                   const Size& size) {
  for (std::size_t input = 0; input < given_inputs; ++input) {
    const Shape& shape = graph.shape(graph.inputs()[input].value);
    const auto found = std::ranges::find(shape, size);
    if (found != shape.end()) return std::pair(input, found - shape.begin());
  }
  return std::nullopt;
}

std::vector<StateAxis> lay_out_axes(const Graph& graph, const Port& input, Value output,
                                    std::size_t given_inputs, const ShapeHints& hints) {
  const Shape& shape = graph.shape(input.value);
  std::vector<StateAxis> axes(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) {
    axes[i].is_steady = shape[i] == graph.shape(output)[i];
    axes[i].grows = adds_to_axis(graph, input.value, output, i);
  }
  bool is_empty = std::ranges::any_of(axes, &StateAxis::grows);
  for (std::size_t i = shape.size(); i-- > 0;) {
    StateAxis& axis = axes[i];
    if (shape[i].is_number()) axis.start = shape[i].number();
    if (shape[i].is_number() || axis.grows) continue;
    axis.source = find_given_axis(graph, given_inputs, shape[i]);
    // What a run makes anew, such as a cache for cross attention, starts empty too.
    if (axis.source || (!axis.is_steady && !std::exchange(is_empty, true))) continue;
    const std::optional<std::int64_t> made = static_size(graph, output, i);
    require(made || hints.contains(input.name),
            "nothing tells the size of axis {} of the state {}, which is {}; give that input a "
            "shape, or the axis the name of another input's",
            i, quote(input.name), to_string(graph.type(input.value)));
    axis.start = hints.contains(input.name) ? hints.at(input.name).opt.at(i) : *made;
  }
  return axes;
}

/// The update that keeps the state's pair `from_end` in one buffer, if there is one.
const Node* steady_update(const Graph& graph, std::size_t from_end) {
  const Node* update =
      update_in_place(graph, graph.inputs()[graph.inputs().size() - from_end].value,
                      graph.outputs()[graph.outputs().size() - from_end].value);
  return update != nullptr && update->inputs.size() <= update_size_operand ? update : nullptr;
}

}  // namespace

StateLayout lay_out_state(const Graph& graph, const Graph* general, const StatePorts& ports,
                          std::int64_t capacity, const ShapeHints& hints) {
  require(capacity >= 0 && ports.size() <= std::min(graph.inputs().size(), graph.outputs().size()),
          "the state does not fit the graph");
  const std::size_t given_inputs = graph.inputs().size() - ports.size();
  StateLayout layout{{}, capacity};
  for (std::size_t from_end = ports.size(); from_end > 0; --from_end) {
    const Port& input = graph.inputs()[graph.inputs().size() - from_end];
    const Port& output = graph.outputs()[graph.outputs().size() - from_end];
    require(ports.contains(input.name) && ports.at(input.name) == output.name,
            "the state is not the graph's last inputs and outputs");
    const Type& taken = graph.type(input.value);
    const Type& given = graph.type(output.value);
    require(taken.dtype == given.dtype && taken.dtype != DType::string &&
                std::ranges::equal(taken.shape, given.shape, may_equal),
            "output {} is {}, so it cannot feed input {}, which is {}", quote(output.name),
            to_string(given), quote(input.name), to_string(taken));
    const Node* update = steady_update(graph, from_end);
    if (general != nullptr && steady_update(*general, from_end) == nullptr) update = nullptr;
    layout.tensors.push_back(
        {input.name.substr(input.name.starts_with(length_prefix) ? length_prefix.size() : 0),
         taken.dtype, lay_out_axes(graph, input, output.value, given_inputs, hints),
         update != nullptr, update == nullptr || !update->attributes.flag("appends")});
  }
  return layout;
}

}  // namespace tenon::ir

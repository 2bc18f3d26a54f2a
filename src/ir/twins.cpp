#include "ir/twins.h"

#include <fmt/core.h>

#include <unordered_map>

#include "base/elements.h"
#include "base/text.h"

namespace tenon::ir {
namespace {

/// Whether a type rule may look at the elements.
bool has_identity(const Graph& graph, const Placement& placement, Value value) {
  const Type& type = graph.type(value);
  return placement.needed[value.id] || placement.planned[value.id] || type.can_hold_sizes() ||
         (type.value && size_of(type.dtype) > 1 && !is_float(type.dtype));
}

std::string signature_of(const Graph& graph, const Placement& placement, const Node& node) {
  std::string text = fmt::format("{} {}", primitive(node.op).name, node.attributes.to_string());
  for (const Values* values : {&node.inputs, &node.outputs}) {
    for (const Value value : *values) {
      text += fmt::format(" {}{}", name_of(graph.dtype(value)), graph.is_constant(value));
      append_signature(graph.shape(value), text);
      if (has_identity(graph, placement, value)) text += std::to_string(value.id);
    }
  }
  return text;
}

}  // namespace

void append_signature(const Shape& shape, std::string& text) {
  Dims program;
  for (const Size& size : shape)
    size.encode([](Size::SymbolId symbol) { return static_cast<std::int64_t>(symbol); }, program);
  text += tenon::to_string(program);
}

Values find_twins(const Graph& graph, const Placement& placement) {
  Values twins;
  for (std::uint32_t id = 0; id < graph.value_count(); ++id) twins.push_back({id});
  std::unordered_map<std::string, const Node*> first;
  for (const Node& node : graph.nodes()) {
    const Node& twin =
        *first.try_emplace(signature_of(graph, placement, node), &node).first->second;
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      twins[node.outputs[i].id] = twin.outputs[i];
  }
  return twins;
}

}  // namespace tenon::ir

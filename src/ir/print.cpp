#include <fmt/core.h>

#include "base/elements.h"
#include "base/text.h"
#include "ir/primitives/control.h"

namespace tenon::ir {
namespace {

std::string operand_text(const Graph& graph, Value value) {
  const Type& type = graph.type(value);
  if (!type.value) return fmt::format("%{}", value.id);
  if (type.value->size() > 8) return to_string(type);
  return "{" +
         join(elements_of<double>(*type.value), ", ",
              [](double number) { return fmt::format("{:g}", number); }) +
         "}";
}

std::string node_text(const Graph& graph, const Node& node) {
  const auto results = join(node.outputs, ", ", [&](Value value) {
    return fmt::format("%{}: {}", value.id, to_string(graph.type(value)));
  });
  if (const Elements& sizes = graph.type(node.output()).elements; node.op == Op::sizes) {
    return fmt::format("{} = sizes({})", results, join(sizes, ", ", [](const auto& size) {
                         return size ? size->to_string() : "?";
                       }));
  }
  const auto operands =
      join(node.inputs, ", ", [&](Value value) { return operand_text(graph, value); });
  Attributes plain = node.attributes;
  std::string bodies;
  for (const auto& [name, body] : bodies_of(node.attributes)) {
    plain.erase(name);
    std::string text = "\n" + name + ":\n" + to_string(*body);
    text.pop_back();
    for (const char letter : text) bodies += letter == '\n' ? "\n    " : std::string(1, letter);
  }
  const std::string attributes = plain.to_string();
  return fmt::format("{} = {}({}){}{}{}", results, primitive(node.op).name, operands,
                     attributes.empty() ? "" : " ", attributes, bodies);
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  for (const Port& port : graph.inputs())
    text += fmt::format("%{}: {} = input {}\n", port.value.id, to_string(graph.type(port.value)),
                        quote(port.name));
  for (const Node& node : graph.nodes()) text += node_text(graph, node) + "\n";
  for (const Port& port : graph.outputs())
    text += fmt::format("output {} = {}\n", quote(port.name), operand_text(graph, port.value));
  return text;
}

}  // namespace tenon::ir

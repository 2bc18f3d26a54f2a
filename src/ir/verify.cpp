#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "ir/primitives/control.h"

namespace tenon::ir {
namespace {

void verify_names(const std::vector<Port>& ports, std::string_view role) {
  std::unordered_set<std::string_view> seen;
  for (const Port& port : ports) {
    require(!port.name.empty(), "an {} has no name", role);
    require(is_utf8(port.name), "the name of {} {} is not UTF-8 text", role, quote(port.name));
    require(seen.insert(port.name).second, "there is more than one {} named {}", role,
            quote(port.name));
  }
}

void verify_node(const Graph& graph, const Node& node) {
  for (const Value input : node.inputs)
    require(input.id < node.output().id, "value {} is used before it is defined", input.id);
  for (const auto& [name, body] : bodies_of(node.attributes)) verify(*body);
  const Types results = infer(graph.call(node));
  require(results.size() == node.outputs.size(), "it has {} results instead of {}",
          node.outputs.size(), results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Type& recorded = graph.type(node.outputs[i]);
    if (recorded.dtype != results[i].dtype ||
        !std::ranges::equal(recorded.shape, results[i].shape, may_equal)) {
      fail("its result is recorded as {}, but is {}", to_string(recorded), to_string(results[i]));
    }
  }
}

}  // namespace

void verify(const Graph& graph) {
  require(!graph.outputs().empty(), "the graph has no outputs");
  verify_names(graph.inputs(), "input");
  verify_names(graph.outputs(), "output");
  for (const Node& node : graph.nodes()) {
    with_context([&] { return describe(node.origins); }, [&] { verify_node(graph, node); });
  }
}

}  // namespace tenon::ir

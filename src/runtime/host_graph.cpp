#include "runtime/host_graph.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace tenon::runtime {

HostGraph::HostGraph(const ir::Graph& graph, ir::Values results,
                     const std::function<bool(const ir::Node&)>& is_computed)
    : graph_(&graph), results_(std::move(results)) {
  // Each value that is wanted, and whether its elements are. Readers have the higher numbers.
  std::map<std::uint32_t, bool, std::greater<>> wanted;
  for (const ir::Value result : results_) wanted[result.id] = true;
  for (const auto& [id, is_read] : wanted) {
    if (graph.is_constant({id})) continue;
    const ir::Node* node = graph.producer({id});
    if (node == nullptr || !is_computed(*node)) {
      inputs_.push_back({id});
      reads_.push_back(is_read);
    } else if (nodes_.empty() || nodes_.back() != node) {
      nodes_.push_back(node);
      for (std::size_t i = 0; i < node->inputs.size(); ++i)
        wanted[node->inputs[i].id] |= ir::use_of(node->op, i) != ir::Use::shape;
    }
  }
  std::ranges::reverse(nodes_);
}

std::vector<Tensor> HostGraph::evaluate(const ir::Types& inputs) const {
  std::map<std::uint32_t, ir::Type> computed;
  const auto type_of = [&](ir::Value value) -> const ir::Type& {
    if (graph_->is_constant(value)) return graph_->type(value);
    const auto found = computed.find(value.id);
    if (found != computed.end()) return found->second;
    return inputs.at(std::ranges::find(inputs_, value) - inputs_.begin());
  };
  for (const ir::Node* node : nodes_) {
    ir::Call call{node->op, node->attributes, {}};
    for (const ir::Value input : node->inputs) call.inputs.push_back(&type_of(input));
    const std::vector<Tensor> tensors =
        with_context([&] { return describe(node->origins); },
                     [&] { return ir::evaluate(call, ir::infer(call)); });
    for (std::size_t i = 0; i < tensors.size(); ++i)
      computed[node->outputs[i].id] = ir::Type::of(tensors[i]);
  }
  std::vector<Tensor> tensors;
  for (const ir::Value result : results_) tensors.push_back(type_of(result).value.value());
  return tensors;
}

}  // namespace tenon::runtime

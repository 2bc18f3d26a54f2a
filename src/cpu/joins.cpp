#include "cpu/joins.h"

#include <algorithm>

#include "passes/rewriter.h"

namespace tenon::cpu {
namespace {

bool may_suit_winograd(const ir::Graph& graph, const ir::Node& node) {
  if (node.op != ir::Op::convolution || graph.dtype(node.inputs[0]) != DType::float32) return false;
  const ir::Shape& filter = graph.shape(node.inputs[1]);
  const Dims& strides = node.attributes.integers("strides");
  return strides.size() >= 2 && filter[filter.size() - 2] == 3 && filter[filter.size() - 3] == 3 &&
         std::ranges::count(strides, 1) == std::ssize(strides) &&
         node.attributes.integer("groups") == 1;
}

}  // namespace

void absorb_joins(const ir::Graph& graph, std::vector<passes::Group>& groups) {
  const std::vector<int> uses = passes::count_uses(graph);
  std::vector<passes::Group*> joins(graph.value_count());
  for (passes::Group& group : groups) {
    const ir::Node& first = *group.nodes.front();
    if (group.nodes.size() == 1 && first.op == ir::Op::concat && uses[first.output().id] == 1 &&
        first.attributes.integer("axis") == graph.rank(first.output()) - 1)
      joins[first.output().id] = &group;
    if (group.anchor == nullptr || !may_suit_winograd(graph, *group.anchor)) continue;
    passes::Group* join = joins[group.anchor->inputs[0].id];
    if (join == nullptr) continue;
    std::erase(group.inputs, join->output());
    for (const ir::Value part : join->inputs) {
      if (std::ranges::count(group.inputs, part) == 0) group.inputs.push_back(part);
    }
    group.nodes.insert(group.nodes.begin(), join->anchor);
    join->nodes.clear();
  }
  std::erase_if(groups, [](const passes::Group& group) { return group.nodes.empty(); });
}

const ir::Node* absorbed_join(const passes::Group& group) {
  const ir::Node* first = group.nodes.front();
  return first->op == ir::Op::concat && first != group.anchor ? first : nullptr;
}

}  // namespace tenon::cpu

#include "cuda/joining/group_graph.h"

#include <algorithm>

#include "passes/fusion/moves.h"

namespace tenon::cuda {

GroupGraph::GroupGraph(const ir::Graph& graph, const std::vector<passes::Group>& groups)
    : graph_(graph), groups_(groups), writers_(graph.value_count()), readers_(graph.value_count()) {
  for (std::size_t i = 0; i < groups.size(); ++i) {
    writers_[groups[i].output().id] = i;
    for (const ir::Value input : groups[i].inputs) ++readers_[input.id];
  }
}

bool GroupGraph::is_output(ir::Value value) const {
  return std::ranges::count(graph_.outputs(), value, &ir::Port::value) > 0;
}

std::optional<std::size_t> GroupGraph::private_source(ir::Value value) const {
  return readers_[value.id] == 1 ? writers_[value.id] : std::nullopt;
}

std::optional<std::size_t> GroupGraph::private_source(const passes::Group& group,
                                                      std::size_t operand,
                                                      std::size_t count) const {
  const ir::Value base = group.views[operand].base;
  const auto reads = [&](const ir::Node* node) {
    return node != group.anchor && std::ranges::count(node->inputs, base) > 0;
  };
  if (std::ranges::any_of(group.nodes, reads)) return std::nullopt;
  for (std::size_t i = 0; i < group.views.size(); ++i) {
    if ((group.views[i].base == base) != (i >= operand && i < operand + count)) return std::nullopt;
  }
  return private_source(base);
}

bool GroupGraph::is_internal(std::size_t place) const {
  const passes::Group& group = groups_[place];
  return !group.is_alias() && !is_output(group.output()) && !passes::changed_by(group);
}

std::optional<passes::Group> GroupGraph::joined(const passes::Group& last,
                                                std::span<const std::size_t> earlier) const {
  constexpr std::size_t most_inputs = 128;
  passes::Group all = last;
  for (const std::size_t place : earlier) {
    const passes::Group& group = groups_[place];
    all.nodes.insert(all.nodes.begin(), group.nodes.begin(), group.nodes.end());
    std::erase(all.inputs, group.output());
    for (const ir::Value input : group.inputs) {
      if (std::ranges::count(all.inputs, input) == 0) all.inputs.push_back(input);
    }
  }
  return all.inputs.size() <= most_inputs ? std::optional(all) : std::nullopt;
}

}  // namespace tenon::cuda

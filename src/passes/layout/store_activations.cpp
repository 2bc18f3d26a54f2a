#include "passes/layout/store_activations.h"

#include <algorithm>
#include <map>

#include "base/elements.h"
#include "passes/fusion/moves.h"
#include "passes/rewriter.h"

namespace tenon::passes {
namespace {

/// The one tensor that the group is a short elementwise function of.
std::optional<Value> activated_by(const Graph& graph, const Group& group) {
  constexpr std::size_t most_nodes = 8;
  constexpr std::int64_t vector_bytes = 16;
  Values varying = group.inputs;
  std::erase_if(varying, [&](Value input) { return graph.is_constant(input); });
  if (varying.size() != 1 || group.anchor != nullptr || group.nodes.size() > most_nodes)
    return std::nullopt;
  const ir::Type& type = graph.type(varying[0]);
  const auto is_in_step = [&](const Node* node) {
    return is_elementwise(node->op) && graph.shape(node->output()) == type.shape;
  };
  const auto bytes = static_cast<std::int64_t>(size_of(type.dtype));
  return std::ranges::all_of(group.nodes, is_in_step) && type.rank() > 0 &&
                 graph.dtype(group.output()) == type.dtype &&
                 (type.shape.back() * bytes).is_multiple_of(vector_bytes)
             ? std::optional(varying[0])
             : std::nullopt;
}

/// The group's nodes again, on `x` in place of `old_x`.
Value repeated(Rewriter& rewriter, const Graph& old, const Group& group, Value old_x, Value x) {
  std::map<std::uint32_t, Value> values{{old_x.id, x}};
  for (const Node* node : group.nodes) {
    Values inputs;
    for (const Value input : node->inputs) {
      inputs.push_back(old.is_constant(input) ? rewriter.constant(old.type(input).value.value())
                                              : values.at(input.id));
    }
    rewriter.origins = node->origins;
    values[node->output().id] = rewriter.repeat(*node, inputs);
  }
  return values.at(group.output().id);
}

}  // namespace

Graph store_activations(Graph graph, const FusionPolicy& policy) {
  // More might not fit into one group with the activation.
  constexpr std::size_t longest_epilogue = 24;
  const std::vector<Group> groups = fuse(graph, policy);
  const std::vector<bool> is_read_whole = find_dense_reads(graph, groups);
  std::vector<bool> is_from_product(graph.value_count());
  // By the product's result.
  std::map<std::uint32_t, const Group*> activations;
  for (const Group& group : groups) {
    const Value output = group.output();
    if (is_read_whole[output.id]) continue;
    is_from_product[output.id] = group.anchor != nullptr && is_product(group.anchor->op) &&
                                 computed_by(group) == output &&
                                 group.nodes.size() <= longest_epilogue;
    const std::optional<Value> x = activated_by(graph, group);
    if (x && is_from_product[x->id]) activations.emplace(x->id, &group);
  }
  if (activations.empty()) return graph;
  std::map<std::uint32_t, Value> replaced;
  return translate(graph, [&](Rewriter& rewriter, const Node& node, const Values& inputs) {
    if (replaced.contains(node.output().id)) return Values{replaced[node.output().id]};
    Values results = rewriter.add_node(node.op, inputs, node.attributes);
    if (!activations.contains(node.output().id)) return results;
    const Group& activation = *activations[node.output().id];
    const Value x = results[0], y = repeated(rewriter, graph, activation, node.output(), x);
    const std::int64_t rank = rewriter.rank(x) + 1;
    const Value both =
        rewriter.concat({rewriter.with_rank(x, rank), rewriter.with_rank(y, rank)}, 0);
    const auto part = [&](std::int64_t index) {
      return rewriter.reshape(rewriter.slice(both, 0, index, index + 1), rewriter.shape(x));
    };
    replaced[activation.output().id] = part(1);
    return Values{part(0)};
  });
}

}  // namespace tenon::passes

#include "passes/fusion/moves.h"

#include <algorithm>

#include "base/elements.h"
#include "ir/primitives/signal/sampling.h"
#include "ir/primitives/slice.h"

namespace tenon::passes {
namespace {

using ir::Node;
using ir::Op;

/// A shorter run of results would fill only part of a sector of memory.
bool keeps_sectors(const ir::Type& type) {
  constexpr std::int64_t sector_bytes = 32;
  const ir::Size bytes = type.shape.back() * static_cast<std::int64_t>(size_of(type.dtype));
  return bytes.is_number() && bytes.number() >= sector_bytes;
}

Move move_of_slice(const ir::Graph& graph, const Node& node) {
  const std::vector<ir::SliceAxis> axes = ir::slice_axes(graph.call(node));
  const auto is_run = [](const ir::SliceAxis& axis) {
    return axis.start && axis.start->is_number() && axis.step == ir::Size(1);
  };
  if (!std::all_of(axes.begin(), axes.end() - 1, is_run)) return Move::none;
  const ir::Shape& from = graph.shape(node.inputs[0]);
  ir::Shape to = graph.shape(node.output());
  if (is_run(axes.back()))
    return to.back() == from.back() && to.back() != 1 ? Move::crop : Move::none;
  to.back() = to.back() * 2;
  const bool starts_pair = axes.back().start == ir::Size(0) || axes.back().start == ir::Size(1);
  return starts_pair && axes.back().step == ir::Size(2) && to == from ? Move::halving : Move::none;
}

bool is_crop(const ir::Graph& graph, const Node& pad) {
  const ir::Elements amounts = graph.type(pad.inputs[1]).sizes();
  const auto crops = [](const std::optional<ir::Size>& amount) {
    return amount && amount->is_number() && amount->number() <= 0;
  };
  const ir::Size& columns = graph.shape(pad.output()).back();
  return std::ranges::all_of(amounts, crops) && columns == graph.shape(pad.inputs[0]).back() &&
         columns != 1;
}

}  // namespace

Move move_of(const ir::Graph& graph, const Node& node) {
  const ir::Type& result = graph.type(node.output());
  if (result.rank() == 0) return Move::none;
  switch (node.op) {
    case Op::transpose:
      return node.attributes.integers("permutation").back() == result.rank() - 1 &&
                     keeps_sectors(result)
                 ? Move::transposition
                 : Move::none;
    case Op::slice: return move_of_slice(graph, node);
    case Op::pad: return is_crop(graph, node) ? Move::crop : Move::none;
    case Op::insert: return Move::insertion;
    case Op::concat:
      return node.inputs.size() == 2 && node.attributes.integer("axis") == 0 &&
                     result.shape[0] == 2 &&
                     graph.shape(node.inputs[0]) == graph.shape(node.inputs[1])
                 ? Move::stacking
                 : Move::none;
    default: return Move::none;
  }
}

Dims first_kept(const ir::Graph& graph, const Node& node) {
  Dims first;
  if (node.op == Op::slice) {
    for (const ir::SliceAxis& axis : ir::slice_axes(graph.call(node)))
      first.push_back(axis.start.value().number());
    return first;
  }
  const ir::Elements amounts = graph.type(node.inputs[1]).sizes();
  for (std::size_t axis = 0; 2 * axis < amounts.size(); ++axis)
    first.push_back(-amounts[axis].value().number());
  return first;
}

bool takes_moves(const Node& anchor) {
  return is_product(anchor.op) || anchor.op == Op::normalize || anchor.op == Op::softmax ||
         anchor.op == Op::reduce;
}

bool takes_halving(const ir::Graph& graph, const Node& anchor) {
  const bool is_grouped = anchor.op == Op::convolution && anchor.attributes.integer("groups") > 1;
  return is_product(anchor.op) && anchor.op != Op::attention && !is_grouped &&
         graph.shape(anchor.output()).back().is_multiple_of(2);
}

std::vector<bool> find_dense_reads(const ir::Graph& graph, const std::vector<Group>& groups) {
  std::vector<bool> dense(graph.value_count());
  for (const ir::Port& port : graph.outputs()) dense[port.value.id] = true;
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    if (group->is_alias() && dense[group->output().id]) dense[group->inputs[0].id] = true;
    for (const Node* node : group->nodes) {
      const bool is_grouped = node->op == Op::convolution && node->attributes.integer("groups") > 1;
      if (!stands_alone(node->op) && !ir::is_sampling(node->op) && !is_grouped) continue;
      for (const ir::Value input : node->inputs) dense[input.id] = true;
    }
  }
  return dense;
}

std::vector<const Node*> after_anchor(const Group& group) {
  std::vector<const Node*> nodes;
  const auto depends = [&](ir::Value value) {
    return value == group.anchor->output() || std::ranges::count(nodes, value, &Node::output) > 0;
  };
  for (const Node* node : group.nodes) {
    if (std::ranges::any_of(node->inputs, depends)) nodes.push_back(node);
  }
  return nodes;
}

ir::Value computed_by(const Group& group) {
  const Node& last = *group.nodes.back();
  return last.op == Op::insert ? last.inputs[0] : last.output();
}

std::optional<ir::Value> changed_by(const Group& group) {
  const Node& last = *group.nodes.back();
  return last.op == Op::insert && last.inputs.size() > 1 ? std::optional(last.inputs[1])
                                                         : std::nullopt;
}

}  // namespace tenon::passes

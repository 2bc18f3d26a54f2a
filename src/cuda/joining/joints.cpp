#include "cuda/joining/joints.h"

#include <algorithm>

#include "base/elements.h"
#include "cuda/candidates/attention/attention_problem.h"
#include "cuda/candidates/convolution/image.h"
#include "ir/primitives/reduction.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

using ir::Op;
using passes::Group;

/// Places of groups, latest first.
using Chain = std::vector<std::size_t>;

bool has_weights(const ir::Graph& graph, const Group& group) {
  return group.anchor != nullptr &&
         (group.anchor->op == Op::matmul || group.anchor->op == Op::convolution) &&
         graph.is_constant(group.anchor->inputs[1]);
}

/// Whether the node is elementwise, or the insertion at the end of its group.
bool is_in_step(const Group& group, const ir::Node& node) {
  return is_elementwise(node.op) || (node.op == Op::insert && &node == group.nodes.back());
}

/// The step that only this product's first operand comes from.
std::optional<std::size_t> feeder_of(const GroupGraph& groups, std::size_t product) {
  const std::optional<std::size_t> source = groups.private_source(groups[product], 0);
  return source && groups.is_internal(*source) ? source : std::nullopt;
}

bool convolves_image(const ir::Graph& graph, const Group& group) {
  return group.anchor != nullptr && is_image_convolution(graph, *group.anchor);
}

/// A convolution of an image, and the step that converts that.
Chain converted_image(const GroupGraph& groups, std::size_t last) {
  if (!convolves_image(groups.graph(), groups[last])) return {};
  const std::optional<std::size_t> source = feeder_of(groups, last);
  return source && groups[*source].anchor == nullptr ? Chain{last, *source} : Chain{last};
}

/// A pool of such a convolution.
Chain pooled_image(const GroupGraph& groups, std::size_t last) {
  const ir::Graph& graph = groups.graph();
  const ir::Node& pool = *groups[last].nodes.front();
  const auto follows = [&](const ir::Node* node) {
    return node == &pool || (is_in_step(groups[last], *node) &&
                             std::ranges::count(node->inputs, pool.inputs[0]) == 0);
  };
  if (pool.op != Op::pool || graph.rank(pool.output()) != 4 ||
      !std::ranges::all_of(groups[last].nodes, follows) ||
      graph.shape(passes::computed_by(groups[last])) != graph.shape(pool.output()))
    return {};
  const std::optional<std::size_t> source = groups.private_source(pool.inputs[0]);
  if (!source || !groups.is_internal(*source)) return {};
  Chain chain = converted_image(groups, *source);
  if (!chain.empty()) chain.insert(chain.begin(), last);
  return chain;
}

/// The mean of each channel of a tensor in memory, and no other arithmetic.
bool averages_channels(const ir::Graph& graph, const Group& group) {
  const ir::Node* mean = group.anchor;
  if (mean == nullptr || mean != group.nodes.front() || mean->op != Op::reduce ||
      ir::reduction_of(mean->attributes) != ir::Reduction::mean ||
      std::ranges::count(group.nodes, Op::reshape, &ir::Node::op) + 1 != std::ssize(group.nodes))
    return false;
  const Dims& axes = mean->attributes.integers("axes");
  const std::int64_t rank = graph.rank(mean->output());
  return std::ssize(axes) == rank - 2 &&
         std::ranges::all_of(axes, [&](std::int64_t axis) { return axis > 0 && axis < rank - 1; });
}

/// Whether the group is elementwise, and reads `gate` only with the shape of the means.
bool applies_gate(const ir::Graph& graph, const Group& group, ir::Value gate,
                  const ir::Node& mean) {
  const ir::Shape& shape = graph.shape(mean.output());
  const auto fits = [&](const ir::Node* node) {
    if (node->op == Op::reshape)
      return node->inputs[0] == gate && graph.shape(node->output()) == shape;
    return is_in_step(group, *node) &&
           (graph.shape(gate) == shape || std::ranges::count(node->inputs, gate) == 0);
  };
  return std::ranges::all_of(group.nodes, fits) &&
         graph.shape(passes::computed_by(group)) == graph.shape(mean.inputs[0]);
}

/// Squeeze and excitation: an elementwise step with a gate for each channel, which two products
/// make from the channels' means.
Chain gated_channels(const GroupGraph& groups, std::size_t last) {
  const ir::Graph& graph = groups.graph();
  if (groups[last].anchor != nullptr) return {};
  for (const ir::Value gate : groups[last].inputs) {
    Chain chain{last};
    std::optional<std::size_t> source = groups.private_source(gate);
    for (; source && chain.size() < 3; source = feeder_of(groups, *source)) {
      if (!groups.is_internal(*source) || !has_weights(graph, groups[*source])) break;
      chain.push_back(*source);
    }
    if (chain.size() < 3 || !source || !averages_channels(graph, groups[*source])) continue;
    chain.push_back(*source);
    if (applies_gate(graph, groups[last], gate, *groups[*source].anchor)) return chain;
  }
  return {};
}

/// A product whose residual is another product, as on a ResNet's shortcut.
Chain paired_products(const GroupGraph& groups, std::size_t last) {
  const ir::Graph& graph = groups.graph();
  const Group& group = groups[last];
  if (!has_weights(graph, group)) return {};
  for (const ir::Value input : group.inputs) {
    const std::optional<std::size_t> source = groups.private_source(input);
    if (source && groups.is_internal(*source) && has_weights(graph, groups[*source]) &&
        input != group.views[0].base && graph.shape(input) == graph.shape(group.anchor->output()))
      return {last, *source};
  }
  return {};
}

/// Attention, and the one product that gives its queries, keys and values.
Chain projected_attention(const GroupGraph& groups, std::size_t last) {
  const Group& group = groups[last];
  if (group.anchor == nullptr || group.anchor->op != Op::attention) return {};
  // A joint keeps its inputs for longer, which costs memory even where it has no kernel.
  const ir::Size& tokens = groups.graph().shape(group.anchor->inputs[1])[1];
  if (tokens.is_number() && tokens.number() > projected_rows) return {};
  const std::optional<std::size_t> source = groups.private_source(group, 0, 3);
  if (!source || !groups.is_internal(*source) || !has_weights(groups.graph(), groups[*source]))
    return {};
  return {last, *source};
}

/// A depthwise convolution, and the product that makes its channels.
Chain expanded_channels(const GroupGraph& groups, std::size_t last) {
  const ir::Graph& graph = groups.graph();
  const Group& group = groups[last];
  if (!has_weights(graph, group) || group.anchor->op != Op::convolution ||
      graph.shape(group.anchor->inputs[1]).back() != 1 || convolves_image(graph, group))
    return {};
  const std::optional<std::size_t> source = feeder_of(groups, last);
  if (!source || !has_weights(graph, groups[*source]) || convolves_image(graph, groups[*source]))
    return {};
  return {last, *source};
}

/// A joint reads its inputs when its last part would, and an update may have changed one by then.
bool spans_update(const GroupGraph& groups, const Chain& chain) {
  for (std::size_t place = chain.back(); place < chain.front(); ++place) {
    if (groups[place].nodes.back()->op == Op::update) return true;
  }
  return false;
}

std::optional<Joint> joint_of(const GroupGraph& groups, const Chain& chain) {
  if (chain.size() < 2 || spans_update(groups, chain)) return std::nullopt;
  const Group& last = groups[chain.front()];
  std::optional<Group> all = groups.joined(last, std::span(chain).subspan(1));
  if (!all) return std::nullopt;
  for (const std::size_t place : chain) {
    if (last.anchor != nullptr || groups[place].anchor == nullptr) continue;
    all->anchor = groups[place].anchor;
    all->views = groups[place].views;
  }
  return Joint{*std::move(all), {chain.rbegin(), chain.rend()}};
}

}  // namespace

std::map<std::size_t, Joint> find_joints(const GroupGraph& groups) {
  std::map<std::size_t, Joint> found;
  std::vector<bool> is_taken(groups.size());
  for (std::size_t last = groups.size(); last-- > 0;) {
    for (const auto pattern : {pooled_image, converted_image, gated_channels, paired_products,
                               projected_attention, expanded_channels}) {
      std::optional<Joint> joint = joint_of(groups, pattern(groups, last));
      if (!joint || std::ranges::any_of(joint->parts, [&](auto part) { return is_taken[part]; }))
        continue;
      for (const std::size_t part : joint->parts) is_taken[part] = true;
      found.emplace(last, *std::move(joint));
    }
  }
  return found;
}

}  // namespace tenon::cuda

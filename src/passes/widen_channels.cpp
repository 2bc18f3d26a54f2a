#include "passes/widen_channels.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/elements.h"
#include "ir/quantized.h"
#include "passes/fill_vectors.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

bool has_plain_weights(const Graph& graph, const Node& node) {
  return (node.op == Op::convolution || node.op == Op::matmul) && !ir::is_quantized_product(node) &&
         graph.is_constant(node.inputs[1]) &&
         (is_half(graph.dtype(node.inputs[1])) || graph.dtype(node.inputs[1]) == DType::float32);
}

/// Whether each of the result's channels is a sum over all of the input's.
bool mixes_channels(const Graph& graph, const Node& node) {
  return has_plain_weights(graph, node) &&
         (node.op == Op::matmul ? graph.rank(node.inputs[1]) == 2
                                : node.attributes.integer("groups") == 1);
}

bool has_channels(const Graph& graph, Value x, const Size& channels) {
  return graph.rank(x) > 0 && graph.shape(x).back() == channels;
}

/// Whether each of the result's channels comes from the same one of the operands.
bool keeps_channels(const Graph& graph, const Node& node) {
  const Size& channels = graph.shape(node.output()).back();
  if (is_elementwise(node.op)) {
    return std::ranges::all_of(node.inputs, [&](Value x) {
      return graph.rank(x) == 0 || has_channels(graph, x, 1) || has_channels(graph, x, channels);
    });
  }
  if (node.inputs.empty() || !has_channels(graph, node.inputs[0], channels)) return false;
  switch (node.op) {
    case Op::pool:
    case Op::reshape: return true;
    case Op::resize:
      return std::ranges::count(node.attributes.integers("axes"), graph.rank(node.output()) - 1) ==
             0;
    case Op::transpose:
      return node.attributes.integers("permutation").back() == graph.rank(node.output()) - 1;
    case Op::convolution:
      return has_plain_weights(graph, node) && channels == node.attributes.integer("groups");
    default: return false;
  }
}

/// For each value: the channels that a later product wants it to have, or 0.
Dims find_wanted(const Graph& graph) {
  Dims wanted(graph.value_count());
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const auto want = [&](Value x, const Size& channels, std::int64_t width) {
      if (has_channels(graph, x, channels) && width <= 2 * channels.number())
        wanted[x.id] = std::max(wanted[x.id], width);
    };
    if (mixes_channels(graph, node)) {
      want(node.inputs[0], graph.shape(node.inputs[1]).back(),
           filled_depth(graph, node).value_or(0));
    } else if (wanted[node.output().id] > 0 && keeps_channels(graph, node)) {
      for (const Value x : is_elementwise(node.op) ? node.inputs : Values{node.inputs[0]})
        want(x, graph.shape(node.output()).back(), wanted[node.output().id]);
    }
  }
  return wanted;
}

Value repeated(Rewriter& rewriter, Value x, std::int64_t axis, std::int64_t width) {
  return padded_to(rewriter, x, axis, width, "wrap");
}

/// A channel that comes twice gives half of its weight to each.
Value shared_weights(Rewriter& rewriter, Value weights, std::int64_t width) {
  const std::int64_t extra = width - rewriter.shape(weights).back().number();
  std::vector<float> shares(width, 1);
  std::fill_n(shares.begin(), extra, 0.5F);
  std::fill_n(shares.rbegin(), extra, 0.5F);
  return rewriter.add(Op::multiply,
                      {repeated(rewriter, weights, rewriter.rank(weights) - 1, width),
                       rewriter.constant(make_tensor(rewriter.dtype(weights), {width}, shares))});
}

class Widener {
 public:
  Widener(const Graph& old, Dims wanted) : old_(old), wanted_(std::move(wanted)) {}

  Values translate(Rewriter& rewriter, const Node& node, Values inputs) {
    const std::int64_t width = wanted_[node.output().id];
    if (mixes_channels(old_, node)) {
      if (const auto wide = wide_.find(inputs[0].id); wide != wide_.end()) {
        const std::int64_t depth = rewriter.shape(wide->second).back().number();
        inputs = {wide->second, shared_weights(rewriter, inputs[1], depth)};
      }
      if (width > 0) {
        inputs[1] = repeated(rewriter, inputs[1], 0, width);
        return {narrowed(rewriter, node, rewriter.repeat(node, inputs))};
      }
    } else if (width > 0 && keeps_channels(old_, node) &&
               std::ranges::any_of(inputs, [&](Value x) { return wide_.contains(x.id); })) {
      return {narrowed(rewriter, node, widened_node(rewriter, node, inputs, width))};
    }
    return rewriter.add_node(node.op, inputs, node.attributes);
  }

 private:
  /// What the other readers get.
  Value narrowed(Rewriter& rewriter, const Node& node, Value wide) {
    const Value narrow =
        rewriter.slice(wide, rewriter.rank(wide) - 1, 0, old_.shape(node.output()).back());
    wide_.emplace(narrow.id, wide);
    return narrow;
  }

  Value widened(Rewriter& rewriter, Value x, std::int64_t width) const {
    if (rewriter.rank(x) == 0 || rewriter.shape(x).back() == 1) return x;
    const std::int64_t last = rewriter.rank(x) - 1;
    const auto wide = wide_.find(x.id);
    return wide != wide_.end() ? rewriter.slice(wide->second, last, 0, width)
                               : repeated(rewriter, x, last, width);
  }

  Value widened_node(Rewriter& rewriter, const Node& node, Values inputs,
                     std::int64_t width) const {
    if (node.op == Op::reshape) {
      Shape shape = rewriter.shape(rewriter.repeat(node, inputs));
      shape.back() = width;
      return rewriter.reshape(widened(rewriter, inputs[0], width), shape);
    }
    for (Value& x : std::span(inputs).first(is_elementwise(node.op) ? inputs.size() : 1))
      x = widened(rewriter, x, width);
    if (node.op != Op::convolution) return rewriter.repeat(node, inputs);
    return rewriter.add(node.op, {inputs[0], repeated(rewriter, inputs[1], 0, width)},
                        node.attributes.with("groups", width));
  }

  const Graph& old_;
  const Dims wanted_;
  /// By the number of a value in the new graph: the wide tensor that it is a slice of.
  std::map<std::size_t, Value> wide_;
};

}  // namespace

std::optional<Graph> widen_channels(const Graph& graph) {
  Dims wanted = find_wanted(graph);
  if (std::ranges::count(wanted, 0) == std::ssize(wanted)) return std::nullopt;
  Widener widener(graph, std::move(wanted));
  return translate(graph, [&](Rewriter& rewriter, const Node& node, const Values& inputs) {
    return widener.translate(rewriter, node, inputs);
  });
}

}  // namespace tenon::passes

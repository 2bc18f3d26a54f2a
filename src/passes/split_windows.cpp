#include "passes/split_windows.h"

#include <algorithm>

#include "base/elements.h"
#include "ir/primitives/signal/resize.h"
#include "ir/primitives/window.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// Whether the taps that splitting saves cost more than another launch and a pass over memory.
bool is_wide_pool(const Graph& graph, const Node& node) {
  if (node.op != Op::pool) return false;
  double taps = 1;
  for (const std::int64_t each : node.attributes.integers("taps"))
    taps *= static_cast<double>(each);
  const Size results = graph.type(node.output()).count();
  return taps >= (results.is_number() && results.number() >= 1 << 20 ? 25 : 36);
}

std::optional<Value> pool_each_plane(Rewriter& rewriter, const Node& node) {
  const Node* pool = node.op == Op::transpose ? rewriter.peek(node.inputs[0], Op::pool) : nullptr;
  const Node* before = pool != nullptr ? rewriter.peek(pool->inputs[0], Op::transpose) : nullptr;
  if (before == nullptr || !rewriter.has_one_use(pool->output())) return std::nullopt;
  Dims to_last = ir::all_axes(rewriter.rank(node.output()));
  std::ranges::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
  if (before->attributes.integers("permutation") != to_last ||
      node.attributes.integers("permutation") != ir::inverse_of(to_last))
    return std::nullopt;
  const Shape& shape = rewriter.shape(before->inputs[0]);
  Shape planes(shape.begin() + 1, shape.end());
  planes[0] = shape[0] * shape[1];
  planes.emplace_back(1);
  rewriter.match(pool->output(), Op::pool);
  return rewriter.reshape(rewriter.repeat(*pool, {rewriter.reshape(before->inputs[0], planes)}),
                          rewriter.shape(node.output()));
}

bool tiles_input(const ir::WindowAxis& axis) {
  return axis.input == axis.output * axis.taps && axis.before == 0 && axis.dilation == 1 &&
         (axis.output == 1 || axis.taps == axis.stride);
}

Value pool_as_reduction(Rewriter& rewriter, const Node& pool,
                        std::span<const ir::WindowAxis> windows) {
  const Shape& result = rewriter.shape(pool.output());
  Shape tiled{result.front()};
  Dims axes;
  for (const ir::WindowAxis& axis : windows) {
    tiled.insert(tiled.end(), {axis.output, axis.taps});
    axes.push_back(std::ssize(tiled) - 1);
  }
  tiled.push_back(result.back());
  const bool is_mean = ir::pool_kind(pool.attributes) == ir::PoolKind::padded_mean;
  ir::Attributes attributes{{"kind", is_mean ? "mean" : pool.attributes.text("kind")},
                            {"axes", axes}};
  if (pool.attributes.has("dtype")) attributes.set("dtype", pool.attributes.text("dtype"));
  return rewriter.reshape(
      rewriter.add(Op::reduce, {rewriter.reshape(pool.inputs[0], tiled)}, attributes), result);
}

/// The pool's attributes, with windows of one element along all axes but one.
ir::Attributes along_one_axis(const Node& pool, std::size_t kept) {
  const std::size_t rank = pool.attributes.integers("taps").size();
  ir::Attributes attributes = pool.attributes;
  for (const std::string name : {"taps", "strides", "dilations", "pads"}) {
    if (!attributes.has(name)) continue;
    Dims list = attributes.integers(name);
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (i % rank != kept) list[i] = name == "pads" ? 0 : 1;
    }
    attributes.set(name, list);
  }
  return attributes;
}

std::optional<Value> split_pool(Rewriter& rewriter, const Node& node) {
  if (!is_wide_pool(rewriter.graph(), node)) return std::nullopt;
  const std::vector<ir::WindowAxis> windows = ir::window_axes(rewriter.graph().call(node));
  if (std::ranges::all_of(windows, tiles_input)) return pool_as_reduction(rewriter, node, windows);
  if (std::ranges::count_if(windows, [](const auto& axis) { return axis.taps != 1; }) < 2)
    return std::nullopt;
  Value x = node.inputs[0];
  // A sum could overflow 16 bits, and a mean must not be rounded more than its result is.
  const bool needs_range = ir::pool_kind(node.attributes) == ir::PoolKind::sum;
  const DType partial =
      is_half(rewriter.dtype(x)) && needs_range ? DType::float32 : rewriter.dtype(node.output());
  for (std::size_t axis = 0; axis < windows.size(); ++axis) {
    ir::Attributes attributes = along_one_axis(node, axis);
    const DType dtype = axis + 1 < windows.size() ? partial : rewriter.dtype(node.output());
    attributes.erase("dtype");
    if (dtype != rewriter.dtype(x)) attributes.set("dtype", std::string(name_of(dtype)));
    x = rewriter.add(Op::pool, {x}, attributes);
  }
  return x;
}

bool is_large_blend(const Graph& graph, const Node& node) {
  if (node.op != Op::resize || node.inputs.size() > 2 ||
      ir::resize_mode(node.attributes) == ir::ResizeMode::nearest)
    return false;
  const Dims& axes = node.attributes.integers("axes");
  const ir::Type& result = graph.type(node.output());
  // The coordinates along an axis that keeps its size depend on whether the others do.
  const auto changes = [&](std::int64_t axis) {
    return result.shape[axis] != graph.shape(node.inputs[0])[axis];
  };
  const bool has_many_taps = ir::resize_mode(node.attributes) == ir::ResizeMode::cubic;
  return axes.size() > 1 && std::ranges::all_of(axes, changes) &&
         (has_many_taps || std::ranges::count(axes, result.rank() - 1) > 0) &&
         is_static(result.shape) && is_static(graph.shape(node.inputs[0])) &&
         result.count().number() >= 1 << 20;
}

std::optional<Value> split_resize(Rewriter& rewriter, const Node& node) {
  if (!is_large_blend(rewriter.graph(), node)) return std::nullopt;
  const Dims& axes = node.attributes.integers("axes");
  const std::int64_t last = std::ranges::max(axes);
  const Value targets = rewriter.reshape(node.inputs[1], {std::ssize(axes)});
  const auto resized = [&](Value x, bool along_last, DType dtype) {
    Dims own;
    Shape picks;
    for (std::int64_t which = 0; which < std::ssize(axes); ++which) {
      if ((axes[which] == last) != along_last) continue;
      own.push_back(axes[which]);
      picks.emplace_back(which);
    }
    return rewriter.add(
        Op::resize, {x, rewriter.add(Op::gather, {targets, rewriter.sizes(picks)}, {{"axis", 0}})},
        node.attributes.with("axes", own).with("dtype", std::string(name_of(dtype))));
  };
  const auto lines = [&](Value value) {
    return ir::product(std::span(rewriter.shape(value)).first(last)).number();
  };
  const bool grows = lines(node.output()) >= lines(node.inputs[0]);
  const DType dtype = rewriter.dtype(node.output());
  // A cubic overshoots, perhaps past the range of 16 bits.
  const bool overshoots =
      is_half(dtype) && ir::resize_mode(node.attributes) == ir::ResizeMode::cubic;
  return resized(resized(node.inputs[0], grows, overshoots ? DType::float32 : dtype), !grows,
                 dtype);
}

}  // namespace

Graph split_resizes(Graph graph) {
  const auto is_large = [&](const Node& node) { return is_large_blend(graph, node); };
  return std::ranges::any_of(graph.nodes(), is_large) ? rewrite(graph, split_resize)
                                                      : std::move(graph);
}

Graph split_pools(Graph graph) {
  const auto is_wide = [&](const Node& node) { return is_wide_pool(graph, node); };
  return std::ranges::any_of(graph.nodes(), is_wide) ? rewrite(graph, split_pool)
                                                     : std::move(graph);
}

Graph pool_planes(Graph graph) {
  return std::ranges::count(graph.nodes(), Op::pool, &Node::op) > 0
             ? rewrite(graph, pool_each_plane)
             : std::move(graph);
}

}  // namespace tenon::passes

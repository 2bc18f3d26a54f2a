#include "passes/fill_vectors.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "ir/primitives/window.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// One axis, cut into blocks that begin a stride apart.
struct Blocks {
  Size before;
  Size count;
  std::int64_t stride, length;

  Size extent() const { return (count - 1) * stride + length; }
};

/// `x` with overlapping blocks of one axis laid end to end.
Value without_overlap(Rewriter& rewriter, Value x, std::int64_t axis, const Blocks& blocks) {
  if (rewriter.is_constant(x) && blocks.count.is_number()) {
    Values parts;
    for (Size start = 0; std::ssize(parts) < blocks.count.number(); start = start + blocks.stride)
      parts.push_back(rewriter.slice(x, axis, start, start + blocks.length));
    return rewriter.concat(parts, axis);
  }
  // Those slices would not fuse with what makes `x`, and a gather would check each index. But if
  // the axis is repeated, and cut into rows that are one longer, then row i begins at position i.
  const Shape shape = rewriter.shape(x);
  const auto with = [&](const Shape& sizes) {
    Shape result = shape;
    result.insert(result.erase(result.begin() + axis), sizes.begin(), sizes.end());
    return result;
  };
  const auto [before, count, stride, length] = blocks;
  const Size row = blocks.extent() + 1;
  x = padded_to(rewriter, x, axis, row * length, "wrap");
  x = rewriter.reshape(x, with({length, row}));
  // Also to crop: unlike a slice's, a pad's size is a plain polynomial, which spares divisions.
  x = padded_to(rewriter, x, axis + 1, count * stride, "edge");
  x = rewriter.slice(rewriter.reshape(x, with({length, count, stride})), axis + 2, 0, 1);
  return rewriter.reshape(rewriter.move_axis(x, axis, axis + 1), with({count * length}));
}

Value blocks_to_channels(Rewriter& rewriter, Value x, const std::vector<Blocks>& axes) {
  const Shape shape = rewriter.shape(x);
  const std::int64_t rank = std::ssize(axes);
  Shape amounts(2 * shape.size(), 0);
  Shape split{shape[0]};
  Shape joined{shape[0]};
  Dims order{0};
  Size channels = shape.back();
  for (std::int64_t i = 0; i < rank; ++i) {
    amounts[i + 1] = axes[i].before;
    amounts[shape.size() + i + 1] = axes[i].extent() - axes[i].before - shape[i + 1];
    split.insert(split.end(), {axes[i].count, axes[i].length});
    joined.push_back(axes[i].count);
    order.push_back(2 * i + 1);
    channels = channels * axes[i].length;
  }
  x = rewriter.pad(x, amounts);
  for (std::int64_t i = 0; i < rank; ++i) {
    order.push_back(2 * i + 2);
    if (axes[i].length > axes[i].stride) x = without_overlap(rewriter, x, i + 1, axes[i]);
  }
  order.push_back(2 * rank + 1);
  split.push_back(shape.back());
  joined.push_back(channels);
  return rewriter.reshape(rewriter.transpose(rewriter.reshape(x, split), order), joined);
}

/// A tap that lies in two blocks gives half of its weight to each.
Value shared_out(Rewriter& rewriter, Value weights, std::size_t axis, const Blocks& blocks) {
  if (blocks.length == blocks.stride) return weights;
  std::vector<float> shares(blocks.extent().number(), 1);
  for (std::int64_t block = 1; block < blocks.count.number(); ++block)
    std::fill_n(shares.begin() + block * blocks.stride, blocks.length - blocks.stride, 0.5F);
  Dims shape(rewriter.rank(weights), 1);
  shape[axis] = std::ssize(shares);
  const Value factors = rewriter.constant(make_tensor(rewriter.dtype(weights), shape, shares));
  return rewriter.add(Op::multiply, {weights, factors});
}

/// A strided convolution of an image is one of stride 1 over its blocks, which have more channels.
/// The kernel that converts the image does the moving. Where the stride does not divide the taps,
/// the blocks overlap: a filter that was padded with zeros would spread a NaN beyond its window.
void unstride(Rewriter& rewriter, const std::vector<ir::WindowAxis>& axes, Values& inputs,
              ir::Attributes& attributes) {
  std::vector<Blocks> image, filter;
  for (const ir::WindowAxis& axis : axes) {
    const std::int64_t taps = axis.taps.number() / axis.stride;
    const std::int64_t length = axis.stride + axis.taps.number() % axis.stride;
    image.push_back({axis.before, axis.output + taps - 1, axis.stride, length});
    filter.push_back({0, taps, axis.stride, length});
    inputs[1] = shared_out(rewriter, inputs[1], filter.size(), filter.back());
  }
  inputs = {blocks_to_channels(rewriter, inputs[0], image),
            blocks_to_channels(rewriter, inputs[1], filter)};
  attributes.set("strides", Dims(axes.size(), 1));
  attributes.set("padding", "explicit");
  attributes.set("pads", Dims(2 * axes.size(), 0));
}

/// Pads each of `groups` parts of the last axis.
Value pad_channels(Rewriter& rewriter, Value x, std::int64_t channels, std::int64_t groups = 1) {
  Shape shape = rewriter.shape(x);
  if (groups > 1) {
    Shape split = shape;
    split.back() = groups;
    split.push_back(floor_divide(shape.back(), groups));
    shape.back() = groups * channels;
    return rewriter.reshape(pad_channels(rewriter, rewriter.reshape(x, split), channels), shape);
  }
  Shape amounts(2 * shape.size(), 0);
  amounts.back() = ir::Size(channels) - shape.back();
  return rewriter.pad(x, amounts);
}

std::int64_t whole_vectors(const ir::Type& type) {
  const std::int64_t vector = is_half(type.dtype) ? 8 : 4;
  return vector * ceil_divide(type.shape.back().number(), vector);
}

bool is_worth_filling(const Graph& graph, const Node& node) {
  constexpr std::int64_t least_depth = 16, fewest_weights = 1 << 14;
  const ir::Type& weights = graph.type(node.inputs[1]);
  const std::int64_t depth = weights.shape.back().number();
  if (node.op == Op::matmul) {
    return weights.value && weights.value->size() >= fewest_weights && depth >= least_depth &&
           (is_half(weights.dtype) || weights.dtype == DType::float32);
  }
  // Narrower groups have a kernel of their own, and single pixels do not repay one that pads them.
  return (node.attributes.integer("groups") == 1 || depth >= 8) &&
         std::ranges::any_of(ir::window_axes(graph.call(node)),
                             [](const ir::WindowAxis& axis) { return axis.output != 1; });
}

Value fill_convolution(Rewriter& rewriter, const Node& node) {
  const std::int64_t groups = node.attributes.integer("groups");
  const std::int64_t channels = rewriter.shape(node.inputs[1]).back().number();
  const std::vector<ir::WindowAxis> axes = ir::window_axes(rewriter.graph().call(node));
  Values inputs = node.inputs;
  ir::Attributes attributes = node.attributes;
  Shape known = rewriter.shape(inputs[0]);
  known.back() = channels * groups;
  inputs[0] = rewriter.reshape(inputs[0], known);
  const bool blockable = std::ranges::all_of(axes, [](const ir::WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride > 1 && axis.stride <= axis.taps.number();
  });
  const DType dtype = rewriter.dtype(inputs[0]);
  if (blockable && is_float(dtype) && channels < (is_half(dtype) ? 8 : 4))
    unstride(rewriter, axes, inputs, attributes);
  const std::int64_t padded = whole_vectors(rewriter.type(inputs[1]));
  return rewriter.add(Op::convolution,
                      {pad_channels(rewriter, inputs[0], padded, groups),
                       pad_channels(rewriter, inputs[1], padded)},
                      attributes);
}

Value fill_product(Rewriter& rewriter, const Node& node, std::int64_t padded) {
  Shape known = rewriter.shape(node.inputs[0]);
  known.back() = rewriter.shape(node.inputs[1]).back();
  return rewriter.add(Op::matmul,
                      {pad_channels(rewriter, rewriter.reshape(node.inputs[0], known), padded),
                       pad_channels(rewriter, node.inputs[1], padded)},
                      node.attributes);
}

}  // namespace

std::optional<std::int64_t> filled_depth(const Graph& graph, const Node& node) {
  const ir::Type& weights = graph.type(node.inputs[1]);
  if (!is_static(weights.shape) || weights.shape.back() == whole_vectors(weights) ||
      !is_worth_filling(graph, node))
    return std::nullopt;
  return whole_vectors(weights);
}

std::optional<Value> fill_vectors(Rewriter& rewriter, const Node& node) {
  const std::optional<std::int64_t> depth = filled_depth(rewriter.graph(), node);
  if (!depth) return std::nullopt;
  return node.op == Op::matmul ? fill_product(rewriter, node, *depth)
                               : fill_convolution(rewriter, node);
}

}  // namespace tenon::passes

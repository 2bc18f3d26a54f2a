// Operators that read an image at positions which they compute.
#include <algorithm>

#include "base/elements.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

/// Applies a primitive of ir/primitives/signal/sampling.h to a channels-first image.
Array sample(Op op, Array image, Values operands, const ir::Attributes& attributes) {
  Builder& builder = image.builder();
  operands.insert(operands.begin(), image.move_axis(1, -1));
  return Array(builder, builder.add(op, operands, attributes)).move_axis(-1, 1);
}

/// Positions have the type that the image's arithmetic has.
Array positions_for(Array image, Array positions) {
  return positions.cast(image.dtype() == DType::float64 ? DType::float64 : DType::float32);
}

std::int64_t spatial_rank(Array image) {
  constexpr std::int64_t most = 4;  // The corners of a sample grow exponentially with it.
  require(image.rank() > 2 && image.rank() <= most + 2,
          "the input must have from 1 to {} spatial axes, but has the shape {}", most,
          to_string(image.shape()));
  return image.rank() - 2;
}

Values grid_sample(Builder& /*builder*/, const Context& node) {
  const DType dtype = node.input(0).dtype();
  const Array x = is_float(dtype) ? node.input(0) : node.input(0).cast(DType::float64);
  const std::int64_t rank = spatial_rank(x);
  const Array grid = node.input(1).of_rank(x.rank(), "the grid");
  require(may_equal(grid.size(-1), rank) && may_equal(grid.size(0), x.size(0)),
          "a grid of shape {} does not fit an input of shape {}", to_string(grid.shape()),
          to_string(x.shape()));
  const std::string mode =
      node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  return {sample(Op::grid_sample, x, {positions_for(x, grid)},
                 {{"mode", mode.starts_with("bi") ? mode.substr(2) : mode},
                  {"padding", node.choice("padding_mode", {"zeros", "border", "reflection"})},
                  {"coordinates", node.flag("align_corners") ? "centers" : "edges"}})
              .cast(dtype)};
}

Values affine_grid(Builder& /*builder*/, const Context& node) {
  const Array theta = node.input(0).of_rank(3, "theta").widened();
  const std::int64_t rank = node.input(1).count().number() - 2;
  require(rank == 2 || rank == 3, "the size must be 4 or 5 numbers, not {}", rank + 2);
  Shape shape(rank + 2, 1);
  shape.front() = theta.size(0);
  shape.back() = rank;
  const auto column = [&](std::int64_t index) {
    return theta.reshape({theta.size(0), rank, rank + 1}).at(2, index).reshape(shape);
  };
  Array grid = column(rank);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const Array steps =
        iota(node.input(1).flat().at(0, axis + 2)).cast(theta.dtype()).along(axis + 1, rank + 2);
    const Array coordinates = node.flag("align_corners")
                                  ? steps * 2 / maximum(steps.count() - 1, 1) - 1
                                  : (steps * 2 + 1) / steps.count() - 1;
    grid = grid + coordinates * column(rank - 1 - axis);
  }
  return {grid.cast(node.input(0).dtype())};
}

Values roi_align(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0).of_rank(4, "the input");
  const Array regions = node.input(1).reshape({node.input(1).size(0), 4});
  constexpr std::string_view coordinates = "coordinate_transformation_mode";
  const bool centered =
      node.has(coordinates)
          ? node.choice(coordinates, {"half_pixel", "output_half_pixel"}) == "half_pixel"
          : node.opset() >= 16;
  return {sample(Op::roi_align, x,
                 {positions_for(x, regions), node.input(2).flat().cast(DType::int64)},
                 {{"mode", node.choice("mode", {"avg", "max"})},
                  {"bins", Dims{node.integer("output_height", 1), node.integer("output_width", 1)}},
                  {"scale", node.real("spatial_scale", 1)},
                  {"ratio", std::max<std::int64_t>(node.integer("sampling_ratio", 0), 0)},
                  {"centered", centered ? 1 : 0}})};
}

Values max_roi_pool(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0).of_rank(4, "the input");
  const Array regions = node.input(1).reshape({node.input(1).size(0), 5});
  return {sample(Op::roi_align, x,
                 {positions_for(x, regions.slice(1, 1, 5)), regions.at(1, 0).cast(DType::int64)},
                 {{"mode", "largest_pixel"},
                  {"bins", node.bounded_list("pooled_shape", 2, 1)},
                  {"scale", node.real("spatial_scale", 1)},
                  {"ratio", 0}})};
}

/// Samples every tap of every window as [images * offset groups, taps..., positions...], and then
/// multiplies by the weights.
Values deformable_convolution(Builder& builder, const Context& node) {
  const Array x = node.input(0).widened();
  const std::int64_t rank = spatial_rank(x);
  const Array weights = node.input(1).widened();
  check_filter(node, x, weights);
  const Array offsets = node.input(2).of_rank(x.rank(), "the offsets").widened();
  const std::int64_t groups = node.integer("group", 1);
  const std::int64_t offset_groups = node.integer("offset_group", 1);
  require(groups > 0 && offset_groups > 0, "the numbers of groups must be positive");
  const Dims strides = node.bounded_list("strides", rank, 1);
  const Dims dilations = node.bounded_list("dilations", rank, 1);
  const Dims pads = node.bounded_list("pads", 2 * rank, 0);
  Shape image = x.shape();
  image[0] = x.size(0) * offset_groups;
  image[1] = floor_divide(x.size(1), offset_groups);
  Shape samples = weights.shape();
  samples.erase(samples.begin());
  samples[0] = image[0];
  samples.insert(samples.end(), offsets.shape().begin() + 2, offsets.shape().end());
  const Size taps = flattened(weights.shape(), 2)[1];
  const Size positions = flattened(offsets.shape(), 2)[1];
  Arrays grid;
  for (std::int64_t i = rank; i-- > 0;) {
    const Array regular =
        iota(builder, weights.size(i + 2)).along(1 + i, 2 * rank + 1) * Size(dilations[i]) +
        iota(builder, offsets.size(i + 2)).along(1 + rank + i, 2 * rank + 1) * Size(strides[i]) -
        Size(pads[i]);
    const Array shift =
        offsets.reshape({image[0], taps, rank, positions}).at(2, i).reshape(samples);
    grid.push_back(regular.cast(x.dtype()) + shift);
  }
  Array columns = sample(Op::grid_sample, x.reshape(image), {stack(grid, -1)},
                         {{"mode", "linear"}, {"padding", "zeros"}, {"coordinates", "pixels"}});
  if (node.has_input(4))
    columns = columns * node.input(4).widened().reshape(samples).insert_axis(1);
  const Size depth = weights.size(1) * taps;
  columns = columns.reshape({x.size(0), groups, depth, positions}).move_axis(2, 3);
  Shape shape = offsets.shape();
  shape[1] = weights.size(0);
  Array y = matmul(weights.reshape({groups, floor_divide(shape[1], groups), depth}), columns)
                .reshape(shape);
  if (node.has_input(3)) y = y + Array(builder, per_channel(builder, node.input(3), y));
  return {y.cast(node.input(0).dtype())};
}

}  // namespace

Operators sampling_operators() {
  return {
      {"AffineGrid", affine_grid}, {"DeformConv", deformable_convolution},
      {"GridSample", grid_sample}, {"MaxRoiPool", max_roi_pool},
      {"RoiAlign", roi_align},
  };
}

}  // namespace tenon::onnx

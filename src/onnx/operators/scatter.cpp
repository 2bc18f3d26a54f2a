// Each of these comes down to changing rows of a matrix.
#include <algorithm>

#include "onnx/operators/families.h"
#include "onnx/operators/index_grid.h"

namespace tenon::onnx {
namespace {

std::string combination(const Context& node) {
  const std::map<std::string, std::string> names{{"none", "replace"},
                                                 {"add", "add"},
                                                 {"mul", "multiply"},
                                                 {"max", "maximum"},
                                                 {"min", "minimum"}};
  return names.at(node.choice("reduction", {"none", "add", "mul", "max", "min"}));
}

/// Bools combine as the numbers 0 and 1 do, but without wrapping.
Array scatter_any(Array x, Array rows, Array updates, const std::string& how) {
  if (x.dtype() != DType::boolean || how == "replace") return x.scatter(rows, updates, how);
  return x.cast(DType::uint8)
      .scatter(rows, updates.cast(DType::uint8), how == "add" ? "maximum" : how)
      .cast(DType::boolean);
}

Array scatter_along(Array x, Array indices, Array updates, std::int64_t along,
                    const std::string& how) {
  if (indices.rank() != x.rank() ||
      !std::ranges::equal(indices.shape(), updates.shape(), ir::may_equal)) {
    fail("indices of shape {} do not fit updates of shape {} to a tensor of shape {}",
         to_string(indices.shape()), to_string(updates.shape()), to_string(x.shape()));
  }
  // Whole axes along which the indices do not change go last, and make the rows that are moved.
  const Array once = unrepeated(indices);
  Dims order = ir::all_axes(x.rank());
  const auto columns = std::ranges::stable_partition(order, [&](std::int64_t axis) {
    return axis == along || once.size(axis) != 1 || x.size(axis) == 1 ||
           updates.size(axis) != x.size(axis);
  });
  Shape shape = indices.shape();
  for (const std::int64_t axis : columns) shape[axis] = 1;
  std::optional<Array> offsets;
  for (const std::int64_t axis : std::span(order.begin(), columns.begin())) {
    const Array positions = checked_indices(
        axis == along ? once : iota(x.builder(), shape[axis]).along(axis, x.rank()), x.size(axis));
    offsets = offsets ? *offsets * x.size(axis) + positions : positions;
  }
  const Array moved = x.transpose(order);
  return scatter_any(moved.reshape(flattened(moved.shape(), x.rank() - std::ssize(columns))),
                     offsets.value().broadcast(shape), updates.transpose(order), how)
      .reshape(moved.shape())
      .transpose(ir::inverse_of(order));
}

Values scatter_elements(Builder& /*builder*/, const Context& node) {
  return {scatter_along(node.input(0), node.input(1), node.input(2), node.axis(node.input(0), 0),
                        combination(node))};
}

Values scatter_nd(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0);
  const Array indices = node.input(1);
  const std::int64_t depth = indices.size(-1).number();
  require(depth >= 1 && depth <= x.rank(), "indices of {} parts do not fit a tensor of rank {}",
          depth, x.rank());
  const std::vector<Array> grid = index_grid(indices);
  const Shape places(indices.shape().begin(), indices.shape().end() - 1);
  if (combination(node) == "replace") {
    if (const auto assigned = assign_box(x, grid, places, node.input(2))) return {*assigned};
  }
  Array rows = checked_indices(grid[0], x.size(0));
  for (std::int64_t axis = 1; axis < depth; ++axis)
    rows = rows * x.size(axis) + checked_indices(grid[axis], x.size(axis));
  return {scatter_any(x.reshape(flattened(x.shape(), depth)), rows.broadcast(places), node.input(2),
                      combination(node))
              .reshape(x.shape())};
}

Values update_cache(Builder& builder, const Context& node) {
  const Array cache = node.input(0);
  const Array update = node.input(1);
  const std::int64_t axis = node.axis(cache, -2);
  const Array starts = node.optional_input(2).value_or(integers(builder, {0}));
  const bool wraps = node.choice("mode", {"linear", "circular"}) == "circular";
  // One position cannot run past the end.
  if ((!wraps || update.size(axis) == 1) && cache.dtype() != DType::string) {
    return {builder.add(Op::update, {cache, update, wraps ? starts % cache.size(axis) : starts},
                        {{"axis", axis}})};
  }
  Array positions =
      iota(builder, update.size(axis)).along(axis, cache.rank()) + starts.along(0, cache.rank());
  if (wraps) positions = positions % cache.size(axis);
  return {scatter_along(cache, positions.broadcast(update.shape()), update, axis, "replace")};
}

/// The indices count in the result, whose shape is that of the tensor that was pooled.
Values max_unpool(Builder& builder, const Context& node) {
  const Array x = node.input(0);
  const std::int64_t rank = x.rank() - 2;
  require(rank >= 1, "the input needs a batch, a channel and a spatial axis");
  const Dims taps = node.bounded_list("kernel_shape", rank, 1);
  const Dims strides = node.bounded_list("strides", rank, 1);
  const Dims pads = node.bounded_list("pads", 2 * rank, 0);
  Shape shape = x.shape();
  for (std::int64_t i = 0; i < rank; ++i)
    shape[i + 2] = (shape[i + 2] - 1) * strides[i] + taps[i] - pads[i] - pads[i + rank];
  const Array sizes = node.optional_input(2).value_or(integers(builder, shape)).reshape({x.rank()});
  const Array zeros(builder, builder.add(Op::broadcast, {x.like(0), sizes}));
  return {zeros.flat().scatter(node.input(1), x).reshape(zeros.shape())};
}

/// Adds the blocks into a padded image, where every position is valid, and crops that.
Values columns_to_image(Builder& builder, const Context& node) {
  const Array x = node.input(0).of_rank(3, "the input");
  const std::int64_t rank = node.input(1).count().number();
  const Dims strides = node.bounded_list("strides", rank, 1);
  const Dims dilations = node.bounded_list("dilations", rank, 1);
  const Dims pads = node.bounded_list("pads", 2 * rank, 0);
  Array offsets = integer(builder, 0);
  Shape padded;
  Shape crop(2 * (rank + 2), 0);
  Size taps = 1;
  for (std::int64_t i = 0; i < rank; ++i) {
    const Array extent = node.input(1).flat().at(0, i) + Size(pads[i] + pads[i + rank]);
    const Array window = node.input(2).reshape({rank}).at(0, i);
    const Size size = iota(extent).count();
    const Array tap = iota(window);
    const Array block =
        iota((extent - (window - 1) * Size(dilations[i]) - 1) / Size(strides[i]) + 1);
    offsets = offsets * size + tap.along(i, 2 * rank) * Size(dilations[i]) +
              block.along(rank + i, 2 * rank) * Size(strides[i]);
    padded.push_back(size);
    taps = taps * tap.count();
    crop[2 + i] = -pads[i];
    crop[rank + 4 + i] = -pads[i + rank];
  }
  const Size channels = floor_divide(x.size(1), taps);
  const Array updates = x.reshape({x.size(0) * channels, offsets.count()}).transpose({1, 0});
  const Array image =
      x.like(0).broadcast({ir::product(padded), updates.size(1)}).scatter(offsets, updates, "add");
  padded.insert(padded.begin(), {x.size(0), channels});
  return {builder.pad(image.transpose({1, 0}).reshape(padded), crop)};
}

}  // namespace

Operators scatter_operators() {
  return {
      {"Col2Im", columns_to_image},  {"MaxUnpool", max_unpool},
      {"Scatter", scatter_elements}, {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},     {"TensorScatter", update_cache},
  };
}

}  // namespace tenon::onnx

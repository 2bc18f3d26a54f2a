#include "onnx/file/tensor_reader.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

/// Normalizes `x` over the last axis of the shape `rows`.
Value normalized(Builder& builder, const Context& node, const Shape& rows, bool centered = true) {
  const Value x = node.input(0);
  node.dismiss({"stash_type"});  // The statistics are in float32 or wider.
  const Value result =
      builder.add(Op::normalize, {builder.reshape(x, rows)},
                  {{"epsilon", node.real("epsilon", 1e-5F)}, {"centered", centered ? 1 : 0}});
  return builder.reshape(result, builder.shape(x));
}

/// The shape with the axes from `axis` on joined.
Shape rows_from(const Shape& shape, std::int64_t axis) {
  Shape rows(shape.begin(), shape.begin() + axis);
  rows.push_back(flattened(shape, axis)[1]);
  return rows;
}

Value scale_and_shift(Builder& builder, Value x, Value scale, Value shift) {
  const Value scaled = builder.add(Op::multiply, {x, per_channel(builder, scale, x)});
  return builder.add(Op::add, {scaled, per_channel(builder, shift, x)});
}

/// The mean and the inverse deviation.
Values statistics(Builder& builder, const Context& node, std::int64_t first_axis) {
  const Value x = builder.cast(node.input(0), DType::float32);
  Dims axes = ir::all_axes(builder.rank(x));
  axes.erase(axes.begin(), axes.begin() + first_axis);
  const Value mean = builder.reduce(x, "mean", axes);
  const Value centered = builder.add(Op::subtract, {x, mean});
  const Value variance =
      builder.reduce(builder.add(Op::multiply, {centered, centered}), "mean", axes);
  const Value deviation =
      builder.add(Op::sqrt, {builder.with_number(Op::add, variance, node.real("epsilon", 1e-5F))});
  return {mean, builder.add(Op::divide, {builder.scalar(1, DType::float32), deviation})};
}

Values layer_normalization(Builder& builder, const Context& node) {
  const std::int64_t axis = node.axis(node.input(0), -1);
  Value y = builder.add(
      Op::multiply,
      {normalized(builder, node, rows_from(builder.shape(node.input(0)), axis)), node.input(1)});
  if (const auto shift = node.optional_input(2)) y = builder.add(Op::add, {y, *shift});
  if (node.output_count() == 1) return {y};
  const Values extra = statistics(builder, node, axis);
  const DType stashed = element_type(node.integer("stash_type", 1));
  return {y, builder.cast(extra[0], stashed), builder.cast(extra[1], stashed)};
}

Values rms_normalization(Builder& builder, const Context& node) {
  const Value x = node.input(0);
  const Value y = normalized(builder, node, rows_from(builder.shape(x), node.axis(x, -1)), false);
  return {
      builder.add(Op::multiply, {builder.cast(y, builder.dtype(node.input(1))), node.input(1)})};
}

Values instance_normalization(Builder& builder, const Context& node) {
  const Value x = node.input(0);
  const Dims axes = ir::all_axes(builder.rank(x));
  const Value y =
      builder.add(Op::normalize, {x},
                  {{"epsilon", node.real("epsilon", 1e-5F)},
                   {"centered", 1},
                   {"axes", Dims(axes.begin() + from_front(2, builder.rank(x)), axes.end())}});
  return {scale_and_shift(builder, y, node.input(1), node.input(2))};
}

Values group_normalization(Builder& builder, const Context& node) {
  const Shape& shape = builder.shape(node.input(0));
  const std::int64_t groups = node.integer("num_groups");
  require(groups > 0 && shape.size() >= 2, "it needs a channel axis and at least one group");
  const Size group_size = floor_divide(shape[1], groups);
  const Value y =
      normalized(builder, node, {shape[0], groups, group_size * flattened(shape, 2)[1]});
  // Before opset 21 there was one scale for each group.
  const auto by_channel = [&](Value list) {
    return node.opset() >= 21
               ? list
               : builder.broadcast(builder.reshape(list, {groups, 1}), {groups, group_size});
  };
  return {scale_and_shift(builder, y, by_channel(node.input(1)), by_channel(node.input(2)))};
}

/// The mean and the variance over `axes`, which stay.
Arrays moments(Array x, const Dims& axes) {
  Builder& builder = x.builder();
  const Array mean(builder, builder.reduce(x, "mean", axes));
  return {mean, {builder, builder.reduce((x - mean) * (x - mean), "mean", axes)}};
}

Values batch_normalization(Builder& builder, const Context& node) {
  const Array x = node.input(0);
  const DType dtype = x.dtype() == DType::float64 ? DType::float64 : DType::float32;
  Arrays statistics{node.input(3).cast(dtype), node.input(4).cast(dtype)};
  Values results{x};
  const double momentum = node.real("momentum", 0.9F);
  // Before opset 14, to ask for the running statistics was to ask for training.
  if (node.flag("training_mode", node.opset() < 14 && node.has_output(1))) {
    Dims axes = ir::all_axes(x.rank());
    std::erase(axes, 1);
    const Arrays seen = moments(x.cast(dtype), axes);
    for (std::size_t i = 0; i < 2; ++i) {
      results.push_back(
          (statistics[i] * momentum + seen[i].flat() * (1 - momentum)).cast(node.input(3).dtype()));
      statistics[i] = seen[i].flat();
    }
  }
  const Array scale =
      node.input(1).cast(dtype) / (statistics[1] + node.real("epsilon", 1e-5F)).apply(Op::sqrt);
  const Array shift = node.input(2).cast(dtype) - statistics[0] * scale;
  // MXNet wrote spatial = 0 beside one value for each channel.
  const bool by_channel = node.flag("spatial", true) || scale.rank() == 1;
  results[0] = by_channel ? scale_and_shift(builder, x, scale, shift) : x * scale + shift;
  return results;
}

Values standardize(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0).widened();
  // Until opset 9 it was on trial, with two flags in place of the axes.
  const bool is_early = node.opset() < 9;
  const Dims usual = is_early && node.flag("across_channels") ? Dims{0, 1, 2, 3} : Dims{0, 2, 3};
  const Dims axes = node.axes(1, x.rank()).value_or(usual);
  const Arrays seen = moments(x, axes.empty() ? ir::all_axes(x.rank()) : axes);
  const bool scales = !is_early || node.flag("normalize_variance", true);
  const Array y = x - seen[0];
  return {(scales ? y / (seen[1].apply(Op::sqrt) + 1e-9) : y).cast(node.input(0).dtype())};
}

/// The sums over neighbouring channels are a pool along that axis.
Values local_response(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0).widened();
  const std::int64_t size = node.integer("size");
  require(size >= 1, "size must be positive, not {}", size);
  const Array sums = (x * x)
                         .reshape({x.size(0), x.size(1), flattened(x.shape(), 2)[1]})
                         .apply(Op::pool, {{"kind", "sum"},
                                           {"taps", Dims{size}},
                                           {"strides", Dims{1}},
                                           {"dilations", Dims{1}},
                                           {"padding", "explicit"},
                                           {"pads", Dims{(size - 1) / 2, size / 2}}});
  const Array base =
      sums.reshape(x.shape()) * (node.real("alpha", 1e-4F) / static_cast<double>(size)) +
      node.real("bias", 1);
  return {
      (x / base.combine(Op::power, x.like(node.real("beta", 0.75F)))).cast(node.input(0).dtype())};
}

}  // namespace

Value per_channel(Builder& builder, Value list, Value x) {
  const bool has_channels = builder.rank(x) > 1;
  const Size channels = has_channels ? builder.shape(x)[1] : 1;
  Shape shape(has_channels ? builder.rank(x) - 1 : 1, 1);
  shape[0] = builder.type(list).count();
  require(may_equal(shape[0], channels), "there are {} channels, but {} values for them",
          channels.to_string(), shape[0].to_string());
  return builder.reshape(list, shape);
}

Operators normalization_operators() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LRN", local_response},
      {"LayerNormalization", layer_normalization},
      {"MeanVarianceNormalization", standardize},
      {"RMSNormalization", rms_normalization},
      {"SimplifiedLayerNormalization", rms_normalization},
  };
}

}  // namespace tenon::onnx

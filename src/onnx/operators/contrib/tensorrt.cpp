// TensorRT's stock plugins that sample or normalize an image, and how all of its operators are
// found and read.
#include "onnx/operators/contrib/tensorrt.h"

#include <cmath>

#include "base/elements.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

Values roi_align_plugin(Builder& /*builder*/, const Context& node) {
  const bool is_centered = setting(node, "coordinate_transformation_mode", 1) != 0;
  return {node.emit(
      "RoiAlign", {node.input(0), node.input(1), node.input(2).cast(DType::int64)},
      {{"coordinate_transformation_mode", is_centered ? "half_pixel" : "output_half_pixel"},
       {"mode", setting(node, "mode", 1) != 0 ? "avg" : "max"},
       {"output_height", count_setting(node, "output_height", 1)},
       {"output_width", count_setting(node, "output_width", 1)},
       {"sampling_ratio", count_setting(node, "sampling_ratio", 0, 0)},
       {"spatial_scale", static_cast<float>(setting(node, "spatial_scale", 1))}})};
}

Values group_norm_plugin(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0);
  return {node.emit("GroupNormalization",
                    {x, node.input(1).cast(x.dtype()), node.input(2).cast(x.dtype())},
                    {{"num_groups", count_setting(node, "num_groups", 1)},
                     {"epsilon", static_cast<float>(setting(node, "eps", 1e-5))}})};
}

/// The plugin takes the width's number first, and ONNX the height's.
Dims height_and_width(const Context& node, std::string_view name, std::int64_t otherwise) {
  if (!node.has(name)) return {otherwise, otherwise};
  const std::vector<double> pair = settings(node, name);
  require(pair.size() == 2 && std::abs(pair[0]) + std::abs(pair[1]) < 1 << 24,
          "{} must be two small numbers", name);
  return {static_cast<std::int64_t>(pair[1]), static_cast<std::int64_t>(pair[0])};
}

Values modulated_convolution(Builder& /*builder*/, const Context& node) {
  const Dims pads = height_and_width(node, "padding", 0);
  return {node.emit(
      "DeformConv",
      {node.input(0), node.input(3), node.input(1), node.optional_input(4), node.input(2)},
      {{"strides", height_and_width(node, "stride", 1)},
       {"dilations", height_and_width(node, "dilation", 1)},
       {"pads", Dims{pads[0], pads[1], pads[0], pads[1]}},
       {"group", count_setting(node, "group", 1)},
       {"offset_group", count_setting(node, "deformable_group", 1)}})};
}

/// The values are the pixels of all levels in a row, as [images, pixels, heads, features]. The
/// samples are [images, queries, heads, levels, points], and each is bilinear with zeros outside.
Values deformable_attention(Builder& builder, const Context& node) {
  const Array values = node.input(0).of_rank(4, "the values");
  const Array places = node.input(3).of_rank(6, "the sampling locations").widened();
  const Shape samples(places.shape().begin(), places.shape().end() - 1);
  const Size& heads = values.size(2);
  require(may_equal(places.size(5), 2) && may_equal(samples[2], heads),
          "sampling locations of shape {} do not fit values of shape {}", to_string(places.shape()),
          to_string(values.shape()));
  const Array levels = node.input(1).reshape({samples[3], 2}).cast(DType::int64);
  const Array height = levels.at(1, 0).along(3, 5);
  const Array width = levels.at(1, 1).along(3, 5);
  const Array first = node.input(2).reshape({samples[3]}).cast(DType::int64).along(3, 5);
  const Array x = places.at(5, 0) * width.cast(places.dtype()) - 0.5;
  const Array y = places.at(5, 1) * height.cast(places.dtype()) - 0.5;
  const Array rows = values.reshape({values.size(0), values.size(1) * heads, values.size(3)});
  const Array shares = node.input(4).reshape(samples).cast(places.dtype());
  const auto corner = [&](double down, double right) {
    const Array row = y.apply(Op::floor) + down;
    const Array column = x.apply(Op::floor) + right;
    const Array inside = (row >= 0) & (row < height.cast(row.dtype())) & (column >= 0) &
                         (column < width.cast(row.dtype()));
    const auto index = [&](Array at) { return where(inside, at, 0).cast(DType::int64); };
    const Array pixel = where(inside, first + index(row) * width + index(column), 0);
    const Array picks = (pixel * heads + iota(builder, heads).along(2, 5)).insert_axis(5);
    const Array found(builder, builder.add(Op::gather_nd, {rows, picks}, {{"batch_axes", 1}}));
    const Array weight =
        (-(y - row).apply(Op::absolute) + 1) * (-(x - column).apply(Op::absolute) + 1) * shares;
    return where(inside.insert_axis(5), found.cast(weight.dtype()) * weight.insert_axis(5), 0);
  };
  return {
      (corner(0, 0) + corner(0, 1) + corner(1, 0) + corner(1, 1)).sum({3, 4}).cast(values.dtype())};
}

}  // namespace

std::vector<double> settings(const Context& node, std::string_view name) {
  if (node.holds<Tensor>(name)) return elements_of<double>(node.get<Tensor>(name));
  if (node.holds<Dims>(name)) {
    const Dims list = node.integers(name);
    return {list.begin(), list.end()};
  }
  if (node.holds<std::vector<float>>(name)) {
    const auto list = node.get<std::vector<float>>(name);
    return {list.begin(), list.end()};
  }
  return {node.holds<float>(name) ? node.real(name, 0) : static_cast<double>(node.integer(name))};
}

double setting(const Context& node, std::string_view name, std::optional<double> otherwise) {
  if (!node.has(name) && otherwise) return *otherwise;
  const std::vector<double> numbers = settings(node, name);
  require(numbers.size() == 1 && !std::isnan(numbers[0]), "{} must be one number", name);
  return numbers[0];
}

std::int64_t count_setting(const Context& node, std::string_view name,
                           std::optional<double> otherwise, std::int64_t least) {
  constexpr std::int64_t most = 1 << 24;
  const double count = setting(node, name, otherwise);
  require(count >= static_cast<double>(least) && count <= most, "{} must be from {} to {}, not {}",
          name, least, most, count);
  return static_cast<std::int64_t>(count);
}

Operators sampling_plugin_operators() {
  return {
      {"GroupNormalizationPlugin", group_norm_plugin},
      {"ModulatedDeformConv2d", modulated_convolution},
      {"MultiscaleDeformableAttnPlugin_TRT", deformable_attention},
      {"ROIAlign_TRT", roi_align_plugin},
  };
}

const Lowering* tensorrt_lowering(const std::string& name, const std::string& version) {
  static const Operators operators = [] {
    Operators all = detection_operators();
    all.merge(sampling_plugin_operators());
    all.merge(tensorrt_quantized_operators());
    // A name with a domain, such as trt.QuantizeLinear, is found as any other operator is.
    std::erase_if(all, [](const auto& entry) { return entry.first.starts_with("trt."); });
    return all;
  }();
  // Version 2 of these is the same operator behind the newer plugin interface.
  const bool has_second = name == "ROIAlign_TRT" || name == "MultiscaleDeformableAttnPlugin_TRT";
  const auto found = operators.find(name);
  return found != operators.end() && (version == "1" || (version == "2" && has_second))
             ? &std::get<Lowering>(found->second)
             : nullptr;
}

}  // namespace tenon::onnx

#include "base/elements.h"
#include "base/text.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

bool is_unchanged(const Builder& builder, Value target, std::int64_t which, const Size& size) {
  const ir::Type& type = builder.type(target);
  if (!is_float(type.dtype)) return type.sizes()[which] == size;
  return type.value && elements_of<double>(*type.value)[which] == 1;
}

/// Leaves out the axes that are known to keep their size, since each costs taps.
Values emit_resize(Builder& builder, Value x, Value target, const Dims& axes,
                   const ir::Attributes& attributes) {
  if (builder.type(target).count() != std::ssize(axes))
    fail("{} axes are resized, but the scales or sizes have shape {}", axes.size(),
         to_string(builder.shape(target)));
  Dims changed;
  Shape picks;
  for (std::int64_t which = 0; which < std::ssize(axes); ++which) {
    if (is_unchanged(builder, target, which, builder.shape(x)[axes[which]])) continue;
    changed.push_back(axes[which]);
    picks.emplace_back(which);
  }
  if (changed.empty()) return {x};
  const Value picked =
      builder.add(Op::gather, {builder.reshape(target, {std::ssize(axes)}), builder.sizes(picks)},
                  {{"axis", 0}});
  return {builder.add(Op::resize, {x, picked}, attributes.with("axes", changed))};
}

/// Upsample, and Resize in opset 10.
Values upsample(Builder& builder, const Context& node) {
  const auto list = node.get<std::vector<float>>("scales", std::vector<float>());
  const Value scales =
      list.empty() ? node.input(1)
                   : builder.constant(make_tensor(DType::float32, {std::ssize(list)}, list));
  const std::string mode = node.text("mode", "nearest");
  return emit_resize(builder, node.input(0), scales, ir::all_axes(builder.rank(node.input(0))),
                     {{"mode", mode == "bilinear" ? "linear" : mode},
                      {"coordinates", "asymmetric"},
                      {"rounding", "floor"},
                      {"cubic_a", 0.0}});
}

Values resize(Builder& builder, const Context& node) {
  if (node.opset() < 11) return upsample(builder, node);
  const Value x = node.input(0);
  const std::optional<Value> sizes = node.optional_input(3);
  const bool by_sizes = sizes && builder.type(*sizes).count() != 0;
  const std::string policy = node.text("keep_aspect_ratio_policy", "stretch");
  require(!by_sizes || policy == "stretch", "keep_aspect_ratio_policy = {} is not supported",
          quote(policy));
  require(!node.flag("antialias"), "antialias = 1 is not supported");
  const Dims axes = node.axes(4, builder.rank(x)).value_or(ir::all_axes(builder.rank(x)));
  return emit_resize(builder, x, by_sizes ? *sizes : node.input(2), axes,
                     {{"mode", node.text("mode", "nearest")},
                      {"coordinates", node.text("coordinate_transformation_mode", "half_pixel")},
                      {"rounding", node.text("nearest_mode", "round_prefer_floor")},
                      {"cubic_a", node.real("cubic_coeff_a", -0.75F)},
                      {"exclude_outside", node.integer("exclude_outside", 0)}});
}

}  // namespace

Operators resize_operators() { return {{"Resize", resize}, {"Upsample", upsample}}; }

}  // namespace tenon::onnx

// Sliding windows. The primitives are channels-last; a pass cancels the transpositions added here.
#include "base/text.h"
#include "onnx/operators/families.h"
#include "onnx/operators/transposed_convolution.h"

namespace tenon::onnx {
namespace {

Value channels_last(Builder& builder, Value x) {
  return builder.move_axis(x, 1, builder.rank(x) - 1);
}

Value channels_first(Builder& builder, Value x) {
  return builder.move_axis(x, builder.rank(x) - 1, 1);
}

ir::Attributes window_attributes(const Builder& builder, const Context& node) {
  const std::int64_t rank = builder.rank(node.input(0)) - 2;
  require(rank >= 1, "the input needs a batch, a channel and a spatial axis, but has shape {}",
          to_string(builder.shape(node.input(0))));
  const std::string automatic = node.text("auto_pad", "NOTSET");
  const std::map<std::string, std::string> paddings = {{"", "explicit"},
                                                       {"NOTSET", "explicit"},
                                                       {"VALID", "explicit"},
                                                       {"SAME_UPPER", "same_upper"},
                                                       {"SAME_LOWER", "same_lower"}};
  require(paddings.contains(automatic), "auto_pad = {} is not defined", quote(automatic));
  const Dims none(2 * rank, 0);
  return {{"strides", node.integers("strides", Dims(rank, 1))},
          {"dilations", node.integers("dilations", Dims(rank, 1))},
          {"padding", paddings.at(automatic)},
          {"pads", automatic == "VALID" ? none : node.integers("pads", none)}};
}

void check_filter(const Builder& builder, const Context& node) {
  const Shape& x = builder.shape(node.input(0));
  const Shape& weights = builder.shape(node.input(1));
  require(x.size() == weights.size() && x.size() >= 3,
          "weights of shape {} do not fit an input of shape {}", to_string(weights), to_string(x));
  if (!node.has("kernel_shape")) return;
  const Shape declared = ir::to_shape(node.integers("kernel_shape"));
  require(std::ranges::equal(declared, std::span(weights).subspan(2), ir::may_equal),
          "kernel_shape is {}, but the weights have shape {}", to_string(declared),
          to_string(weights));
}

Values with_bias(Builder& builder, const Context& node, Value y) {
  const std::optional<Value> bias = node.optional_input(2);
  const Value result = channels_first(builder, y);
  return {bias ? builder.add(Op::add, {result, per_channel(builder, *bias, result)}) : result};
}

Values convolution(Builder& builder, const Context& node) {
  check_filter(builder, node);
  const ir::Attributes attributes =
      window_attributes(builder, node).with("groups", node.integer("group", 1));
  return with_bias(
      builder, node,
      builder.add(Op::convolution,
                  {channels_last(builder, node.input(0)), channels_last(builder, node.input(1))},
                  attributes));
}

Values convolution_transposed(Builder& builder, const Context& node) {
  check_filter(builder, node);
  return with_bias(builder, node, transposed_convolution(builder, node));
}

Values pool(Builder& builder, const Context& node, const std::string& kind) {
  ir::Attributes attributes = window_attributes(builder, node);
  attributes.set("kind", kind);
  attributes.set("taps", node.integers("kernel_shape"));
  attributes.set("ceil", node.integer("ceil_mode", 0));
  return {channels_first(
      builder, builder.add(Op::pool, {channels_last(builder, node.input(0))}, attributes))};
}

Values max_pool(Builder& builder, const Context& node) { return pool(builder, node, "maximum"); }

Values average_pool(Builder& builder, const Context& node) {
  return pool(builder, node, node.flag("count_include_pad") ? "padded_mean" : "mean");
}

}  // namespace

Operators convolution_operators() {
  return {{"AveragePool", average_pool},
          {"Conv", convolution},
          {"ConvTranspose", convolution_transposed},
          {"MaxPool", max_pool}};
}

}  // namespace tenon::onnx

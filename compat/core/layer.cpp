#include "core/layer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/error.h"

namespace tenon::compat {
namespace {

/// Added layers mean the same in a network of any opset.
constexpr std::int64_t layer_opset = 19;

struct Family {
  std::string_view type;
  /// Each between spaces.
  std::string_view operators;
};

constexpr auto families = std::to_array<Family>({
    {"ACTIVATION",
     " Celu Clip Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus Softsign"
     " Swish Tanh ThresholdedRelu "},
    {"CAST", " Cast CastLike "},
    {"CONCATENATION", " Concat "},
    {"CONSTANT", " Constant "},
    {"CONVOLUTION", " Conv "},
    {"DECONVOLUTION", " ConvTranspose "},
    {"DEQUANTIZE", " DequantizeLinear "},
    {"EINSUM", " Einsum "},
    {"FILL", " ConstantOfShape EyeLike Range "},
    {"GATHER", " Gather GatherElements GatherND "},
    {"GRID_SAMPLE", " GridSample "},
    {"IDENTITY", " Dropout Identity "},
    {"LRN", " LRN "},
    {"MATRIX_MULTIPLY", " Attention Gemm MatMul "},
    {"NMS", " NonMaxSuppression "},
    {"NON_ZERO", " NonZero "},
    {"NORMALIZATION",
     " GroupNormalization InstanceNormalization LayerNormalization RMSNormalization "},
    {"PARAMETRIC_RELU", " PRelu "},
    {"POOLING", " AveragePool LpPool MaxPool "},
    {"QUANTIZE", " QuantizeLinear "},
    {"REDUCE",
     " GlobalAveragePool GlobalMaxPool ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax"
     " ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare "},
    {"RESIZE", " Resize Upsample "},
    {"SCALE", " BatchNormalization "},
    {"SCATTER", " Scatter ScatterElements ScatterND "},
    {"SELECT", " Where "},
    {"SHAPE", " Shape Size "},
    {"SHUFFLE", " DepthToSpace Flatten Reshape SpaceToDepth Squeeze Transpose Unsqueeze "},
    {"SLICE", " Expand Pad Slice Split Tile "},
    {"SOFTMAX", " LogSoftmax Softmax "},
    {"TOPK", " ArgMax ArgMin TopK "},
    {"UNARY",
     " Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Neg Not"
     " Reciprocal Round Sign Sin Sinh Sqrt Tan "},
});

template <std::size_t count>
std::string choose(const std::array<std::string_view, count>& names, int number,
                   std::string_view what) {
  require(number >= 0 && number < std::ssize(names), "{} is not a valid {}", number, what);
  return std::string(names[number]);
}

template <class T>
Tensor list_tensor(DType dtype, const std::vector<T>& values) {
  Tensor tensor(dtype, {std::ssize(values)});
  std::copy(values.begin(), values.end(), tensor.data<T>());
  return tensor;
}

void configure_softmax(Node& node, const SoftmaxSettings& settings, std::size_t hidden_axes) {
  require(std::has_single_bit(settings.axes), "its axes must be a mask with one bit, not {}",
          settings.axes);
  node.op_type = "Softmax";
  node.attributes["axis"] =
      static_cast<std::int64_t>(std::countr_zero(settings.axes) + hidden_axes);
}

void configure_resize(Network& network, Node& node, const ResizeSettings& settings,
                      std::size_t hidden_axes) {
  const bool has_shape_input = node.inputs.size() > 1;
  const std::string target = node.outputs[0] + " (target)";
  const std::size_t rank = network.tensor(node.inputs[0]).shape.size();
  if (has_shape_input) {
    const auto to = static_cast<std::int64_t>(DType::int64);
    network.add_node({"Cast", {node.inputs[1]}, {target}, {{"to", to}}, node.name, layer_opset});
  } else if (!settings.shape.empty()) {
    network.set_constant(target, list_tensor(DType::int64, settings.shape));
  } else {
    const std::vector<float> ones(rank - hidden_axes, 1);
    network.set_constant(
        target, list_tensor(DType::float32, settings.scales.empty() ? ones : settings.scales));
  }
  node.op_type = "Resize";
  node.inputs = {node.inputs[0], "", target};
  if (has_shape_input || !settings.shape.empty()) node.inputs.insert(node.inputs.begin() + 1, "");
  Dims axes;
  for (std::size_t axis = hidden_axes; axis < rank; ++axis)
    axes.push_back(static_cast<std::int64_t>(axis));
  node.attributes = {
      {"axes", axes},
      {"mode", choose<3>({"nearest", "linear", "cubic"}, settings.interpolation, "resize mode")},
      {"coordinate_transformation_mode",
       choose<3>({"align_corners", "asymmetric", "half_pixel"}, settings.coordinates,
                 "coordinate transformation")},
      {"nearest_mode", choose<4>({"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"},
                                 settings.rounding, "rounding mode")},
      {"cubic_coeff_a", settings.cubic_coefficient},
      {"exclude_outside", std::int64_t{settings.exclude_outside ? 1 : 0}}};
}

}  // namespace

std::string_view layer_type_of(const std::string& op_type) {
  const std::string word = " " + op_type + " ";
  for (const Family& family : families) {
    if (family.operators.find(word) != std::string_view::npos) return family.type;
  }
  return "ELEMENTWISE";
}

void emit_layer(Network& network, const Layer& layer, const std::vector<std::string>& inputs,
                const std::string& output, std::size_t hidden_axes) {
  Node node{"", inputs, {output}, {}, layer.name, layer_opset};
  try {
    if (const auto* softmax = std::get_if<SoftmaxSettings>(&layer.settings))
      configure_softmax(node, *softmax, hidden_axes);
    if (const auto* resize = std::get_if<ResizeSettings>(&layer.settings))
      configure_resize(network, node, *resize, hidden_axes);
  } catch (const Error& error) {
    fail("layer '{}': {}", layer.name, error.what());
  }
  network.add_node(node);
}

}  // namespace tenon::compat

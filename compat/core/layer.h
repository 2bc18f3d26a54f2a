// TensorRT's view of a network's nodes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tenon/network.h"

namespace tenon::compat {

/// A tensor's place in its Definition. It outlasts a change of name.
using TensorId = std::size_t;

struct SoftmaxSettings {
  /// A mask with one bit.
  std::uint32_t axes = 1;
};

/// The enumerations are numbered as TensorRT's are.
struct ResizeSettings {
  /// One of these two, unless a second input gives the shape.
  Dims shape = {};
  std::vector<float> scales = {};
  int interpolation = 0;
  int coordinates = 1;
  int rounding = 2;
  float cubic_coefficient = -0.75F;
  bool exclude_outside = false;
};

/// A parsed layer has none.
using LayerSettings = std::variant<std::monostate, SoftmaxSettings, ResizeSettings>;

struct Layer {
  std::string name;
  /// The name of its LayerType.
  std::string_view type;
  std::vector<std::optional<TensorId>> inputs;
  std::vector<TensorId> outputs;
  LayerSettings settings = {};
  /// The program's wish for its arithmetic.
  std::optional<DType> precision = {};
};

/// The LayerType that is nearest to an ONNX operator.
std::string_view layer_type_of(const std::string& op_type);

/// Adds the nodes that compute a layer with settings. Its first `hidden_axes` axes are a batch that
/// the settings leave out.
void emit_layer(Network& network, const Layer& layer, const std::vector<std::string>& inputs,
                const std::string& output, std::size_t hidden_axes);

}  // namespace tenon::compat

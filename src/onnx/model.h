// An ONNX graph as the file or the user gave it, before any operator is interpreted.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tenon/tensor.h"

namespace tenon::onnx {

inline constexpr std::int64_t oldest_opset = 7;
inline constexpr std::int64_t newest_opset = 28;

/// std::monostate stands for the kinds that no supported operator takes, such as graphs.
using Attribute = std::variant<std::monostate, std::int64_t, float, std::string, Dims,
                               std::vector<float>, Tensor>;

struct Node {
  std::string op_type;
  std::string domain;
  std::string name;
  /// An empty name is an optional operand that was left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  /// 0 for the model's.
  std::int64_t opset = 0;
};

struct Input {
  std::string name;
  DType dtype = DType::float32;
  /// -1 where the size is dynamic. Missing if even the rank is not declared.
  std::optional<Dims> shape;
  /// A label for each axis. Dynamic axes with one label have one size.
  std::vector<std::string> labels;
};

struct Model {
  std::string name;
  std::int64_t opset = newest_opset;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Tensor, std::less<>> weights;
  std::vector<Node> nodes;
};

}  // namespace tenon::onnx

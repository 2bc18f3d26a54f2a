#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/error.h"
#include "ir/builder.h"
#include "onnx/model.h"

namespace tenon::onnx {

using ir::Builder;
using ir::Op;
using ir::Shape;
using ir::Size;
using ir::Value;
using ir::Values;

/// One ONNX node, with its inputs already lowered.
class Context {
 public:
  Context(const Node& node, std::int64_t opset, const Builder& builder,
          std::vector<std::optional<Value>> inputs)
      : node_(node), opset_(opset), builder_(builder), inputs_(std::move(inputs)) {}

  std::int64_t opset() const { return opset_; }
  std::size_t output_count() const { return node_.outputs.size(); }

  Value input(std::size_t index) const;
  std::optional<Value> optional_input(std::size_t index) const;
  /// One or more.
  Values all_inputs() const;

  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  /// An attribute, which is required unless `otherwise` is given.
  template <class T>
  T get(std::string_view name, std::optional<T> otherwise = {}) const {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end() && otherwise) return *std::move(otherwise);
    require(found != node_.attributes.end(), "the attribute '{}' is missing", name);
    require(std::holds_alternative<T>(found->second), "the attribute '{}' is of the wrong kind",
            name);
    return std::get<T>(found->second);
  }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const {
    return get(name, otherwise);
  }
  bool flag(std::string_view name, bool otherwise = false) const {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  double real(std::string_view name, float otherwise) const { return get<float>(name, otherwise); }
  std::string text(std::string_view name, const std::string& otherwise) const {
    return get<std::string>(name, otherwise);
  }
  Dims integers(std::string_view name, std::optional<Dims> otherwise = {}) const {
    return get(name, std::move(otherwise));
  }

  /// The attribute "axis", counted from the front of `x`.
  std::int64_t axis(Value x, std::optional<std::int64_t> otherwise = {}) const;
  /// The attribute "axes" or, in later opsets, constant input `index`; counted from the front.
  std::optional<Dims> axes(std::size_t index, std::int64_t rank) const;
  std::optional<Dims> signed_axes(std::size_t index) const;

 private:
  const Node& node_;
  std::int64_t opset_;
  const Builder& builder_;
  std::vector<std::optional<Value>> inputs_;
};

std::int64_t from_front(std::int64_t axis, std::int64_t rank);

/// Emits the primitives for one node and returns its outputs; trailing optional ones may be left
/// out.
using Lowering = std::function<Values(Builder&, const Context&)>;
using Operators = std::map<std::string, Lowering, std::less<>>;

}  // namespace tenon::onnx

#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/scope.h"

namespace tenon {

/// Finds the types in a model that is still growing. It lowers each node once, and reads no large
/// weight. The model may gain inputs, weights and nodes, but must not change in any other way.
class TypeFinder {
 public:
  explicit TypeFinder(const onnx::Model& model) : model_(model) {}

  bool is_defined(const std::string& name);
  /// Nothing if the model has a fault, or if the type takes more than this class looks at.
  std::optional<TensorInfo> find(const std::string& name);

 private:
  enum class Stage { untouched, open, lowered };

  void index_additions();
  void lower_producers(const std::string& name);
  void provide(const std::string& name);

  const onnx::Model& model_;
  std::unordered_map<std::string, std::size_t> inputs_;
  std::unordered_map<std::string, std::size_t> producers_;
  std::size_t indexed_inputs_ = 0;
  bool has_duplicates_ = false;
  /// By node.
  std::vector<Stage> stages_;
  const ShapeHints no_hints_;
  onnx::Builder builder_;
  std::optional<onnx::Scope> scope_;
  std::map<std::string, ir::Size> symbols_;
};

}  // namespace tenon

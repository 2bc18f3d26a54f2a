#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"
#include "onnx/model.h"
#include "tenon/log.h"

namespace tenon::onnx {

struct Lowered {
  ir::Graph graph;
  /// The value of each of the model's tensors that was lowered.
  std::unordered_map<std::string, ir::Value> values;
};

/// Translates the nodes that the tensors `outputs` depend on into primitives.
Lowered lower(const Model& model, const std::vector<std::string>& outputs,
              const Progress& progress = {});

}  // namespace tenon::onnx

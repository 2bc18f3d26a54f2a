#pragma once

#include <functional>

#include "ir/graph.h"
#include "onnx/model.h"

namespace tenon::onnx {

/// Unnamed nodes go by their first output. Names are made printable once, here.
ir::Origins origin_of(const Node& node);

/// The nodes that `outputs` depend on, each after its producers. Files are not always in that
/// order. `is_outside` tells the tensors that the graphs around this one provide.
std::vector<const Node*> schedule(const Model& graph, const std::vector<std::string>& outputs,
                                  const std::function<bool(const std::string&)>& is_outside);

}  // namespace tenon::onnx

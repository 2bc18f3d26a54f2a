#pragma once

#include "engine/engine_file.h"
#include "onnx/model.h"

namespace tenon {

/// An input that declares no rank takes that of its hint.
onnx::Model with_hinted_ranks(onnx::Model model, const ShapeHints& hints);

/// Throws unless each is the name of a node, in the model's graph or within it.
void check_node_names(const onnx::Model& model, const std::vector<std::string>& names);

/// Lowers a model and runs the passes on it. Names in `keep_float32` that it lacks have no effect.
engine::Contents optimize_model(onnx::Model model, const BuildOptions& options);

}  // namespace tenon

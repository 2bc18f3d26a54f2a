// Nodes whose operator ONNX does not define, and which ask for a plugin.
#pragma once

#include "onnx/context.h"
#include "tenon/options.h"

namespace tenon::onnx {

/// Whether the node is none of the operators that ONNX and its runtime define. A registered plugin
/// may take the place of a built-in one, but not of those.
bool asks_for_plugin(const Node& node);

/// Nothing if there is a plugin for the node, and otherwise what an error can add to its type.
std::optional<std::string> missing_plugin(const Node& node);

/// `hints` are for the inputs of the builder's graph.
Values lower_plugin(Builder& builder, const Node& node, const Context& context,
                    const ShapeHints& hints);

}  // namespace tenon::onnx

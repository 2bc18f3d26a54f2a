#pragma once

#include "onnx/model.h"

namespace tenon::onnx {

/// The most nodes that a model may have, in its file or with its functions written out.
inline constexpr std::int64_t most_nodes = 2'000'000;
/// The most function calls and subgraphs that may lie within each other.
inline constexpr int most_nested_scopes = 128;

/// The nodes that the model has once each call is replaced by its function. It takes time only for
/// the nodes in the file. Throws past the limits above, and if a function calls itself.
std::int64_t count_expanded_nodes(const Model& model);

}  // namespace tenon::onnx

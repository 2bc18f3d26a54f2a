#pragma once

#include "ir/graph.h"

namespace tenon::passes {

/// Keeps weights of 4 and 8 bits packed, where only they are quantized.
ir::Graph pack_weights(const ir::Graph& graph);

}  // namespace tenon::passes

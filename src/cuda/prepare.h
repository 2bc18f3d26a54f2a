#pragma once

#include "ir/graph.h"

namespace tenon::cuda {

/// The GPU's own passes. They give tensor cores the whole vectors of channels that they need, and
/// keep kernels within the limit on arguments.
ir::Graph prepare(const ir::Graph& graph);

}  // namespace tenon::cuda

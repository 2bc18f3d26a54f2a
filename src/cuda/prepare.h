#pragma once

#include "cuda/device_context.h"
#include "ir/graph.h"
#include "tenon/options.h"

namespace tenon::cuda {

/// The GPU's own passes. They give tensor cores the whole vectors of channels that they need, take
/// 8-bit products that they cannot run to float16, and keep kernels within the limit on arguments.
ir::Graph prepare(const ir::Graph& graph, const DeviceContext& context, Precision precision);

}  // namespace tenon::cuda

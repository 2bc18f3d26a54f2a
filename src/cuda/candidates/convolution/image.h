#pragma once

#include "cuda/driver/architecture.h"
#include "ir/graph.h"
#include "tenon/options.h"

namespace tenon::cuda {

/// Whether the node is a convolution with constant weights, of an input with less than a vector of
/// channels, whose filter is small enough for shared memory.
bool is_image_convolution(const ir::Graph& graph, const ir::Node& node);

/// Whether the `image` family takes it on this GPU, and so needs no padded copy of the input.
bool reads_image_in_place(const ir::Graph& graph, const ir::Node& node,
                          const Architecture& architecture, Precision precision);

}  // namespace tenon::cuda

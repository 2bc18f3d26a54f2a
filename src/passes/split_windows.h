#pragma once

#include "ir/graph.h"

namespace tenon::passes {

/// For a back end whose pools visit each window by itself. A wide pool becomes a reduction if its
/// windows tile the input, and otherwise one pool along each axis.
ir::Graph split_pools(ir::Graph graph);

/// Blending along the last axis reads single elements, and along the others whole vectors. So a
/// large resize does the last axis by itself, where the tensor has the fewest lines. So does a
/// cubic one with the last of its axes, which halves its taps.
ir::Graph split_resizes(ir::Graph graph);

/// Lets a pool between transpositions from and to channels-first take each channel as an
/// image, so that nothing is transposed.
ir::Graph pool_planes(ir::Graph graph);

}  // namespace tenon::passes

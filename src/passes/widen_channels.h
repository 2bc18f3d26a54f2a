#pragma once

#include "passes/rewriter.h"

namespace tenon::passes {

/// Comes before fill_vectors(), whose padding of a tensor is a pass over memory. Where a product
/// makes that tensor, it now makes whole vectors itself, and all between the two keeps them.
///
/// The further channels repeat the first ones, and share their weights in the next product. Zeros
/// would not stay zeros through a bias, an activation or a NaN. Nothing if all vectors are whole.
std::optional<Graph> widen_channels(const Graph& graph);

}  // namespace tenon::passes

#pragma once

#include "passes/rewriter.h"

namespace tenon::passes {

/// For a back end that reads the depth 16 bytes at a time: the convolution, or the product with
/// large constant weights, again with whole vectors, if it lacks them. Both operands get zeros.
std::optional<Value> fill_vectors(Rewriter& rewriter, const Node& node);

/// The depth that it gives a convolution or product, if it changes that.
std::optional<std::int64_t> filled_depth(const Graph& graph, const Node& node);

}  // namespace tenon::passes

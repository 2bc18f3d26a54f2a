#pragma once

#include "passes/rewriter.h"

namespace tenon::passes {

/// For a convolution with 3 taps of an image whose pixels were each repeated twice: one with 2 taps
/// of the image itself, which computes the phases as channels. In 2-D, that is 4/9 of the work.
std::optional<Value> convolve_before_resize(Rewriter& rewriter, const Node& convolution);

/// Whether the node is a convolution that is needed only for results that are infinite. A back end
/// must compute it one element at a time, and only where the `select` after it takes it.
bool is_seldom_needed(const Graph& graph, const Node& node);

}  // namespace tenon::passes

#pragma once

#include "passes/rewriter.h"

namespace tenon::passes {

/// Gives an attention the spans of its masks, if kernels are likely to gain by them. Layers that
/// share a mask share its spans.
std::optional<Value> with_mask_spans(Rewriter& rewriter, const Node& attention);

}  // namespace tenon::passes

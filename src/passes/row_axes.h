#pragma once

#include "passes/rewriter.h"

namespace tenon::passes {

/// The largest "group" that flatten_rows() leaves.
inline constexpr std::int64_t largest_group = 256;

/// A softmax or normalization in one of the two forms that back ends take: over the last axis, with
/// no "axes"; or over the middle one of three axes, and perhaps in groups along the last.
Value flatten_rows(Rewriter& rewriter, const Node& node);

}  // namespace tenon::passes

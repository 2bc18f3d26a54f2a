// Primitives in which each result depends on the order of a whole row, which is the last axis.
//
// scan(x): running sums or, with "product", running products; along "axis" if that is given.
// sort(x, [bound]): the positions that put each row in rising or "descending" order. Equal elements
//   keep their order, and NaN is the largest number. A bound promises that the elements are
//   integers from 0 to below it; if one is not, the positions come in any order.
// top_k(x, k): the first k positions of that sort.
// compact(mask, capacity): the positions at which a list of bools holds, cut or filled up with
//   zeros to `capacity`.
// suppress(boxes, eligible, threshold, limit, [picks]): whether each box of [rows, boxes, 4] is
//   kept. Going along a row, an eligible box is kept until there are `limit`, unless its
//   intersection over union with a kept one is above `threshold`. A box is its two lower and then
//   its two upper bounds. With picks, which have the shape of `eligible`, the first axis of the
//   boxes counts sets. Each serves an equal run of rows, whose boxes are picked from it.
#pragma once

#include <algorithm>

#include "ir/primitive.h"

namespace tenon::ir {

std::int64_t scan_axis(const Call& call);

/// Whether the intersection over union of two boxes is above the threshold.
inline bool boxes_overlap(const float* a, const float* b, float threshold) {
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (!(height > 0 && width > 0)) return false;
  const float both = height * width;
  const float either = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both;
  return both / either > threshold;
}

}  // namespace tenon::ir

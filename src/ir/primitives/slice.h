// slice(x, starts, ends, steps): along "axes", with ONNX's clamping.
// pad(x, amounts, fill): amounts holds every axis's leading amount, then every trailing one;
//   negative amounts crop first. "mode" is constant, reflect, edge or wrap.
#pragma once

#include "ir/primitive.h"

namespace tenon::ir {

/// Element i of the result is element start + i * step of x. What is missing is known only at run
/// time.
struct SliceAxis {
  std::optional<Size> start;
  std::optional<Size> step;
  std::optional<Size> length;
};

/// One entry for each axis of x.
std::vector<SliceAxis> slice_axes(const Call& call);

enum class PadMode { constant, reflect, edge, wrap };

PadMode pad_mode(const Attributes& attributes);

/// The element of an axis that a position inside or outside it holds, or -1 for the fill.
std::int64_t pad_source(PadMode mode, std::int64_t position, std::int64_t length);

}  // namespace tenon::ir

// resize(x, target, [frame]): resamples "axes". The target holds sizes if it is of an integer type,
// and scales otherwise. "mode", "coordinates", "rounding", "cubic_a", "exclude_outside" and
// "antialias" are ONNX's mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a,
// exclude_outside and antialias. The frame has a row for each axis: where the crop of
// tf_crop_and_resize starts and ends, and the scale, or 0 for the target's. What lies outside x is
// 0. The rounding "ceil_if_shrinking" is that of opset 10.
//
// With "snaps", coordinates are ONNX Runtime's: one within 1e-6 of a tie is a tie, and a scale that
// changes no size is 1. Older engines lack it, and may have "unrounded_length", by which
// align_corners takes the result's length to be x's times the scale.
#pragma once

#include "ir/primitive.h"

namespace tenon::ir {

enum class ResizeMode { nearest, linear, cubic };

ResizeMode resize_mode(const Attributes& attributes);

/// The weighted inputs of every output position along one axis. Back ends use these tables too,
/// so that all devices round the same coordinates the same way.
struct ResizeTaps {
  /// Taps for each position.
  std::int64_t width;
  Dims sources;
  std::vector<double> weights;
};

/// Missing if it depends on the scale.
std::optional<std::int64_t> resize_width(const Attributes& attributes);

/// For entry `which` of "axes", in a call on numbers.
ResizeTaps resize_taps(const Call& call, std::size_t which);

}  // namespace tenon::ir

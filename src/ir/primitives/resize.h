// resize(x, target): resamples "axes". The target holds sizes if it is of an integer type, and
// scales otherwise. "mode", "coordinates", "rounding", "cubic_a" and "exclude_outside" are ONNX's
// mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a and exclude_outside.
#pragma once

#include "ir/primitive.h"

namespace tenon::ir {

enum class ResizeMode { nearest, linear, cubic };

ResizeMode resize_mode(const Attributes& attributes);

/// The weighted inputs of every output position along one axis. Back ends use these tables too,
/// so that all devices round the same coordinates the same way.
struct ResizeTaps {
  /// Taps for each position: 1, 2 or 4.
  std::int64_t width;
  Dims sources;
  std::vector<double> weights;
};

std::int64_t resize_width(const Attributes& attributes);

/// For entry `which` of "axes", in a call on numbers.
ResizeTaps resize_taps(const Call& call, std::size_t which);

}  // namespace tenon::ir

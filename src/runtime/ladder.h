#pragma once

#include <vector>

#include "tenon/options.h"

namespace tenon::runtime {

/// The inputs' shapes at one point of their ranges.
struct Rung {
  std::vector<Dims> shapes;
  /// The most that an input has grown from its `opt` shape.
  double growth = 1;
};

/// Points at which to tune, besides `opt`, so that every shape in the ranges is near one: the two
/// ends first, and between them a point for each doubling, or evenly fewer if that exceeds `most`.
std::vector<Rung> ladder(const std::vector<ShapeRange>& ranges, int most);

}  // namespace tenon::runtime

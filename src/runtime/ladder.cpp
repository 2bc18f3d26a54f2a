#include "runtime/ladder.h"

#include <algorithm>
#include <cmath>

namespace tenon::runtime {
namespace {

using End = Dims ShapeRange::*;

/// An empty axis counts as one of size 1.
double doublings(std::int64_t from, std::int64_t to) {
  return std::log2(std::max(static_cast<double>(to), 1.0) /
                   std::max(static_cast<double>(from), 1.0));
}

double doublings(const Dims& from, const Dims& to) {
  double sum = 0;
  for (std::size_t axis = 0; axis < from.size(); ++axis) sum += doublings(from[axis], to[axis]);
  return sum;
}

double distance_to(End end, const std::vector<ShapeRange>& ranges) {
  double most = 0;
  for (const ShapeRange& range : ranges)
    most = std::max(most, std::fabs(doublings(range.opt, range.*end)));
  return most;
}

/// Axes move by powers of two, so they stay the multiples that strides and tensor cores want.
std::int64_t part_of_the_way(std::int64_t from, std::int64_t to, double part) {
  if (from == to) return to;
  if (part == 1) return std::max<std::int64_t>(to, 1);
  const double size =
      std::max(static_cast<double>(from), 1.0) * std::exp2(std::round(part * doublings(from, to)));
  if (size >= static_cast<double>(std::max(from, to))) return std::max(from, to);
  return std::max({static_cast<std::int64_t>(size), std::min(from, to), std::int64_t{1}});
}

Rung rung_at(const std::vector<ShapeRange>& ranges, End end, double part) {
  Rung rung;
  for (const ShapeRange& range : ranges) {
    Dims& shape = rung.shapes.emplace_back(range.opt);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = part_of_the_way(shape[axis], (range.*end)[axis], part);
    rung.growth = std::max(rung.growth, std::exp2(doublings(range.opt, shape)));
  }
  return rung;
}

}  // namespace

std::vector<Rung> ladder(const std::vector<ShapeRange>& ranges, int most) {
  const double length =
      distance_to(&ShapeRange::max, ranges) + distance_to(&ShapeRange::min, ranges);
  const double spacing = std::max(1.0, length / std::max(most, 1));
  std::vector<Rung> rungs;
  std::vector<Rung> between;
  for (const End end : {&ShapeRange::max, &ShapeRange::min}) {
    const double distance = distance_to(end, ranges);
    if (distance > 0) rungs.push_back(rung_at(ranges, end, 1));
    const int count = static_cast<int>(std::lround(distance / spacing));
    for (int i = 1; i < count; ++i)
      between.push_back(rung_at(ranges, end, static_cast<double>(i) / count));
  }
  rungs.insert(rungs.end(), between.begin(), between.end());
  return rungs;
}

}  // namespace tenon::runtime

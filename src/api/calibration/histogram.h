#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tenon {

/// The magnitudes of a tensor's elements, over any number of runs.
class Histogram {
 public:
  /// False, and nothing is added, if an element is not finite.
  bool add(std::span<const float> elements);

  float largest() const { return largest_; }
  /// The magnitude that `percent` of the elements do not exceed.
  float percentile(double percent) const;
  /// The range with which 128 levels lose the least information, by Kullback-Leibler divergence.
  float least_divergent() const;
  /// The share of the elements' power that is lost with this range and that many levels.
  double noise(float range, int levels) const;

 private:
  /// Widens the bins, by joining neighbours, until they reach the largest magnitude.
  void cover_largest();
  /// How many bins there are up to the last that is not empty.
  std::size_t used() const;
  double divergence(std::size_t kept) const;

  /// The bins double their width as needed, so at least half of them are in use.
  std::vector<double> counts_ = std::vector<double>(4096);
  double width_ = 0;
  float largest_ = 0;
};

}  // namespace tenon

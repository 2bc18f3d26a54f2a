#include "api/calibration/histogram.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace tenon {
namespace {

constexpr std::size_t int8_levels = 128;

}  // namespace

bool Histogram::add(std::span<const float> elements) {
  float largest = largest_;
  for (const float element : elements) {
    if (!std::isfinite(element)) return false;
    largest = std::max(largest, std::fabs(element));
  }
  largest_ = largest;
  cover_largest();
  const double bins_per_unit = width_ > 0 ? 1 / width_ : 0;
  for (const float element : elements)
    ++counts_[static_cast<std::size_t>(std::fabs(element) * bins_per_unit)];
  return true;
}

void Histogram::cover_largest() {
  const auto last = static_cast<double>(counts_.size() - 1);
  if (width_ == 0) width_ = largest_ / last;
  for (; largest_ > width_ * (last + 0.5); width_ *= 2) {
    for (std::size_t bin = 1; bin < counts_.size(); ++bin)
      counts_[bin / 2] += std::exchange(counts_[bin], 0);
  }
}

std::size_t Histogram::used() const {
  std::size_t end = counts_.size();
  while (end > 0 && counts_[end - 1] == 0) --end;
  return end;
}

float Histogram::percentile(double percent) const {
  double missing = std::accumulate(counts_.begin(), counts_.end(), 0.0) * percent / 100;
  std::size_t end = 0;
  while (end < counts_.size() && missing > 0) missing -= counts_[end++];
  return std::min(largest_, static_cast<float>(static_cast<double>(end) * width_));
}

/// Between the first `kept` bins, with all beyond added to the last, and those bins merged into
/// levels and spread out again. The first bin is left out: every range keeps a ReLU's zeros exact.
double Histogram::divergence(std::size_t kept) const {
  const auto sum = [&](std::size_t first, std::size_t end) {
    return std::accumulate(counts_.data() + first, counts_.data() + end, 0.0);
  };
  const double inside = sum(1, kept);
  const double clipped = sum(kept, counts_.size());
  const auto real = [&](std::size_t bin) { return counts_[bin] + (bin + 1 == kept ? clipped : 0); };
  double total = 0;
  for (std::size_t level = 0; level < int8_levels; ++level) {
    const std::size_t first = std::max<std::size_t>(kept * level / int8_levels, 1);
    const std::size_t end = kept * (level + 1) / int8_levels;
    double occupied = 0;
    for (std::size_t bin = first; bin < end; ++bin) occupied += real(bin) > 0 ? 1 : 0;
    if (occupied == 0) continue;
    const double spread = sum(first, end) / occupied / inside;
    if (!(spread > 0)) return std::numeric_limits<double>::infinity();
    for (std::size_t bin = first; bin < end; ++bin) {
      const double share = real(bin) / (inside + clipped);
      if (share > 0) total += share * std::log(share / spread);
    }
  }
  return total;
}

float Histogram::least_divergent() const {
  constexpr std::size_t step = 8;
  // With a bin to each level nothing seems lost by merging, however much is clipped.
  constexpr std::size_t fewest = 2 * int8_levels;
  std::size_t best = used();
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t kept = used(); kept >= fewest; kept -= step) {
    if (const double found = divergence(kept); found < least) {
      least = found;
      best = kept;
    }
  }
  return std::min(largest_, static_cast<float>(static_cast<double>(best) * width_));
}

double Histogram::noise(float range, int levels) const {
  const double step = static_cast<double>(range) / levels;
  double power = 0;
  double lost = 0;
  for (std::size_t bin = 1; bin < counts_.size(); ++bin) {
    const double magnitude = (static_cast<double>(bin) + 0.5) * width_;
    const double rounded = std::min<double>(std::round(magnitude / step) * step, range);
    power += counts_[bin] * magnitude * magnitude;
    lost += counts_[bin] * (magnitude - rounded) * (magnitude - rounded);
  }
  return power > 0 ? lost / power : 0;
}

}  // namespace tenon

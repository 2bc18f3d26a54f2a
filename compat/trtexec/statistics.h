#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace tenon::compat::trtexec {

/// Of one or more times.
class Statistics {
 public:
  explicit Statistics(std::vector<double> values) : values_(std::move(values)) {
    std::sort(values_.begin(), values_.end());
  }

  double min() const { return values_.front(); }
  double max() const { return values_.back(); }
  double sum() const { return std::accumulate(values_.begin(), values_.end(), 0.0); }
  double mean() const { return sum() / static_cast<double>(values_.size()); }
  double median() const {
    return (values_[(values_.size() - 1) / 2] + values_[values_.size() / 2]) / 2;
  }
  double percentile(double percent) const {
    const auto rank = static_cast<std::size_t>(percent / 100 * static_cast<double>(values_.size()));
    return values_[std::min(rank, values_.size() - 1)];
  }

 private:
  std::vector<double> values_;
};

}  // namespace tenon::compat::trtexec

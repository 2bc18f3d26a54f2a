#include "runtime/state/forecast.h"

#include <utility>

namespace tenon::runtime {

std::vector<Tensor> Forecast::after(std::span<const Tensor> inputs) {
  bool is_steady = true, grows = false;
  std::size_t at = 0;
  for (const Tensor& input : inputs) {
    for (const std::int64_t size : input.shape()) {
      // Apart, since memory may run out between the two.
      if (at == sizes_.size()) sizes_.push_back(size);
      if (at == growth_.size()) growth_.push_back(0);
      const std::int64_t growth = size - std::exchange(sizes_[at], size);
      is_steady &= std::exchange(growth_[at++], growth) == growth && growth >= 0;
      grows |= growth > 0;
    }
  }
  if (!is_steady || !grows) return {};
  std::vector<Tensor> next;
  at = 0;
  for (const Tensor& input : inputs) {
    Dims shape = input.shape();
    for (std::int64_t& size : shape) size += growth_[at++];
    next.emplace_back(input.dtype(), std::move(shape), nullptr);
  }
  return next;
}

}  // namespace tenon::runtime

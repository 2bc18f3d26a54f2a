#include "api/check/search.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace tenon::checking {

Items items_between(std::size_t first, std::size_t end) {
  Items items(end - first);
  std::iota(items.begin(), items.end(), first);
  return items;
}

std::size_t least_sufficient(std::size_t most, const std::function<bool(std::size_t)>& suffices) {
  std::size_t too_few = 0;
  while (too_few + 1 < most) {
    const std::size_t middle = std::midpoint(too_few, most);
    (suffices(middle) ? most : too_few) = middle;
  }
  return most;
}

Items small_sufficient_subset(const Items& items, const std::function<bool(const Items&)>& suffices,
                              int most_questions) {
  // Tries to do without a run of items, and otherwise without each half of it. What is kept has
  // always been seen to suffice, even where more items are not always better.
  Items kept = items;
  std::vector<Items> runs{items};
  for (std::size_t next = 0; next < runs.size() && most_questions > 0; ++next) {
    const Items run = runs[next];
    Items rest;
    std::set_difference(kept.begin(), kept.end(), run.begin(), run.end(), std::back_inserter(rest));
    if (!rest.empty()) --most_questions;
    if (!rest.empty() && suffices(rest)) {
      kept = std::move(rest);
    } else if (run.size() > 1) {
      const auto middle = run.begin() + std::ssize(run) / 2;
      runs.emplace_back(run.begin(), middle);
      runs.emplace_back(middle, run.end());
    }
  }
  return kept;
}

}  // namespace tenon::checking

// Searches that know nothing of models. Each question that they ask costs a build and a run.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace tenon::checking {

using Items = std::vector<std::size_t>;

/// `first`, `first` + 1, ..., `end` - 1
Items items_between(std::size_t first, std::size_t end);

/// A count up to `most` that suffices while the one before it does not, given that `most` does and
/// that 0 does not.
std::size_t least_sufficient(std::size_t most, const std::function<bool(std::size_t)>& suffices);

/// A small subset that suffices, given that all the items do. Both are in rising order. To find k
/// among n takes about 2 k log(n / k) questions; after `most_questions` it gives the best so far.
Items small_sufficient_subset(const Items& items, const std::function<bool(const Items&)>& suffices,
                              int most_questions);

}  // namespace tenon::checking

// Some chains of steps can run as one kernel, which is faster at some sizes and slower at others.
// Such a joint is tuned as a step of its own, whose rival and referee is its parts run `apart`.
#pragma once

#include <map>
#include <vector>

#include "cuda/joining/group_graph.h"

namespace tenon::cuda {

struct Joint {
  /// All its parts as one. The anchor is that of the last or, if it has none, the earliest.
  passes::Group group;
  /// In the order in which they run. Only later parts read a part's result.
  std::vector<std::size_t> parts;
};

/// By the place of the last part. No group is in two of them.
std::map<std::size_t, Joint> find_joints(const GroupGraph& groups);

}  // namespace tenon::cuda

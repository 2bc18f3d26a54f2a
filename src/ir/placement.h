#pragma once

#include <vector>

#include "ir/graph.h"

namespace tenon::ir {

/// Which values are shape arithmetic, which the host does while it plans. Indexed by value.
struct Placement {
  /// The planner computes it.
  std::vector<bool> planned;
  /// The planner reads it. If it is neither planned nor a constant, it is an input whose elements
  /// decide shapes, or a result that must be fetched from the device.
  std::vector<bool> needed;

  bool is_planned(const Node& node) const { return planned[node.output().id]; }
};

Placement place(const Graph& graph);

}  // namespace tenon::ir

// A decoder whose caches are updated in place has the same shapes at every token, except where it
// makes its masks and positions. Those few nodes are its prelude, and get a stage of their own, so
// that one plan of the rest serves all tokens.
#pragma once

#include <vector>

#include "ir/placement.h"

namespace tenon::runtime {

/// By value. All are false for a graph without a prelude.
struct Prelude {
  /// Whether it is computed after the prelude.
  std::vector<bool> is_later;
  /// Whether it is shape arithmetic that changes, which later stages must read from memory.
  std::vector<bool> is_handed_on;
};

Prelude find_prelude(const ir::Graph& graph, const ir::Placement& placement);

}  // namespace tenon::runtime

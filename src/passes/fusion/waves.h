// Orders groups so that those which need nothing from each other are neighbours.
#pragma once

#include "passes/fusion/fusion.h"

namespace tenon::passes {

/// Reorders the groups, and gives the number of each one's wave. The groups of one wave may run at
/// the same time, provided that none of them reuses the memory of what another reads.
std::vector<std::size_t> arrange_in_waves(const ir::Graph& graph, std::vector<Group>& groups);

}  // namespace tenon::passes

// Prepares a graph for a session that keeps its state (ir/state/state_layout.h).
#pragma once

#include <optional>

#include "ir/graph.h"
#include "tenon/options.h"

namespace tenon::passes {

/// The pairs that the patterns stand for. An input that no output matches stays an input.
StatePorts match_state_ports(const ir::Graph& graph, const StatePorts& patterns);

/// Moves the state behind the other ports. Given a capacity, it also gives each cache that only
/// grows at its end that size, so that it is updated in place. Their lengths are added to `ports`,
/// and their `hints` follow. `twin` is dropped if it cannot do the same.
void keep_state(ir::Graph& graph, std::optional<ir::Graph>& twin, StatePorts& ports,
                std::int64_t capacity, ShapeHints& hints);

}  // namespace tenon::passes

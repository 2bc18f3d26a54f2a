#pragma once

#include "ir/graph.h"

namespace tenon::passes {

/// Keeps the counts of NonZero, Compress, Unique and suppression on the device. What follows one
/// works on its upper bound, as far as that is possible and cheap, and the outputs are trimmed at
/// the end. So a new count needs no new plan.
ir::Graph pad_counts(const ir::Graph& graph);

/// Whether the graph, or a body in it, has such a count.
bool has_counts(const ir::Graph& graph);

}  // namespace tenon::passes

#pragma once

#include "ir/graph.h"

namespace tenon::passes {

/// Models often skip some work if a selection is empty. Where that work would give the same empty
/// results, this puts it in place of the branch, which would have to wait for the count.
ir::Graph drop_empty_guards(const ir::Graph& graph);

}  // namespace tenon::passes

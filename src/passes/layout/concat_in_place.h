#pragma once

#include "passes/fusion/fusion.h"

namespace tenon::passes {

/// Has the steps that make the parts of a concatenation write them where they belong, for a back
/// end whose policy has `views`. All else that reads a part then reads a slice of the whole.
ir::Graph concat_in_place(ir::Graph graph, const FusionPolicy& policy);

}  // namespace tenon::passes

#pragma once

#include "passes/fusion/fusion.h"

namespace tenon::passes {

/// Where a product's result is needed both as it is and after an activation, stacks the two in one
/// tensor. Under a policy with `views`, the product's step then writes both, and readers take
/// slices.
ir::Graph store_activations(ir::Graph graph, const FusionPolicy& policy);

}  // namespace tenon::passes

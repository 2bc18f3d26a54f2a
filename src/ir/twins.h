// A network repeats its layers, so most of what is worked out for a new shape need be done once.
#pragma once

#include <string>
#include <vector>

#include "ir/placement.h"

namespace tenon::ir {

/// For each value, the first that is made in the same way from operands of the same types. Twins
/// have equal types at any sizes, and either both pass their type rule or neither does.
Values find_twins(const Graph& graph, const Placement& placement);

/// Appends a text that is equal only for equal shapes.
void append_signature(const Shape& shape, std::string& text);

}  // namespace tenon::ir

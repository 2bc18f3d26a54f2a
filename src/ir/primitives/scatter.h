// scatter(x, rows, updates): the matrix x, with row rows[i] combined with row i of updates by
// "combine", which is replace, add, multiply, maximum or minimum. A row out of range is an error.
// Updates take effect in their order. "distinct" promises that no row is named twice.
//
// A back end may add sort(rows) as a fourth operand, so that scatters to the same rows share it.
#pragma once

#include <optional>

#include "ir/primitive.h"

namespace tenon::ir {

/// The elementwise primitive that joins an update to what is there, unless it replaces that.
std::optional<Op> scatter_combiner(const Attributes& attributes);

}  // namespace tenon::ir

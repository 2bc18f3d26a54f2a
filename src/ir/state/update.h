// update(cache, fresh, starts, [size]) {axis}: the cache, with `fresh` written along the axis from
// `starts` on. That is int64, with one element or one for each position of the first axis. The
// int64 list `size` gives the result's length if that is more than the cache's; zeros fill it.
//
// The result may be written over the cache, and only the fresh elements are then touched.
// "appends" says that nothing after those has a meaning: it is cleared, unless it is left in place.
#pragma once

#include "ir/graph.h"

namespace tenon::ir {

inline constexpr std::size_t update_size_operand = 3;

/// The `update` that gives `output` from `input`, if nothing else reads the input's elements. One
/// buffer can then be both.
const Node* update_in_place(const Graph& graph, Value input, Value output);

std::vector<Primitive> update_primitives();

}  // namespace tenon::ir

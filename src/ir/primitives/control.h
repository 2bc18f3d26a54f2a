// branch(condition, operands...): the outputs of the body "then" or "else", each of which takes all
//   the operands. A side that cannot run has "then_error" or "else_error" in place of its body.
// loop(limit, condition, operands...): runs "body" on the round's number and the operands, up to
//   `limit` times while the condition holds. The body gives the next condition, new values for the
//   first "states" operands, and then rows. The results are the last states, and the rows stacked.
// draw(): a random uint64 that differs from run to run; with "seed", in the same way in each
//   session. "stream" only tells two draws apart.
// trim(counts, tensors...): of tensor i, the first counts[i] positions along axis i of "axes".
#pragma once

#include <array>

#include "ir/graph.h"

namespace tenon::ir {

inline constexpr std::array<std::string_view, 2> branch_sides{"then", "else"};

/// The most bodies that may lie within each other.
inline constexpr int max_nesting = 64;

/// The bodies among a node's attributes, with their names.
std::vector<std::pair<std::string, Body>> bodies_of(const Attributes& attributes);

}  // namespace tenon::ir

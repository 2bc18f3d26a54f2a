// Runs a node on operands whose axes are in another order.
#pragma once

#include "passes/rewriter.h"

namespace tenon::passes {

/// node(transpose(x, operands)) is transpose(other(x), result), for a node `other` of its kind.
struct Reordering {
  Dims operands;
  Dims result;
};

/// The entries of `first` at the positions in `second`.
Dims composed(const Dims& first, const Dims& second);

/// How many of the node's first operands may have their axes in any order; 0 if it needs its own.
std::size_t reorderable_operands(const Node& node);

/// Each gives nothing if the node cannot be reordered with that permutation.
std::optional<Reordering> reordering_from(const Graph& graph, const Node& node,
                                          const Dims& operands);
std::optional<Reordering> reordering_to(const Graph& graph, const Node& node, const Dims& result);

/// The axes of an operand of this rank, in the order in which the reordered node reads them.
Dims operand_order(const Reordering& reordering, std::int64_t rank);

/// Adds the reordered form of `node`, a node of another graph, and the transposition after it.
Value add_reordered(Rewriter& rewriter, const Node& node, Values inputs,
                    const Reordering& reordering);

}  // namespace tenon::passes

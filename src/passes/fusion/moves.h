// Nodes that a product's kernel carries out by where it stores each result.
#pragma once

#include "passes/fusion/fusion.h"

namespace tenon::passes {

/// Each leaves neighbours along the last axis together, so that they can be stored as vectors.
enum class Move {
  none,
  transposition,
  /// A slice, or a pad by negative amounts, of the other axes.
  crop,
  /// The even or the odd elements along the last axis.
  halving,
  insertion,
  /// Two tensors along a new first axis. It must be the last node of its group.
  stacking,
};

Move move_of(const ir::Graph& graph, const ir::Node& node);

/// For a crop or a halving: the position in its operand of the first element that it keeps.
Dims first_kept(const ir::Graph& graph, const ir::Node& node);

/// Whether the kernels of this anchor can do such moves.
bool takes_moves(const ir::Node& anchor);
bool takes_halving(const ir::Graph& graph, const ir::Node& anchor);

/// For each value: whether it would have to be copied if it were a slice of another.
std::vector<bool> find_dense_reads(const ir::Graph& graph, const std::vector<Group>& groups);

/// The nodes that depend on the anchor, in order.
std::vector<const ir::Node*> after_anchor(const Group& group);

/// What the group computes: its output, or the part that it inserts there.
ir::Value computed_by(const Group& group);
/// The tensor of which the group changes a part, if it does.
std::optional<ir::Value> changed_by(const Group& group);

}  // namespace tenon::passes

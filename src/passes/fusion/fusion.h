// Splits a graph into groups of nodes that a back end runs as one step each.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "passes/fusion/strided_view.h"

namespace tenon::passes {

struct Group {
  /// In order; the last gives the group's one result. Nothing else is written to memory.
  std::vector<const ir::Node*> nodes;
  /// The one node that needs a kernel of its own, if there is one. Nodes that feed it are its
  /// prologue. The rest are its epilogue, and read its result at the position that they write.
  const ir::Node* anchor = nullptr;
  /// The operands of a convolution, matrix product or attention, which must be in memory.
  std::vector<ViewChain> views;
  /// Every value that the group reads from memory.
  ir::Values inputs;

  ir::Value output() const { return nodes.back()->output(); }
  /// Whether the group only reshapes, and so can share its input's memory.
  bool is_alias() const;
  bool computes(ir::Value value) const;
  ir::Origins origins() const;
  /// "convolution+add+relu"
  std::string summary() const;
};

/// How far a back end's kernels can go.
struct FusionPolicy {
  /// Whether the node can be computed one element at a time inside another node's kernel.
  bool (*is_inlinable)(const ir::Graph&, const ir::Node&);
  /// Whether a node that is not inlinable can take an epilogue.
  bool (*is_anchor)(const ir::Graph&, const ir::Node&);
  /// Whether operands that are not read at the position written can be computed in place too.
  bool prologues;
  /// Whether a product can store its results wherever the nodes after it move them, and a
  /// convolution can read some of a tensor's channels.
  bool views = false;
};

/// Groups in an order in which they can run. Nodes that the host computes are in none.
std::vector<Group> fuse(const ir::Graph& graph, const FusionPolicy& policy);

}  // namespace tenon::passes

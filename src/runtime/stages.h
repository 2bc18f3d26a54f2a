#pragma once

#include <memory>
#include <vector>

#include "ir/graph.h"
#include "runtime/host_graph.h"

namespace tenon::runtime {

/// A part of a graph whose shapes all follow from its inputs, so that it can be planned whole.
struct Stage {
  ir::Graph graph;
  /// The values of the whole graph that its inputs and outputs are.
  ir::Values inputs;
  ir::Values outputs;
  /// Set in place of the graph for a node that the runtime carries out itself.
  const ir::Node* control = nullptr;
  /// For a branch or a loop: gives its condition, after a loop's limit. The stage's inputs are the
  /// node's other operands, and then this one's.
  std::shared_ptr<const HostGraph> decider = {};
};

/// Cuts a graph wherever a shape depends on elements that the device computes, and around control
/// flow. Most graphs are one stage. Every graph output is an output of exactly one stage.
std::vector<Stage> split_into_stages(const ir::Graph& graph);

/// What stages call a value that passes between them: the user's name for a port of the graph, and
/// one that none of those has for any other value.
std::string boundary_name(const ir::Graph& graph, ir::Value value);

}  // namespace tenon::runtime

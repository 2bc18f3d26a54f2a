#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"
#include "onnx/model.h"
#include "tenon/options.h"

namespace tenon::onnx {

struct Lowered {
  ir::Graph graph;
  /// The value of each of the model's tensors that was lowered.
  std::unordered_map<std::string, ir::Value> values;
  /// Of those, the ones that are packed, and the parts of such inputs and outputs.
  std::map<std::string, Form> forms;
};

/// Translates the nodes that the tensors `outputs` depend on into primitives. Only custom operators
/// look at the hints.
Lowered lower(const Model& model, const std::vector<std::string>& outputs,
              const Progress& progress = {}, const ShapeHints& hints = {});

/// The nodes, and all those in the subgraphs and functions that they use.
std::vector<const Node*> with_inner_nodes(const Model& model, std::vector<const Node*> nodes);

/// The part that holds the bytes of an input or output of strings.
inline std::string text_name(const std::string& name) { return name + "#text"; }
/// Strings are packed on the way.
void add_output(ir::Graph& graph, const std::string& name, ir::Value value);

/// The full names of the operators that can be lowered, by family.
std::map<std::string, std::vector<std::string>> operator_names();

}  // namespace tenon::onnx

#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"

namespace tenon::passes {

using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Shape;
using ir::Size;
using ir::Value;
using ir::Values;

/// The graph that a pass is building, and the means to look for patterns in it.
class Rewriter : public ir::Builder {
 public:
  /// The producer of `value`, if it is an `op`.
  const Node* peek(Value value, Op op) const;
  /// The same, for a node that the replacement will take in: new nodes inherit its origins.
  const Node* match(Value value, Op op);
  /// Whether nothing else reads the elements of `value`.
  bool has_one_use(Value value) const { return value.id >= uses_.size() || uses_[value.id] <= 1; }
  void add_uses(Value value, int count);
  std::optional<double> number(Value value) const { return type(value).scalar(); }
  /// `node` again, on other operands.
  Value repeat(const Node& node, const Values& inputs) {
    return add(node.op, inputs, node.attributes);
  }

 private:
  std::vector<int> uses_;
};

/// Looks at a node that has just been added, and may give a value that replaces its result. The
/// nodes before it have been rewritten already.
using Rule = std::function<std::optional<Value>(Rewriter&, const Node&)>;

/// Copies a graph, applying `rule` to each node once. Constants, shapes and common nodes fold as
/// they are copied, and dead ones go.
Graph rewrite(const Graph& graph, const Rule& rule);

/// Adds the translation of an old node, whose operands are now `inputs`, and returns its results.
using Translation = std::function<Values(Rewriter&, const Node& old, const Values& inputs)>;

/// The general form of rewrite(), for passes that change types. Outputs are cast back to theirs,
/// and so are the operands of primitives that have fixed types, which `translation` never sees.
Graph translate(const Graph& graph, const Translation& translation);

/// Copies a graph, with what `replace` makes of each body of its branches and loops.
Graph replace_bodies(const Graph& graph, const std::function<Graph(const Graph&)>& replace);

/// How many operands and outputs read each value's elements.
std::vector<int> count_uses(const Graph& graph);

}  // namespace tenon::passes

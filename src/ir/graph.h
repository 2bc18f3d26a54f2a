#pragma once

#include <compare>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/primitive.h"

namespace tenon::ir {

/// A tensor of one graph: an input, a constant or a node's result.
struct Value {
  std::uint32_t id = 0;

  bool operator==(const Value&) const = default;
};

using Values = std::vector<Value>;

/// A node of the user's model.
struct Origin {
  std::string name;
  std::string op_type;
};

using Origins = std::vector<std::shared_ptr<const Origin>>;

/// Adds those of `more` that `origins` lacks.
void merge(Origins& origins, const Origins& more);
/// "node 'stem' (Conv)", for errors.
std::string describe(const Origins& origins);

struct Node {
  Op op;
  Attributes attributes;
  Values inputs;
  Values outputs;
  Origins origins;

  Value output() const { return outputs.front(); }
};

struct Port {
  std::string name;
  Value value;
};

/// Where a symbol can be read: an axis of the first value that had it.
struct SymbolSource {
  Value value;
  std::int64_t axis;
};

/// Nodes in an order in which they can run. A graph only grows, and every node passes its type
/// rule on the way in; passes make a new graph. References into it stay valid as it grows.
class Graph {
 public:
  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  /// Each size must be a number or a lone symbol.
  Value add_input(std::string name, DType dtype, Shape shape);
  Value add_constant(const Tensor& tensor);
  const Node& add_node(Op op, Attributes attributes, Values inputs, Origins origins);
  /// As above, for a caller that has run infer() on the call already.
  const Node& add_node(Op op, Attributes attributes, Values inputs, Origins origins, Types results);
  void add_output(std::string name, Value value);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const std::deque<Node>& nodes() const { return nodes_; }
  std::size_t value_count() const { return types_.size(); }

  const Type& type(Value value) const { return types_[value.id]; }
  const Shape& shape(Value value) const { return type(value).shape; }
  DType dtype(Value value) const { return type(value).dtype; }
  std::int64_t rank(Value value) const { return type(value).rank(); }
  bool is_constant(Value value) const { return type(value).value.has_value(); }
  /// Null for inputs and constants.
  const Node* producer(Value value) const { return producers_[value.id]; }

  Call call(Op op, const Attributes& attributes, const Values& inputs) const;
  Call call(const Node& node) const { return call(node.op, node.attributes, node.inputs); }

  const SymbolSource& source(Size::SymbolId symbol) const;
  /// Whether every symbol in `size` has a source.
  bool can_compute(const Size& size) const;

 private:
  Value add_value(Type type, const Node* producer);

  std::deque<Type> types_;
  std::vector<const Node*> producers_;
  std::deque<Node> nodes_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::unordered_map<Size::SymbolId, SymbolSource> sources_;
};

/// Checks a whole graph, whether a pass made it or a file held it.
void verify(const Graph& graph);

/// One line for each input, node and output.
std::string to_string(const Graph& graph);

}  // namespace tenon::ir

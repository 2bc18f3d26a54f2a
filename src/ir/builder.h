#pragma once

#include <string>
#include <unordered_map>

#include "ir/graph.h"

namespace tenon::ir {

/// Grows a graph, and on the way folds constants and shape arithmetic and shares equal nodes.
/// Lowering and passes work on weights only by adding nodes here, so this is the one place where
/// a weight is made from others.
class Builder {
 public:
  Graph& graph() { return graph_; }
  const Graph& graph() const { return graph_; }
  const Type& type(Value value) const { return graph_.type(value); }
  const Shape& shape(Value value) const { return graph_.shape(value); }
  DType dtype(Value value) const { return graph_.dtype(value); }
  std::int64_t rank(Value value) const { return graph_.rank(value); }
  bool is_constant(Value value) const { return graph_.is_constant(value); }

  /// The user's nodes that the nodes added from now on come from.
  Origins origins;
  /// How many branches and loops the graph lies within.
  int depth = 0;
  /// The bytes that folding may still write. Weights add to it, so only a model that makes far more
  /// constants than it holds runs out. A body shares that of the graph around it.
  std::shared_ptr<double> folding_allowance = std::make_shared<double>(1 << 29);

  Values add_node(Op op, const Values& inputs, const Attributes& attributes);
  /// For primitives with one result.
  Value add(Op op, const Values& inputs, const Attributes& attributes = {}) {
    return add_node(op, inputs, attributes).front();
  }

  Value constant(const Tensor& tensor);
  Value scalar(double number, DType dtype);
  /// An int64 tensor of the given sizes: a list, or else of shape `dims`.
  Value sizes(const Shape& list) { return sizes(list, {std::ssize(list)}); }
  Value sizes(const Shape& list, const Dims& dims);

  // These add nothing where the operation would change nothing.
  Value cast(Value x, DType dtype);
  Value reshape(Value x, const Shape& shape);
  /// Adds leading axes of size 1.
  Value with_rank(Value x, std::int64_t rank);
  Value transpose(Value x, const Dims& permutation);
  Value move_axis(Value x, std::int64_t from, std::int64_t to);
  Value broadcast(Value x, const Shape& shape);
  Value slice(Value x, std::int64_t axis, const Size& start, const Size& end,
              std::int64_t step = 1);
  Value concat(const Values& parts, std::int64_t axis);
  /// `x` with `part` in place of the box that begins at `corner`, which lists the first axes.
  Value assign(Value x, Value part, const Shape& corner);
  /// Pads with zeros; `amounts` as for the primitive.
  Value pad(Value x, const Shape& amounts);
  Value reduce(Value x, const std::string& kind, const Dims& axes);
  /// x `op` number, with the number in x's type.
  Value with_number(Op op, Value x, double number) {
    return add(op, {x, scalar(number, dtype(x))});
  }

 protected:
  /// As constant(), for one that is no new weight.
  Value shared_constant(const Tensor& tensor);

 private:
  std::optional<Values> fold(const Call& call, const Types& results);
  Values shared_node(Op op, const Values& inputs, const Attributes& attributes, Types results);

  Graph graph_;
  std::unordered_map<std::string, Values> known_;
};

/// 0, 1, ..., rank - 1
Dims all_axes(std::int64_t rank);
Dims inverse_of(const Dims& permutation);

}  // namespace tenon::ir

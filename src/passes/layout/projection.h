// Products with constant weights, whose columns can be rearranged by rearranging the weights.
#pragma once

#include <map>

#include "passes/rewriter.h"

namespace tenon::passes {

/// The nodes that read each value's elements, once for each operand. Null stands for an output.
using Readers = std::vector<std::vector<const Node*>>;

Readers find_readers(const Graph& graph);

struct Projection {
  const Node* product;
  /// Each is null or has a constant for each column. Only a quantized product has a scale.
  const Node* scaling = nullptr;
  const Node* shifting = nullptr;

  Value result() const;
};

std::optional<Projection> projection_at(const Graph& graph, const Readers& readers,
                                        const Node& node);

/// Equal for projections that can be one product.
std::string merging_key(const Graph& graph, const Projection& projection);

/// A transposition of the columns, seen as a tensor of this shape. Empty for none.
struct ColumnOrder {
  Dims shape = {};
  Dims permutation = {};
};

/// Makes products in a new graph from the projections of an old one.
class ProjectionMerger {
 public:
  explicit ProjectionMerger(const Graph& old) : old_(old) {}

  /// One product of `x` with all their columns.
  Value add(Rewriter& rewriter, Value x, const std::vector<Projection>& projections,
            const ColumnOrder& order);

 private:
  const Graph& old_;
  /// A model may apply the same weights many times.
  std::map<std::string, Value> weights_;
};

}  // namespace tenon::passes

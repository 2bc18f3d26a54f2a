#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace tenon::runtime {

/// A few small values of a graph, which the host works out with the reference kernels, so that
/// control flow need not wait for the device. The graph must outlive it.
class HostGraph {
 public:
  /// An ancestor of the results that is neither a constant nor computed here is an input.
  HostGraph(const ir::Graph& graph, ir::Values results,
            const std::function<bool(const ir::Node&)>& is_computed);

  const ir::Values& inputs() const { return inputs_; }
  const ir::Values& results() const { return results_; }
  DType dtype(std::size_t input) const { return graph_->dtype(inputs_[input]); }
  /// Whether it needs the input's elements, and not only its shape.
  bool reads(std::size_t input) const { return reads_[input]; }

  std::vector<Tensor> evaluate(const ir::Types& inputs) const;

 private:
  const ir::Graph* graph_;
  ir::Values inputs_, results_;
  std::vector<bool> reads_;
  std::vector<const ir::Node*> nodes_;
};

}  // namespace tenon::runtime

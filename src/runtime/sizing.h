#pragma once

#include <vector>

#include "ir/graph.h"
#include "ir/placement.h"

namespace tenon::runtime {

/// A graph's types on numbers, for one set of input shapes, with its shape arithmetic done.
class Sizing {
 public:
  /// `inputs` are on numbers, and hold the elements of the inputs that `placement` needs.
  Sizing(const ir::Graph& graph, const ir::Placement& placement, const ir::Types& inputs);

  const ir::Graph& graph() const { return graph_; }
  const ir::Type& type(ir::Value value) const {
    return graph_.is_constant(value) ? graph_.type(value) : types_[value.id];
  }
  Dims dims(ir::Value value) const { return type(value).dims(); }
  std::int64_t count(ir::Value value) const { return type(value).count().number(); }
  std::size_t bytes(ir::Value value) const { return count(value) * size_of(type(value).dtype); }
  ir::Call call(const ir::Node& node) const;

 private:
  const ir::Graph& graph_;
  ir::Types types_;
};

}  // namespace tenon::runtime

#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "ir/placement.h"

namespace tenon::runtime {

/// A graph's types on numbers, for one set of input shapes, with its shape arithmetic done.
class Sizing {
 public:
  /// `inputs` are on numbers, and hold the elements of the inputs that `placement` needs.
  /// Given the values' `twins`, it runs one type rule for each set of them.
  Sizing(const ir::Graph& graph, const ir::Placement& placement, const ir::Types& inputs,
         std::span<const ir::Value> twins = {});

  const ir::Graph& graph() const { return graph_; }
  const ir::Type& type(ir::Value value) const { return *types_->by_value[value.id]; }
  Dims dims(ir::Value value) const { return type(value).dims(); }
  std::int64_t count(ir::Value value) const { return type(value).count().number(); }
  std::size_t bytes(ir::Value value) const { return count(value) * size_of(type(value).dtype); }
  ir::Call call(const ir::Node& node) const;

 private:
  struct Types {
    std::vector<const ir::Type*> by_value;
    std::deque<ir::Type> made = {};
  };

  const ir::Graph& graph_;
  /// Shared, so that a copy costs nothing.
  std::shared_ptr<Types> types_;
};

}  // namespace tenon::runtime

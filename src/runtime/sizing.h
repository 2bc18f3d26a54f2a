#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "ir/placement.h"

namespace tenon::runtime {

/// A graph's types on numbers, for one set of input shapes, with its shape arithmetic done. Of that
/// arithmetic it may lack the elements that only more of it reads.
class Sizing {
 public:
  const ir::Graph& graph() const { return graph_; }
  const ir::Type& type(ir::Value value) const {
    const std::uint32_t place = places_[value.id];
    return place == fixed ? graph_.type(value) : (*types_)[place];
  }
  Dims dims(ir::Value value) const { return type(value).dims(); }
  std::int64_t count(ir::Value value) const { return type(value).count().number(); }
  std::size_t bytes(ir::Value value) const { return count(value) * size_of(type(value).dtype); }
  ir::Call call(const ir::Node& node) const;

 private:
  friend class Sizer;

  /// The place of a value that has the graph's own type.
  static constexpr std::uint32_t fixed = ~std::uint32_t{0};

  Sizing(const ir::Graph& graph, std::span<const std::uint32_t> places, std::size_t type_count)
      : graph_(graph), places_(places), types_(std::make_shared<ir::Types>(type_count)) {}

  const ir::Graph& graph_;
  /// By value, among the types.
  std::span<const std::uint32_t> places_;
  /// Shared, so that a copy costs nothing.
  std::shared_ptr<ir::Types> types_;
};

/// Sizes a graph with the least work: it runs only the type rules that can fail or give something
/// new, and does the integer arithmetic on shapes in registers. It must outlive its sizings, and
/// the graph must outlive it. Any thread may use it.
class Sizer {
 public:
  Sizer(const ir::Graph& graph, const ir::Placement& placement);
  Sizer(const Sizer&) = delete;
  Sizer& operator=(const Sizer&) = delete;
  ~Sizer();

  /// `inputs` are on numbers, and hold the elements of the inputs that the placement needs.
  Sizing size(ir::Types inputs) const;

 private:
  class Script;

  std::unique_ptr<const Script> script_;
};

}  // namespace tenon::runtime

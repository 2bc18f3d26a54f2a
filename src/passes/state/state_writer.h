#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace tenon::passes {

/// What becomes of one pair of ports. It is decided on the main graph, and holds for its twin too.
struct StatePlan {
  /// Positions among the graph's ports.
  std::size_t input, output;
  /// Set if it is updated in place.
  std::optional<std::int64_t> axis = {};
  DType dtype = DType::float32;
  /// Its size along the axis, unless it keeps its own.
  std::optional<std::int64_t> size = {};
  /// For one that grows: the first of the plans whose caches always have the same length.
  std::optional<std::size_t> leader = {};
};

/// Of the port that holds a cache's length.
std::string length_name(const std::string& cache);

/// A copy of the graph whose inputs are its other ones, then those of the plans, and then the
/// length of each leader; and likewise its outputs. Throws if a cache is not as its plan says.
ir::Graph write_state(const ir::Graph& graph, const std::vector<StatePlan>& plans);

}  // namespace tenon::passes

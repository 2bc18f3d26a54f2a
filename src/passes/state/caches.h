// Finds the state that can be updated in place.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace tenon::passes {

/// An input that nothing reads but the node that writes the next value of it.
struct Cache {
  /// A concat, an update, or a branch whose sides each write it. Null for a side that gives a new
  /// value without reading the old one.
  const ir::Node* write;
  std::int64_t axis;
  /// A 16-bit mode casts the cache on its way in and out, and this is the type between.
  DType dtype;
  /// False for one whose length never changes.
  bool grows;
  /// Caches for which both are equal always have one length.
  ir::Shape lengths = {};
  ir::Values given_lengths = {};
  /// Of a branch: the input and the output of its bodies.
  std::size_t operand = 0, result = 0;
};

/// `uses` are the graph's count_uses().
std::optional<Cache> find_cache(const ir::Graph& graph, const std::vector<int>& uses,
                                ir::Value input, ir::Value output);

}  // namespace tenon::passes

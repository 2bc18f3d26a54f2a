// What a session needs to know to keep a graph's state. The state is the graph's last inputs, and
// the outputs that feed them are its last outputs, in the same order.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "tenon/options.h"

namespace tenon::ir {

/// A cache that is updated in place has the shape of its capacity. Its length is state of its own,
/// under the cache's name with this in front: a tensor [length, 0], which has no elements.
inline constexpr std::string_view length_prefix = "%length of ";

struct StateAxis {
  /// Its size before the first run, unless it has a source.
  std::int64_t start = 0;
  /// An axis of one of the caller's inputs, whose size it starts with.
  std::optional<std::pair<std::size_t, std::size_t>> source = {};
  /// Whether every run gives back the size that it was given.
  bool is_steady = false;
  /// Whether runs add to it, so that the capacity limits it.
  bool grows = false;
};

struct StateTensor {
  /// For errors.
  std::string name;
  DType dtype;
  std::vector<StateAxis> axes;
  bool is_in_place = false;
  /// False for a cache of which nothing is read that has not been written since it was empty.
  bool needs_zeros = true;
};

struct StateLayout {
  std::vector<StateTensor> tensors;
  std::int64_t capacity = 0;
};

/// Throws unless the ports are where they must be, and the state's first shapes can be told.
/// `general` is the graph's twin, if it has one.
StateLayout lay_out_state(const Graph& graph, const Graph* general, const StatePorts& ports,
                          std::int64_t capacity, const ShapeHints& hints);

}  // namespace tenon::ir

#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace tenon::passes {

/// Reshapes, transpositions, slices and broadcasts of `base`, first to last, that a kernel can
/// follow with strides instead of having them copied.
struct ViewChain {
  ir::Value base;
  std::vector<const ir::Node*> nodes;
};

/// Where the elements of a view lie in its base.
struct Strided {
  ir::Size offset;
  ir::Shape shape;
  ir::Shape strides;
};

/// The types to use: a graph's symbolic ones, or a plan's numbers.
using TypeOf = std::function<const ir::Type&(ir::Value)>;

/// Nothing if strides cannot express the chain. What holds on symbols holds on numbers.
std::optional<Strided> resolve(const ViewChain& chain, const TypeOf& type_of);

/// The same elements in another shape, if no copy is needed.
std::optional<Strided> reshaped(const Strided& view, const ir::Shape& shape);

/// Axes of a reshape's operand, and those of its result that hold the same elements.
struct ReshapeSegment {
  Dims from;
  Dims to;
};

/// As fine as can be proved, last first. Axes of size 1 are in none.
std::vector<ReshapeSegment> reshape_segments(const ir::Shape& from, const ir::Shape& to);

/// The longest chain that ends in `value` and that `accepts` takes; it may be empty.
ViewChain find_view(const ir::Graph& graph, ir::Value value,
                    const std::function<bool(const Strided&)>& accepts);

}  // namespace tenon::passes

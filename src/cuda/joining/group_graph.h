#pragma once

#include <optional>
#include <span>
#include <vector>

#include "passes/fusion/fusion.h"

namespace tenon::cuda {

/// Which of a program's groups read each other's results. They go by their places.
class GroupGraph {
 public:
  GroupGraph(const ir::Graph& graph, const std::vector<passes::Group>& groups);

  const ir::Graph& graph() const { return graph_; }
  const passes::Group& operator[](std::size_t place) const { return groups_[place]; }
  std::size_t size() const { return groups_.size(); }

  bool is_output(ir::Value value) const;
  /// The group that writes a value, if just one reads that.
  std::optional<std::size_t> private_source(ir::Value value) const;
  /// The same for a value in which `count` of the anchor's operands lie, from `operand` on. The
  /// rest of the group must not read it either.
  std::optional<std::size_t> private_source(const passes::Group& group, std::size_t operand,
                                            std::size_t count = 1) const;
  /// Whether a group writes a new tensor, which the caller does not see.
  bool is_internal(std::size_t place) const;

  /// `last` and the groups that lead to it, as one with the anchor of `last`. They come latest
  /// first. Nothing if a kernel could not have so many arguments.
  std::optional<passes::Group> joined(const passes::Group& last,
                                      std::span<const std::size_t> earlier) const;

 private:
  const ir::Graph& graph_;
  const std::vector<passes::Group>& groups_;
  /// By value: the group that writes it, and how many read it.
  std::vector<std::optional<std::size_t>> writers_;
  std::vector<int> readers_;
};

}  // namespace tenon::cuda

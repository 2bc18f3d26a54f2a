// Exporters write shape arithmetic as dozens of nodes on lists of a few integers. Most only move
// elements, so as scalar code they are a few instructions.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace tenon::runtime {

/// Straight-line code for some nodes of a graph, whose results are small tensors of int64.
class IntegerProgram {
 public:
  /// The instructions of one node.
  struct Piece {
    std::size_t first = 0, end = 0;
  };

  explicit IntegerProgram(const ir::Graph& graph) : graph_(graph) {}

  /// Gives a value a register for each element, which whoever runs the program must fill. Does
  /// nothing unless it is such a tensor.
  void add_input(ir::Value value);
  /// Nothing if the node is beyond it, or reads anything but constants and values with registers.
  std::optional<Piece> add_node(const ir::Node& node);

  /// The register of each element; empty if the value has none.
  std::span<const std::int64_t> registers_of(ir::Value value) const;
  /// To start a run with. They hold the constants.
  const Dims& registers() const { return registers_; }
  /// Throws where the node's reference kernel would.
  void run(Piece piece, Dims& registers) const;

 private:
  struct Instruction {
    ir::Op op;
    std::int64_t result;
    std::array<std::int64_t, 3> operands;
  };

  bool suits(ir::Value value) const;
  bool load(ir::Value value);
  std::int64_t emit(ir::Op op, const std::array<std::int64_t, 3>& operands);
  Tensor labels_of(ir::Value value) const;
  std::optional<Dims> move(const ir::Node& node, std::size_t moved);
  std::optional<Dims> combine(const ir::Node& node);
  std::optional<Dims> reduce(const ir::Node& node);

  const ir::Graph& graph_;
  std::unordered_map<std::uint32_t, Dims> by_value_;
  Dims registers_;
  std::vector<Instruction> code_;
};

}  // namespace tenon::runtime

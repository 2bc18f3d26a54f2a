#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "base/os/fork.h"
#include "ir/state/state_layout.h"
#include "runtime/backend.h"

namespace tenon {
struct CustomOperator;
}  // namespace tenon

namespace tenon::runtime {

class HostGraph;
struct LoopForm;

/// A graph made ready for one device. It does not change, and its sessions share it.
struct Executable {
  struct Stage {
    std::unique_ptr<Program> program;
    ir::Placement placement;
    /// Values of the whole graph.
    ir::Values inputs;
    ir::Values outputs;
    /// Set in place of the program for a node that the runtime carries out itself.
    const ir::Node* control = nullptr;
    std::map<std::string, std::shared_ptr<const Executable>, std::less<>> bodies = {};
    /// Of the program's graph.
    std::unique_ptr<const Sizer> sizer = {};
    /// As in stages.h.
    std::shared_ptr<const HostGraph> decider = {};
    std::shared_ptr<const LoopForm> loop = {};

    /// Whether the elements of input `index`, and not only its shape, decide the plan.
    bool reads_on_host(std::size_t index) const {
      return control == nullptr && placement.needed[program->graph().inputs()[index].value.id];
    }
    bool reads_on_host(ir::Value value) const {
      const auto found = std::ranges::find(inputs, value);
      return found != inputs.end() && reads_on_host(found - inputs.begin());
    }
  };

  Executable(std::shared_ptr<const ir::Graph> graph, Precision precision, ShapeHints hints,
             Tuning tuning, std::shared_ptr<Backend> backend,
             std::shared_ptr<const ir::Graph> general_graph = nullptr);

  /// Throws, naming the input, unless the tensors are what the graph takes, in its order. Returns
  /// which axes of one name differ, if general() is to run them, and otherwise nothing.
  std::string check_inputs(std::span<const Tensor> inputs) const;
  /// The same model, without relying on the names of axes. It is made when it is first needed.
  const Executable& general() const;
  /// Whether there are hints, and they cover the inputs' shapes.
  bool is_within_hints(std::span<const Tensor> inputs) const;

  std::shared_ptr<Backend> backend;
  std::shared_ptr<const ir::Graph> graph;
  ShapeHints hints;
  Tuning tuning;
  std::vector<Stage> stages;
  /// They take the place of the registered ones. Only the whole model's are read.
  std::vector<std::shared_ptr<const CustomOperator>> operators;
  /// Likewise.
  ir::StateLayout state;
  /// For each output, the input that may be the same buffer, if there is one.
  std::vector<std::optional<std::size_t>> updated_inputs;

 private:
  Precision precision_;
  std::shared_ptr<const ir::Graph> general_graph_;
  mutable RobustMutex mutex_;
  mutable std::unique_ptr<const Executable> general_;
};

}  // namespace tenon::runtime

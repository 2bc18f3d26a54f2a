// What branches and loops share.
#pragma once

#include "runtime/control/control.h"
#include "runtime/host_graph.h"
#include "runtime/runner.h"

namespace tenon::runtime {

std::unique_ptr<Control> make_branch(const Executable::Stage& stage, Workspace& workspace);
std::unique_ptr<Control> make_loop(const ir::Graph& graph, const Executable::Stage& stage,
                                   Workspace& workspace);

/// Bodies are planned on the ranks and static sizes that they declare, so a tensor must have those.
void bind_checked(Runner& body, std::size_t index, const Operand& operand);

/// Keeps the outputs of one run of a body.
class Outputs {
 public:
  explicit Outputs(std::size_t count) : operands(count), buffers_(count), shapes_(count) {}

  void fill(Runner& body, Workspace& workspace, std::vector<Step>* profile,
            const Control::Targets& elsewhere = {});

  std::vector<Operand> operands;

 private:
  std::vector<Buffer> buffers_;
  std::vector<Dims> shapes_;
};

/// The inputs of a HostGraph, as it was last given them.
class HostInputs {
 public:
  /// Reads the elements that the graph needs, and says whether anything has changed.
  bool load(const HostGraph& graph, std::span<const Operand> operands, Workspace& workspace);

  ir::Types types;

 private:
  std::optional<std::string> key_;
  std::string next_key_;
};

/// Works out the first operands of a branch or a loop, which decide its course.
class Decision {
 public:
  explicit Decision(const Executable::Stage& stage) : graph_(*stage.decider) {}

  /// The stage's inputs that its bodies take.
  std::span<const Operand> body_operands(std::span<const Operand> inputs) const {
    return inputs.first(inputs.size() - graph_.inputs().size());
  }
  /// False if that takes elements which have not been given.
  bool is_possible(std::span<const Operand> inputs) const;
  const std::vector<Tensor>& make(std::span<const Operand> inputs, Workspace& workspace);

 private:
  const HostGraph& graph_;
  HostInputs inputs_;
  std::vector<Tensor> results_;
};

inline bool holds(const Tensor& condition) { return *condition.data<std::uint8_t>() != 0; }

}  // namespace tenon::runtime

// The stages that the host carries out. For branches, loops and random draws it only decides, and
// the tensors stay on the device.
#pragma once

#include "runtime/workspace.h"

namespace tenon::runtime {

class Control {
 public:
  /// May give the memory for a result, or else null.
  using Targets = std::function<void*(std::size_t result, const Dims& shape, std::size_t bytes)>;

  virtual ~Control() = default;
  /// The results are valid until the next call. The last step in `profile` is this stage's own.
  virtual std::vector<Operand> run(std::span<const Operand> inputs, std::vector<Step>* profile) = 0;
  /// Likewise. A stage that can write its results anywhere asks `targets` first, once for each.
  virtual std::vector<Operand> run_into(std::span<const Operand> inputs, const Targets& /*targets*/,
                                        std::vector<Step>* profile) {
    return run(inputs, profile);
  }
  /// The shapes of the results if they follow from those of the inputs, and otherwise none.
  virtual std::vector<Dims> infer_shapes(std::span<const Operand> /*inputs*/) const { return {}; }
  /// Likewise. Given a summary, a stage that has a body also plans it, and lists its steps there.
  virtual std::vector<Dims> plan(std::span<const Operand> inputs, PlanSummary* /*summary*/) {
    return infer_shapes(inputs);
  }
  /// For a stage that has more to say than describe_control(). `inputs` are empty if unknown.
  virtual std::optional<Step> describe(std::span<const Operand> /*inputs*/) const { return {}; }
};

std::unique_ptr<Control> make_control(const ir::Graph& graph, const Executable::Stage& stage,
                                      Workspace& workspace);

Step describe_control(const ir::Node& node);

}  // namespace tenon::runtime

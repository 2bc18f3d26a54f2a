// The stages that the host carries out. For branches, loops and random draws it only decides, and
// the tensors stay on the device.
#pragma once

#include "runtime/workspace.h"

namespace tenon::runtime {

class Control {
 public:
  virtual ~Control() = default;
  /// The results are valid until the next call. Of a loop, only the first round is profiled.
  virtual std::vector<Operand> run(std::span<const Operand> inputs, std::vector<Step>* profile) = 0;
};

std::unique_ptr<Control> make_control(const ir::Graph& graph, const Executable::Stage& stage,
                                      Workspace& workspace);

Step describe_control(const ir::Node& node);

}  // namespace tenon::runtime

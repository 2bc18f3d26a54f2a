#include <array>

#include "base/error.h"
#include "ir/primitives/control.h"
#include "runtime/control/bodies.h"

namespace tenon::runtime {
namespace {

class Branch final : public Control {
 public:
  Branch(const Executable::Stage& stage, Workspace& workspace)
      : node_(*stage.control),
        workspace_(workspace),
        decision_(stage),
        outputs_(stage.outputs.size()) {
    for (std::size_t side = 0; side < sides_.size(); ++side) {
      const auto body = stage.bodies.find(ir::branch_sides.at(side));
      if (body != stage.bodies.end()) sides_.at(side).emplace(*body->second, workspace);
    }
  }

  std::vector<Operand> run(std::span<const Operand> inputs, std::vector<Step>* profile) override {
    return run_into(inputs, {}, profile);
  }

  std::vector<Operand> run_into(std::span<const Operand> inputs, const Targets& targets,
                                std::vector<Step>* profile) override {
    const std::size_t side = take_side(inputs);
    if (!sides_.at(side))
      throw Error(node_.attributes.text(fmt::format("{}_error", ir::branch_sides.at(side))));
    outputs_.fill(*sides_.at(side), workspace_, profile, targets);
    return outputs_.operands;
  }

  std::vector<Dims> plan(std::span<const Operand> inputs, PlanSummary* summary) override {
    if (!decision_.is_possible(inputs)) return {};
    std::optional<Runner>& body = sides_.at(take_side(inputs));
    if (!body || lacks_elements(*body, inputs)) return {};
    const std::map<std::uint32_t, Dims>& inferred = body->infer_shapes(summary);
    std::vector<Dims> shapes;
    for (const ir::Port& port : body->graph().outputs()) {
      if (!inferred.contains(port.value.id)) return {};
      shapes.push_back(inferred.at(port.value.id));
    }
    return shapes;
  }

 private:
  /// Gives that side its operands, if it has a body.
  std::size_t take_side(std::span<const Operand> inputs) {
    const std::size_t side = holds(decision_.make(inputs, workspace_)[0]) ? 0 : 1;
    std::optional<Runner>& body = sides_.at(side);
    const std::span<const Operand> operands = decision_.body_operands(inputs);
    for (std::size_t i = 0; body && i < operands.size(); ++i) bind_checked(*body, i, operands[i]);
    return side;
  }

  static bool lacks_elements(const Runner& body, std::span<const Operand> inputs) {
    for (std::size_t i = 0; i < body.graph().inputs().size(); ++i) {
      for (const Executable::Stage& stage : body.executable().stages) {
        if (inputs[i].data == nullptr && stage.reads_on_host(body.graph().inputs()[i].value))
          return true;
      }
    }
    return false;
  }

  const ir::Node& node_;
  Workspace& workspace_;
  Decision decision_;
  std::array<std::optional<Runner>, 2> sides_;
  Outputs outputs_;
};

}  // namespace

std::unique_ptr<Control> make_branch(const Executable::Stage& stage, Workspace& workspace) {
  return std::make_unique<Branch>(stage, workspace);
}

}  // namespace tenon::runtime

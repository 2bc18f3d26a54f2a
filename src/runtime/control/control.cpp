#include "runtime/control/control.h"

#include <random>

#include "base/error.h"
#include "runtime/control/bodies.h"
#include "runtime/control/custom.h"
#include "runtime/control/text.h"
#include "runtime/control/trim.h"

namespace tenon::runtime {
namespace {

class Draw final : public Control {
 public:
  Draw(const ir::Attributes& attributes, Workspace& workspace)
      : workspace_(workspace),
        generator_(attributes.has("seed") ? attributes.integer("seed") : std::random_device()()) {}

  std::vector<Operand> run(std::span<const Operand> /*inputs*/,
                           std::vector<Step>* /*profile*/) override {
    require(!workspace_.capturing, "random numbers cannot be captured into a CUDA graph");
    drawn_ = generator_();
    static const Dims no_axes;
    return {{&drawn_, &no_axes, sizeof drawn_, false, true}};
  }

 private:
  Workspace& workspace_;
  std::mt19937_64 generator_;
  std::uint64_t drawn_ = 0;
};

}  // namespace

std::unique_ptr<Control> make_control(const ir::Graph& graph, const Executable::Stage& stage,
                                      Workspace& workspace) {
  if (stage.control->op == ir::Op::branch) return make_branch(stage, workspace);
  if (stage.control->op == ir::Op::loop) return make_loop(graph, stage, workspace);
  if (stage.control->op == ir::Op::text) return make_text_stage(graph, *stage.control, workspace);
  if (stage.control->op == ir::Op::custom)
    return make_custom_stage(graph, *stage.control, workspace);
  if (stage.control->op == ir::Op::trim) return make_trim_stage(*stage.control, workspace);
  return std::make_unique<Draw>(stage.control->attributes, workspace);
}

Step describe_control(const ir::Node& node) {
  Step step{std::string(ir::primitive(node.op).name), "", "control flow", {}, true};
  if (node.op == ir::Op::text) step = {node.attributes.text("function"), "", "strings", {}, true};
  for (const auto& origin : node.origins) step.nodes.push_back(origin->name);
  return step;
}

}  // namespace tenon::runtime

#include "base/os/memory.h"
#include "base/strided.h"
#include "cpu/kernels/kernels.h"

namespace tenon::cpu {
namespace {

struct ReferenceOperand {
  ir::Type type;
  /// Missing if the planner has the elements already.
  std::optional<Place> place;
  /// Set if the operand is a view, and so must be copied out of its base.
  std::optional<passes::Strided> view;

  ir::Type fetch(const Bindings& bindings) const {
    if (!place) return type;
    ir::Type filled = type;
    if (view) {
      filled.value = Tensor(type.dtype, type.dims());
      gather_strided(place->in<char>(bindings) + view->offset.number() * size_of(type.dtype),
                     ir::to_dims(view->strides), *filled.value);
    } else {
      filled.value = Tensor(type.dtype, type.dims(), place->in<void>(bindings));
    }
    return filled;
  }
};

/// All but the kernels that copy, or work a run at a time, hold their tensors in 64 bits.
std::size_t temporary_bytes(const StepContext& step) {
  const ir::Node& node = step.anchor();
  if (is_elementwise(node.op) || category_of(node.op) == ir::Category::movement ||
      node.op == ir::Op::reduce || node.op == ir::Op::update)
    return 0;
  std::int64_t elements = step.sizing.count(node.output());
  for (const ir::Value input : node.inputs) elements += step.sizing.count(input);
  return elements * sizeof(double);
}

}  // namespace

Kernel reference_kernel(const StepContext& step, const Place& result) {
  const ir::Node& node = step.anchor();
  std::vector<ReferenceOperand> operands;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    ReferenceOperand& operand =
        operands.emplace_back(ReferenceOperand{step.sizing.type(node.inputs[i]), {}, {}});
    const bool viewed = i < step.group.views.size() && !step.group.views[i].nodes.empty();
    if (operand.type.value) continue;
    operand.place = step.place(viewed ? step.group.views[i].base : node.inputs[i]);
    if (viewed) operand.view = step.view(i);
  }
  return {"reference", [&node, operands, result, temporary = temporary_bytes(step),
                        type = step.sizing.type(node.output())](const Bindings& bindings) {
            require_host_memory(temporary);
            ir::Types types;
            for (const ReferenceOperand& operand : operands)
              types.push_back(operand.fetch(bindings));
            ir::Call call{node.op, node.attributes, {}};
            for (const ir::Type& input : types) call.inputs.push_back(&input);
            const Tensor output(type.dtype, type.dims(), result.in<void>(bindings));
            ir::primitive(node.op).evaluate(call, {&output, 1});
          }};
}

}  // namespace tenon::cpu

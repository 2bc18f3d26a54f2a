#include "runtime/backend.h"

#include <algorithm>

namespace tenon::runtime {
namespace {

/// A reshape is often no step, so a tensor goes by the name of what it is a reshape of. Then each
/// step's inputs are other steps' outputs.
ir::Value before_reshapes(const ir::Graph& graph, ir::Value value) {
  while (graph.producer(value) != nullptr && graph.producer(value)->op == ir::Op::reshape)
    value = graph.producer(value)->inputs.front();
  return value;
}

TensorInfo describe_tensor(const Sizing& sizing, ir::Value value) {
  const ir::Graph& graph = sizing.graph();
  const ir::Value source = before_reshapes(graph, value);
  TensorInfo info{"%" + std::to_string(source.id), graph.dtype(value), sizing.dims(value)};
  for (const auto* ports : {&graph.outputs(), &graph.inputs()}) {
    const auto port = std::ranges::find(
        *ports, source, [&](const ir::Port& each) { return before_reshapes(graph, each.value); });
    if (port != ports->end()) info.name = port->name;
  }
  return info;
}

}  // namespace

Step describe_step(std::string operations, const Sizing& sizing, const ir::Values& inputs,
                   ir::Value result, std::string kernel, const ir::Origins& origins) {
  Step step{std::move(operations), to_string(sizing.type(result)), std::move(kernel), {}};
  for (const auto& origin : origins) step.nodes.push_back(origin->name);
  for (const ir::Value input : inputs) {
    if (!sizing.graph().type(input).value) step.inputs.push_back(describe_tensor(sizing, input));
  }
  step.outputs = {describe_tensor(sizing, result)};
  return step;
}

}  // namespace tenon::runtime

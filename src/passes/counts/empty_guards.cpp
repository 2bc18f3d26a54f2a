#include "passes/counts/empty_guards.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "ir/primitives/control.h"
#include "passes/rewriter.h"

namespace tenon::passes {
namespace {

/// The size that a scalar holds, if that is known.
std::optional<Size> size_held_by(const Graph& graph, Value scalar) {
  const Node* node = graph.producer(scalar);
  if (node != nullptr && node->op == Op::reshape) return size_held_by(graph, node->inputs[0]);
  const bool multiplies =
      node != nullptr && node->op == Op::reduce && node->attributes.text("kind") == "product";
  const ir::Type& type = graph.type(multiplies ? node->inputs[0] : scalar);
  if (type.dtype != DType::int64 || !type.can_hold_sizes()) return std::nullopt;
  Size product = 1;
  for (const std::optional<Size>& factor : type.sizes()) {
    if (!factor) return std::nullopt;
    product = product * *factor;
  }
  return product;
}

struct EmptyGuard {
  Size size;
  /// What the condition is when that size is 0, and only then.
  bool holds;
};

std::optional<EmptyGuard> find_guard(const Graph& graph, Value condition) {
  const Node* node = graph.producer(condition);
  if (node == nullptr) return std::nullopt;
  if (node->op == Op::reshape || node->op == Op::logical_not) {
    std::optional<EmptyGuard> guard = find_guard(graph, node->inputs[0]);
    if (guard && node->op == Op::logical_not) guard->holds = !guard->holds;
    return guard;
  }
  if (node->op != Op::equal && node->op != Op::less) return std::nullopt;
  const bool zero_leads = graph.type(node->inputs[0]).scalar() == 0.0;
  if (!zero_leads && (node->op == Op::less || graph.type(node->inputs[1]).scalar() != 0.0))
    return std::nullopt;
  const std::optional<Size> size = size_held_by(graph, node->inputs[zero_leads ? 1 : 0]);
  if (!size || !size->is_nonnegative()) return std::nullopt;
  return EmptyGuard{*size, node->op == Op::equal};
}

const Graph* unguarded_side(const Graph& graph, const Node& node);

/// Adds a graph's nodes, but for needless guards, and gives its outputs.
Values add_body(ir::Builder& builder, const Graph& body, const Values& operands) {
  std::unordered_map<std::uint32_t, Value> moved;
  for (std::size_t i = 0; i < operands.size(); ++i) moved[body.inputs()[i].value.id] = operands[i];
  const auto find = [&](Value value) {
    return body.is_constant(value) ? builder.constant(body.type(value).value.value())
                                   : moved.at(value.id);
  };
  for (const Node& node : body.nodes()) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(find(input));
    builder.origins = node.origins;
    const Graph* side = unguarded_side(body, node);
    const Values results = side != nullptr
                               ? add_body(builder, *side, {inputs.begin() + 1, inputs.end()})
                               : builder.add_node(node.op, inputs, node.attributes);
    for (std::size_t i = 0; i < results.size(); ++i) moved[node.outputs[i].id] = results[i];
  }
  Values outputs;
  for (const ir::Port& port : body.outputs()) outputs.push_back(find(port.value));
  return outputs;
}

/// The shape of an operand when the guarded size is 0, if it is then empty.
std::optional<Dims> empty_shape(const Shape& shape, const Size& guarded) {
  const auto is_open = [](const Size& size) { return !size.is_number(); };
  const auto open = std::ranges::find_if(shape, is_open);
  if (std::ranges::count_if(shape, is_open) != 1) return std::nullopt;
  const Size factor = floor_divide(guarded, *open);
  if (!factor.is_number() || factor == 0 || *open * factor != guarded) return std::nullopt;
  Dims dims = ir::known_dims(shape);
  dims[open - shape.begin()] = 0;
  return dims;
}

/// Empty operands are as good as constants, so folding runs both sides on them.
bool sides_agree(const Graph& graph, const Node& branch, const Size& guarded) {
  try {
    ir::Builder builder;
    Values operands;
    for (const Value input : std::span(branch.inputs).subspan(1)) {
      const ir::Type& type = graph.type(input);
      const std::optional<Dims> shape = empty_shape(type.shape, guarded);
      if (!type.value && !shape) return false;
      operands.push_back(builder.constant(type.value ? *type.value : Tensor(type.dtype, *shape)));
    }
    const Values taken = add_body(builder, *branch.attributes.body("then"), operands);
    const Values other = add_body(builder, *branch.attributes.body("else"), operands);
    return builder.graph().nodes().empty() &&
           std::ranges::equal(taken, other, [&](Value a, Value b) {
             return builder.shape(a) == builder.shape(b) && builder.type(a).count() == 0;
           });
  } catch (const Error&) {
    return false;  // That is what the guard is for.
  }
}

/// The side that serves for both, if the node is such a branch.
const Graph* unguarded_side(const Graph& graph, const Node& node) {
  if (node.op != Op::branch || ir::bodies_of(node.attributes).size() != 2) return nullptr;
  const std::optional<EmptyGuard> guard = find_guard(graph, node.inputs[0]);
  if (!guard || !sides_agree(graph, node, guard->size)) return nullptr;
  return node.attributes.body(guard->holds ? "else" : "then").get();
}

}  // namespace

Graph drop_empty_guards(const Graph& graph) {
  ir::Builder builder;
  Values inputs;
  for (const ir::Port& port : graph.inputs())
    inputs.push_back(
        builder.graph().add_input(port.name, graph.dtype(port.value), graph.shape(port.value)));
  const Values outputs = add_body(builder, graph, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    builder.graph().add_output(graph.outputs()[i].name, outputs[i]);
  return std::move(builder.graph());
}

}  // namespace tenon::passes

#include "passes/state/whole_caches.h"

#include <algorithm>

#include "base/elements.h"
#include "ir/primitives/attention.h"

namespace tenon::passes {

ir::Value WholeCaches::filled_part(ir::Builder& builder, ir::Value buffer, std::int64_t axis,
                                   const ir::Size& length) {
  const ir::Value part = builder.slice(buffer, axis, 0, length);
  parts_.insert({part.id, {buffer, axis, length}});
  return part;
}

std::optional<WholeCaches::Whole> WholeCaches::whole_of(ir::Builder& builder,
                                                        ir::Value view) const {
  if (const auto found = parts_.find(view.id); found != parts_.end()) return found->second;
  const ir::Node* node = builder.graph().producer(view);
  if (node == nullptr ||
      (node->op != ir::Op::transpose && node->op != ir::Op::reshape && node->op != ir::Op::cast))
    return std::nullopt;
  std::optional<Whole> whole = whole_of(builder, node->inputs[0]);
  if (!whole) return std::nullopt;
  if (node->op == ir::Op::transpose)
    whole->axis = ir::inverse_of(node->attributes.integers("permutation"))[whole->axis];
  if (node->op != ir::Op::reshape) {
    whole->value = builder.add(node->op, {whole->value}, node->attributes);
    return whole;
  }
  // A reshape must keep the axis whole, with as much before it.
  const std::span<const ir::Size> before = builder.shape(node->inputs[0]);
  ir::Shape shape = builder.shape(view);
  const auto kept = std::ranges::find_if(shape, [&](const ir::Size& size) {
    return size == whole->length || size == before[whole->axis];
  });
  if (kept == shape.end() ||
      ir::product(ir::Shape(shape.begin(), kept)) != ir::product(before.first(whole->axis)))
    return std::nullopt;
  *kept = builder.shape(whole->value)[whole->axis];
  return Whole{builder.reshape(whole->value, shape), kept - shape.begin(), whole->length};
}

std::optional<ir::Value> WholeCaches::attend(ir::Builder& builder, const ir::Node& node,
                                             ir::Values inputs) const {
  if (node.op != ir::Op::attention) return std::nullopt;
  const std::optional<Whole> keys = whole_of(builder, inputs[1]);
  const std::optional<Whole> values = whole_of(builder, inputs[2]);
  if (!keys || !values || keys->axis != 1 || values->axis != 1 || keys->length != values->length)
    return std::nullopt;
  inputs[1] = keys->value;
  inputs[2] = values->value;
  const ir::Size capacity = builder.shape(keys->value)[1];
  bool has_lengths = false;
  for (ir::Value& operand : std::span(inputs).subspan(ir::mask_operand)) {
    has_lengths = has_lengths || is_integer(builder.dtype(operand));
    if (has_lengths || builder.shape(operand).back() == 1) continue;
    ir::Shape shape = builder.shape(operand);
    shape.back() = keys->length;
    operand = builder.broadcast(operand, shape);
    operand = builder.pad(operand, {0, 0, 0, 0, 0, 0, 0, capacity - builder.shape(operand).back()});
  }
  if (!has_lengths) inputs.push_back(builder.sizes({keys->length}));
  return builder.add(node.op, inputs, node.attributes);
}

}  // namespace tenon::passes

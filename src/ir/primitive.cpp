#include "ir/primitive.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "base/text.h"
#include "ir/primitives/custom.h"
#include "ir/primitives/families.h"
#include "ir/primitives/packed.h"
#include "ir/state/update.h"

namespace tenon::ir {
namespace {

/// Indexed by `Op`.
const std::vector<Primitive>& all_primitives() {
  static const std::vector<Primitive> all = [] {
    std::vector<Primitive> list;
    for (const auto family :
         {elementwise_primitives, generator_primitives, layout_primitives,    slice_primitives,
          gather_primitives,      reduction_primitives, window_primitives,    resize_primitives,
          sampling_primitives,    fourier_primitives,   product_primitives,   attention_primitives,
          scatter_primitives,     ordering_primitives,  recurrent_primitives, control_primitives,
          text_primitives,        packed_primitives,    update_primitives,    custom_primitives}) {
      for (Primitive& entry : family()) list.push_back(std::move(entry));
    }
    std::ranges::sort(list, {}, &Primitive::op);
    require(static_cast<std::size_t>(list.back().op) + 1 == list.size(),
            "each Op needs exactly one Primitive");
    return list;
  }();
  return all;
}

void check_result(const Type& type) {
  require(type.shape.size() <= max_rank, "the result has {} axes; the limit is {}", type.rank(),
          max_rank);
  // Bounding the non-zero sizes too keeps the strides of empty tensors from overflowing.
  std::int64_t bytes = 16;
  for (const Size& size : type.shape) {
    if (!size.is_number()) continue;
    if (size.number() < 0)
      fail("the result would have the negative shape {}", to_string(type.shape));
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size.number(), 1), &bytes))
      fail("the result {} is too large", to_string(type));
  }
}

void check_attributes(const Primitive& definition, const Attributes& attributes) {
  for (const auto& entry : attributes.entries()) {
    const std::string& name = entry.first;
    const auto covers = [&](std::string_view known) {
      return known.ends_with('.') ? name.starts_with(known) : name == known;
    };
    if (std::ranges::none_of(definition.attributes, covers))
      fail("the attribute {} of {} is unknown to this release of Tenon", quote(name),
           definition.name);
  }
}

}  // namespace

bool numbers(const Call& /*call*/, DType dtype) {
  return dtype != DType::string && !is_compact(dtype);
}

DType Call::result_dtype(DType natural) const {
  if (!attributes.has("dtype")) return natural;
  const DType dtype = parse_dtype(attributes.text("dtype"));
  const bool converts = (op == Op::cast || op == Op::bitcast) && dtype != DType::string;
  require(converts || (is_float(dtype) && is_float(natural)), "a {} result cannot be stored as {}",
          name_of(natural), name_of(dtype));
  return dtype;
}

std::int64_t Call::axis(std::int64_t rank) const {
  const std::int64_t axis = attributes.integer("axis");
  check_axes({axis}, rank);
  return axis;
}

const Primitive& primitive(Op op) { return all_primitives()[static_cast<std::size_t>(op)]; }

Op parse_op(std::string_view name) {
  const auto found = std::ranges::find(all_primitives(), name, &Primitive::name);
  if (found == all_primitives().end())
    fail("the primitive {} is unknown to this release of Tenon", quote(name));
  return found->op;
}

Use use_of(Op op, std::size_t operand) {
  if (op == Op::sizes) return Use::shape;
  const std::vector<Use>& uses = primitive(op).uses;
  return operand < uses.size() ? uses[operand] : Use::data;
}

Types infer(const Call& call) {
  const Primitive& definition = primitive(call.op);
  require(call.inputs.size() >= definition.operands.least &&
              call.inputs.size() <= definition.operands.most,
          "{} cannot take {} operands", definition.name, call.inputs.size());
  check_attributes(definition, call.attributes);
  for (const Type* input : call.inputs) {
    if (!definition.accepts(call, input->dtype))
      fail("{} is not defined for {}", definition.name, name_of(input->dtype));
  }
  Types results = definition.infer(call);
  for (Type& type : results) {
    check_result(type);
    if (!type.is_small() ||
        std::ranges::none_of(type.elements, [](const auto& size) { return size.has_value(); }))
      type.elements.clear();
  }
  return results;
}

std::vector<Tensor> evaluate(const Call& call, const Types& results) {
  if (call.op == Op::reshape) return {call.tensor(0).reshaped(results[0].dims())};
  std::vector<Tensor> tensors;
  for (const Type& type : results) tensors.emplace_back(type.dtype, type.dims());
  if (std::ranges::any_of(tensors, [](const Tensor& tensor) { return tensor.size() > 0; }))
    primitive(call.op).evaluate(call, tensors);
  return tensors;
}

void check_axes(const Dims& axes, std::int64_t rank) {
  std::uint64_t seen = 0;
  for (const std::int64_t axis : axes) {
    require(axis >= 0 && axis < rank, "axis {} is out of range for a tensor of rank {}", axis,
            rank);
    require((seen >> axis & 1U) == 0, "axis {} is given twice", axis);
    seen |= std::uint64_t{1} << axis;
  }
}

}  // namespace tenon::ir

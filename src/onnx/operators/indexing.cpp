#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

/// Input `index` or, in earlier opsets, the attribute `name`.
Value integer_list(Builder& builder, const Context& node, std::string_view name,
                   std::size_t index) {
  return node.has(name) ? builder.sizes(ir::to_shape(node.integers(name))) : node.input(index);
}

Values slice(Builder& builder, const Context& node) {
  const Value x = node.input(0);
  const Value starts = integer_list(builder, node, "starts", 1);
  const std::int64_t count = std::ssize(builder.type(starts).sizes());
  const Value steps = node.optional_input(4).value_or(builder.sizes(Shape(count, 1)));
  const Dims axes = node.axes(3, builder.rank(x)).value_or(ir::all_axes(count));
  return {builder.add(Op::slice, {x, starts, integer_list(builder, node, "ends", 2), steps},
                      {{"axes", axes}})};
}

Values split_evenly(Builder& builder, Value x, std::int64_t axis, std::int64_t count) {
  const Size& size = builder.shape(x)[axis];
  const Size length = ceil_divide(size, count);
  Values parts;
  for (std::int64_t part = 0; part < count; ++part)
    parts.push_back(builder.slice(x, axis, length * part, length * (part + 1)));
  return parts;
}

Values split(Builder& builder, const Context& node) {
  const Value x = node.input(0);
  const std::int64_t axis = node.axis(x, 0);
  const auto count = static_cast<std::int64_t>(node.output_count());
  if (!node.has("split") && !node.optional_input(1)) return split_evenly(builder, x, axis, count);
  const Value lengths = builder.reshape(integer_list(builder, node, "split", 1), {count});
  Values parts;
  Value start = builder.sizes({0});
  for (std::int64_t part = 0; part < count; ++part) {
    const Value end = builder.add(Op::add, {start, builder.slice(lengths, 0, part, part + 1)});
    parts.push_back(
        builder.add(Op::slice, {x, start, end, builder.sizes({1})}, {{"axes", Dims{axis}}}));
    start = end;
  }
  const std::optional<Size> total = builder.type(start).sizes()[0];
  if (total && !may_equal(*total, builder.shape(x)[axis]))
    fail("the parts add up to {}, but the axis has size {}", total->to_string(),
         builder.shape(x)[axis].to_string());
  return parts;
}

/// Amounts for the given axes, spread out to amounts for all.
Value spread_amounts(Builder& builder, Value amounts, const Dims& axes, std::int64_t rank) {
  const std::int64_t count = std::ssize(axes);
  Shape picks(2 * rank, 2 * count);
  for (std::int64_t i = 0; i < count; ++i) {
    picks[axes[i]] = i;
    picks[axes[i] + rank] = i + count;
  }
  const Value with_zero =
      builder.concat({builder.reshape(amounts, {2 * count}), builder.sizes({0})}, 0);
  return builder.add(Op::gather, {with_zero, builder.sizes(picks)}, {{"axis", 0}});
}

Values pad(Builder& builder, const Context& node) {
  const Value x = node.input(0);
  Value amounts = integer_list(builder, node, "pads", 1);
  if (const auto axes = node.axes(3, builder.rank(x)))
    amounts = spread_amounts(builder, amounts, *axes, builder.rank(x));
  const std::optional<Value> given = node.optional_input(2);
  const Value fill = given && builder.type(*given).count() != 0
                         ? *given
                         : builder.scalar(node.real("value", 0), builder.dtype(x));
  return {builder.add(Op::pad, {x, amounts, fill}, {{"mode", node.text("mode", "constant")}})};
}

Lowering gather_along_axis(Op op) {
  return [op](Builder& builder, const Context& node) -> Values {
    return {builder.add(op, node.all_inputs(), {{"axis", node.axis(node.input(0), 0)}})};
  };
}

Values gather_nd(Builder& builder, const Context& node) {
  return {builder.add(Op::gather_nd, node.all_inputs(),
                      {{"batch_axes", node.integer("batch_dims", 0)}})};
}

Values triangle(Builder& builder, const Context& node) {
  const Value x = node.input(0);
  const std::int64_t row_axis = from_front(-2, builder.rank(x));
  const Value shift = builder.reshape(node.optional_input(1).value_or(builder.sizes({0})), {});
  const Value diagonal = builder.add(Op::add, {positions_along(builder, x, row_axis), shift});
  const Value columns = positions_along(builder, x, row_axis + 1);
  const Value kept =
      builder.add(Op::less_or_equal,
                  node.flag("upper", true) ? Values{diagonal, columns} : Values{columns, diagonal});
  return {builder.add(Op::select, {kept, x, builder.scalar(0, builder.dtype(x))})};
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", gather_along_axis(Op::gather)},
      {"GatherElements", gather_along_axis(Op::gather_elements)},
      {"GatherND", gather_nd},
      {"Pad", pad},
      {"Slice", slice},
      {"Split", split},
      {"Trilu", triangle},
  };
}

}  // namespace tenon::onnx

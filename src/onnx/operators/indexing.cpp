#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

/// Input `index` or, in earlier opsets, the attribute `name`.
Array integer_list(Builder& builder, const Context& node, std::string_view name,
                   std::size_t index) {
  return node.has(name) ? integers(builder, ir::to_shape(node.integers(name))) : node.input(index);
}

/// Exporters write the largest integer for "to the end" in either direction, and ONNX Runtime
/// takes it so.
Array with_open_ends(Array ends, Array steps) {
  if (!ends.type().value || !steps.type().value || ends.shape() != steps.shape()) return ends;
  const Array given = ends.cast(DType::int64);
  const Array is_open = given.equals(Size(INT64_MAX)) | given.equals(Size(INT32_MAX));
  return where(!(is_open & (steps < 0)), given, Size(INT64_MIN));
}

Values slice(Builder& builder, const Context& node) {
  const Value x = node.input(0);
  Array starts = integer_list(builder, node, "starts", 1).with_intended_length();
  Array steps = node.optional_input(4).value_or(filled(builder, starts.shape(), 1, DType::int64));
  Array ends = with_open_ends(integer_list(builder, node, "ends", 2), steps);
  std::optional<Array> given = node.runtime_axes(3);
  const std::optional<Dims> listed = given ? std::nullopt : node.axes(3, builder.rank(x));
  const Size count = listed ? std::ssize(*listed) : starts.count();
  if (!given && !count.is_number()) given = iota(builder, count);
  if (given) {
    const auto spread = [&](Array values, std::int64_t fill) {
      return spread_over_axes(values, *given, builder.rank(x), integer(builder, fill));
    };
    return {builder.add(Op::slice,
                        {x, spread(starts, 0), spread(ends, INT64_MAX), spread(steps, 1)},
                        {{"axes", ir::all_axes(builder.rank(x))}})};
  }
  for (Array* list : {&starts, &ends, &steps}) {
    if (!list->count().is_number()) *list = list->reshape({count});
  }
  return {builder.add(Op::slice, {x, starts, ends, steps},
                      {{"axes", listed.value_or(ir::all_axes(count.number()))}})};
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
  require(node.integer("num_outputs", count) == count,
          "num_outputs is {}, but the node has {} outputs", node.integer("num_outputs", count),
          count);
  const Array given = node.has("split") || node.has_input(1)
                          ? integer_list(builder, node, "split", 1)
                          : integers(builder, {});
  if (given.count() == 0) return split_evenly(builder, x, axis, count);
  const Value lengths = given.reshape({count});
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
  if (const std::optional<Array> given = node.runtime_axes(3)) {
    const Array sides = Array(builder, amounts).reshape({2, given->count()});
    const auto spread = [&](int side) {
      return spread_over_axes(sides.at(0, side), *given, builder.rank(x), integer(builder, 0));
    };
    amounts = concat({spread(0), spread(1)}, 0);
  } else if (const auto axes = node.axes(3, builder.rank(x))) {
    amounts = spread_amounts(builder, amounts, *axes, builder.rank(x));
  }
  const std::optional<Value> given = node.optional_input(2);
  const Value fill = given && builder.type(*given).count() != 0
                         ? *given
                         : builder.scalar(node.real("value", 0), builder.dtype(x));
  return {builder.add(Op::pad, {x, amounts, fill}, {{"mode", node.text("mode", "constant")}})};
}

Values gather(Builder& /*builder*/, const Context& node) {
  return {node.input(0).gather(node.input(1), node.axis(node.input(0), 0))};
}

/// Indices that are only repeated over all later axes pick whole rows.
Values gather_elements(Builder& builder, const Context& node) {
  const Array x = node.input(0);
  const Array indices = node.input(1);
  const std::int64_t along = node.axis(x, 0);
  const Array once = unrepeated(indices);
  bool picks_rows = indices.rank() == x.rank() && once.shape() != indices.shape();
  for (std::int64_t axis = 0; picks_rows && axis < x.rank(); ++axis) {
    picks_rows = (axis == along || indices.size(axis) == x.size(axis)) &&
                 once.size(axis) == (axis > along ? 1 : indices.size(axis));
  }
  if (!picks_rows) return {x.gather_elements(indices, along)};
  const Array rows = once.reshape({once.shape().begin(), once.shape().begin() + along + 1});
  return {builder.add(Op::gather_nd, {x, rows.insert_axis(-1)}, {{"batch_axes", along}})};
}

Values gather_nd(Builder& builder, const Context& node) {
  return {builder.add(Op::gather_nd, node.all_inputs(),
                      {{"batch_axes", node.integer("batch_dims", 0)}})};
}

Values triangle(Builder& builder, const Context& node) {
  const Value x = node.input(0);
  const std::int64_t row_axis = from_front(-2, builder.rank(x));
  const Value shift = node.optional_input(1).value_or(integer(builder, 0)).scalar();
  const Value diagonal = builder.add(Op::add, {positions_along(builder, x, row_axis), shift});
  const Value columns = positions_along(builder, x, row_axis + 1);
  const Value kept =
      builder.add(Op::less_or_equal,
                  node.flag("upper", true) ? Values{diagonal, columns} : Values{columns, diagonal});
  return {builder.add(Op::select, {kept, x, builder.scalar(0, builder.dtype(x))})};
}

Values center_crop_or_pad(Builder& builder, const Context& node) {
  const Array x = node.input(0);
  const Dims axes = node.axes(2, x.rank()).value_or(ir::all_axes(x.rank()));
  const Array growth = node.input(1).reshape({std::ssize(axes)}).cast(DType::int64) -
                       x.sizes().gather(integers(builder, ir::to_shape(axes)));
  const Array before = growth / 2;
  const Value amounts =
      spread_amounts(builder, concat({before, growth - before}, 0), axes, x.rank());
  return {builder.add(Op::pad, {x, amounts, x.like(0)}, {{"mode", "constant"}})};
}

Values reverse_sequence(Builder& /*builder*/, const Context& node) {
  const std::int64_t time = node.integer("time_axis", 0);
  require((time == 0 || time == 1) && node.integer("batch_axis", 1) == 1 - time,
          "time_axis and batch_axis must be 0 and 1, in either order");
  return {reverse_steps(node.input(0).move_axis(time, 0), node.input(1)).move_axis(0, time)};
}

}  // namespace

Array reverse_steps(Array x, Array lengths) {
  const Array steps = iota(x.builder(), x.size(0)).along(0, x.rank());
  const Array ends = lengths.cast(DType::int64).reshape({x.size(1)}).along(1, x.rank());
  return x.gather_elements(select(steps < ends, ends - 1 - steps, steps).broadcast(x.shape()), 0);
}

Operators indexing_operators() {
  return {
      {"CenterCropPad", center_crop_or_pad},
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"Pad", pad},
      {"ReverseSequence", reverse_sequence},
      {"Slice", slice},
      {"Split", split},
      {"Trilu", triangle},
  };
}

}  // namespace tenon::onnx

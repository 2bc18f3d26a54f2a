#include <algorithm>

#include "base/elements.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

using Reducer = std::function<Value(Builder&, Value x, const Dims& axes)>;

Value drop_unless_kept(Builder& builder, const Context& node, Value reduced, const Dims& axes) {
  if (node.flag("keepdims", true)) return reduced;
  Shape shape;
  for (std::int64_t axis = 0; axis < builder.rank(reduced); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(builder.shape(reduced)[axis]);
  }
  return builder.reshape(reduced, shape);
}

/// Splits each axis into a pair, of which one has size 1, and reduces the second of every pair.
Item reduce_runtime_axes(const Context& node, const Reducer& reducer, Array x, Array axes,
                         DType dtype) {
  Array mask = axis_mask(axes, x.rank());
  if (!axes.count().is_number() && !node.flag("noop_with_empty_axes"))
    mask = mask | integer(x.builder(), axes.count()).equals(0);
  const Array kept = where(!mask, x.sizes(), 1);
  Dims seconds = ir::all_axes(x.rank());
  for (std::int64_t& axis : seconds) axis = 2 * axis + 1;
  const Array pairs = x.reshape_to(stack({kept, where(mask, x.sizes(), 1)}, 1).flat());
  const Array reduced = Array(x.builder(), reducer(x.builder(), pairs, seconds)).cast(dtype);
  if (node.flag("keepdims", true)) return reduced.reshape_to(kept);
  if (axes.count().is_number()) return reduced.reshape_to(sizes_without(kept, mask, axes.count()));
  return without_axes(reduced.reshape_to(kept), mask, 0, x.rank());
}

ItemLowering reduction(Reducer reducer) {
  return [reducer = std::move(reducer)](Builder& builder, const Context& node) -> Items {
    const Value x = node.input(0);
    const Value numbers = builder.dtype(x) == DType::boolean ? builder.cast(x, DType::uint8) : x;
    const bool none_is_all = !node.flag("noop_with_empty_axes");
    if (const std::optional<Array> given = node.runtime_axes(1))
      return {reduce_runtime_axes(node, reducer, {builder, numbers}, *given, builder.dtype(x))};
    Dims axes = node.axes(1, builder.rank(x)).value_or(Dims());
    if (axes.empty() && none_is_all) axes = ir::all_axes(builder.rank(x));
    const Value reduced = builder.cast(reducer(builder, numbers, axes), builder.dtype(x));
    return {Array(builder, drop_unless_kept(builder, node, reduced, axes))};
  };
}

ItemLowering plain(const std::string& kind) {
  return reduction([kind](Builder& builder, Value x, const Dims& axes) {
    return builder.reduce(x, kind, axes);
  });
}

Value as_real(Builder& builder, Value x) {
  return is_float(builder.dtype(x)) ? widened(builder, x) : builder.cast(x, DType::float64);
}

Value sum_of_squares(Builder& builder, Value x, const Dims& axes) {
  const Value wide = widened(builder, x);
  return builder.reduce(builder.add(Op::multiply, {wide, wide}), "sum", axes);
}

Value norm_1(Builder& builder, Value x, const Dims& axes) {
  return builder.reduce(builder.add(Op::absolute, {x}), "sum", axes);
}

Value norm_2(Builder& builder, Value x, const Dims& axes) {
  return builder.add(Op::sqrt, {sum_of_squares(builder, as_real(builder, x), axes)});
}

Value log_sum(Builder& builder, Value x, const Dims& axes) {
  return builder.add(Op::log, {builder.reduce(as_real(builder, x), "sum", axes)});
}

/// The largest element, made finite so that subtracting it from an infinity gives no NaN.
Value finite_peak(Builder& builder, Value x, const Dims& axes) {
  const double limit = largest_finite(builder.dtype(x));
  return builder.with_number(
      Op::minimum, builder.with_number(Op::maximum, builder.reduce(x, "maximum", axes), -limit),
      limit);
}

Value log_sum_exp(Builder& builder, Value input, const Dims& axes) {
  const Value x = as_real(builder, input);
  const Value peak = finite_peak(builder, x, axes);
  return builder.add(
      Op::add,
      {log_sum(builder, builder.add(Op::exp, {builder.add(Op::subtract, {x, peak})}), axes), peak});
}

Lowering position_of(const std::string& kind) {
  return [kind](Builder& builder, const Context& node) -> Values {
    const Dims axes{node.axis(node.input(0), 0)};
    const Value positions = builder.add(
        Op::reduce, {node.input(0)},
        {{"kind", kind}, {"axes", axes}, {"last", node.flag("select_last_index") ? 1 : 0}});
    return {drop_unless_kept(builder, node, positions, axes)};
  };
}

/// Applies `along_last` to the node's axis, which before opset 13 took in all later axes too.
Lowering rowwise(Value (*along_last)(Builder&, Value)) {
  return [along_last](Builder& builder, const Context& node) -> Values {
    const Value x = node.input(0);
    const std::int64_t last = builder.rank(x) - 1;
    const std::int64_t axis = node.axis(x, node.opset() < 13 ? 1 : -1);
    if (node.opset() < 13 && axis != last)
      return {builder.reshape(
          along_last(builder, builder.reshape(x, flattened(builder.shape(x), axis))),
          builder.shape(x))};
    return {builder.move_axis(along_last(builder, builder.move_axis(x, axis, last)), last, axis)};
  };
}

Value softmax(Builder& builder, Value x) { return builder.add(Op::softmax, {x}); }

Values unit_norm(Builder& builder, const Context& node) {
  const Value x = widened(builder, node.input(0));
  const std::int64_t order = node.integer("p", 2);
  require(order == 1 || order == 2, "p must be 1 or 2, not {}", order);
  const Value norm = (order == 1 ? norm_1 : norm_2)(builder, x, {node.axis(x, -1)});
  const Value scaled = builder.add(Op::select, {builder.with_number(Op::equal, norm, 0), norm,
                                                builder.add(Op::divide, {x, norm})});
  return {builder.cast(scaled, builder.dtype(node.input(0)))};
}

Lowering global_pool(const std::string& kind) {
  return [kind](Builder& builder, const Context& node) -> Values {
    Dims axes = ir::all_axes(builder.rank(node.input(0)));
    std::erase_if(axes, [](std::int64_t axis) { return axis < 2; });
    return {builder.reduce(node.input(0), kind, axes)};
  };
}

Value hardmax(Builder& builder, Value input) {
  const Array x(builder, input);
  const Array peak = x.apply(Op::reduce, {{"kind", "argmax"}, {"axes", Dims{x.rank() - 1}}});
  return iota(builder, x.size(-1)).equals(peak).cast(x.dtype());
}

Values global_norm(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0).widened();
  const double order = norm_order(node);
  Dims axes = ir::all_axes(x.rank());
  std::erase_if(axes, [](std::int64_t axis) { return axis < 2; });
  const Array sums(
      x.builder(),
      x.builder().reduce(x.apply(Op::absolute).combine(Op::power, x.like(order)), "sum", axes));
  return {sums.combine(Op::power, x.like(1 / order)).cast(node.input(0).dtype())};
}

}  // namespace

Value log_softmax(Builder& builder, Value input) {
  const Value x = widened(builder, input);
  const Dims axes{builder.rank(x) - 1};
  const Value peak = builder.reduce(x, "maximum", axes);
  // Not the same node as below, which would then have to be stored for its two readers.
  const Value shifted = builder.add(Op::negate, {builder.add(Op::subtract, {peak, x})});
  const Value total = log_sum(builder, builder.add(Op::exp, {shifted}), axes);
  return builder.cast(builder.add(Op::subtract, {builder.add(Op::subtract, {x, peak}), total}),
                      builder.dtype(input));
}

double norm_order(const Context& node) {
  return node.opset() < 2 && node.holds<float>("p") ? node.real("p", 2)
                                                    : static_cast<double>(node.integer("p", 2));
}

Value widened(Builder& builder, Value x) {
  return is_half(builder.dtype(x)) ? builder.cast(x, DType::float32) : x;
}

Operators reduction_operators() {
  return {
      {"ArgMax", position_of("argmax")},
      {"ArgMin", position_of("argmin")},
      {"GlobalAveragePool", global_pool("mean")},
      {"GlobalLpPool", global_norm},
      {"GlobalMaxPool", global_pool("maximum")},
      {"Hardmax", rowwise(hardmax)},
      {"LogSoftmax", rowwise(log_softmax)},
      {"LpNormalization", unit_norm},
      {"ReduceL1", reduction(norm_1)},
      {"ReduceL2", reduction(norm_2)},
      {"ReduceLogSum", reduction(log_sum)},
      {"ReduceLogSumExp", reduction(log_sum_exp)},
      {"ReduceMax", plain("maximum")},
      {"ReduceMean", plain("mean")},
      {"ReduceMin", plain("minimum")},
      {"ReduceProd", plain("product")},
      {"ReduceSum", plain("sum")},
      {"ReduceSumSquare", reduction(sum_of_squares)},
      {"Softmax", rowwise(softmax)},
  };
}

}  // namespace tenon::onnx

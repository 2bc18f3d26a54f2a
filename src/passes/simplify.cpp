#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "ir/primitives/slice.h"
#include "ir/primitives/window.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

using Replacement = std::optional<Value>;

Value reshaped(Rewriter& rewriter, Value x, const Shape& shape) {
  while (const Node* inner = rewriter.peek(x, Op::reshape)) x = inner->inputs[0];
  return rewriter.reshape(x, shape);
}

/// For a reshape that only joins neighbouring axes: those that make up each axis of the result.
std::optional<std::vector<Dims>> joined_axes(const Shape& from, const Shape& to) {
  std::vector<Dims> groups;
  std::int64_t next = 0;
  for (const Size& size : to) {
    Dims& group = groups.emplace_back();
    for (Size joined = 1; group.empty() || joined != size; ++next) {
      if (next == std::ssize(from)) return std::nullopt;
      joined = joined * from[next];
      group.push_back(next);
    }
  }
  return next == std::ssize(from) ? std::optional(groups) : std::nullopt;
}

/// transpose(reshape(transpose(x))) is reshape(transpose(x)) if the reshape only joins axes.
Replacement simplify_transpose(Rewriter& rewriter, const Node& node) {
  const Dims& permutation = node.attributes.integers("permutation");
  const Node* reshape = rewriter.peek(node.inputs[0], Op::reshape);
  if (reshape != nullptr && rewriter.peek(reshape->inputs[0], Op::transpose) != nullptr) {
    if (const auto groups =
            joined_axes(rewriter.shape(reshape->inputs[0]), rewriter.shape(reshape->output()))) {
      Dims spread;
      for (const std::int64_t axis : permutation)
        spread.insert(spread.end(), (*groups)[axis].begin(), (*groups)[axis].end());
      return reshaped(rewriter, transposed(rewriter, reshape->inputs[0], spread),
                      rewriter.shape(node.output()));
    }
  }
  return transposed(rewriter, node.inputs[0], permutation);
}

Replacement simplify_slice(Rewriter& rewriter, const Node& node) {
  const bool forward =
      std::ranges::all_of(ir::slice_axes(rewriter.graph().call(node)),
                          [](const ir::SliceAxis& axis) { return axis.step == Size(1); });
  return forward && rewriter.shape(node.output()) == rewriter.shape(node.inputs[0])
             ? Replacement(node.inputs[0])
             : std::nullopt;
}

/// Some neighbouring elements of a tensor along one axis.
struct Run {
  Value source;
  Size start, end;
};

std::optional<Run> run_along(const Rewriter& rewriter, Value value, std::int64_t axis) {
  const Node* slice = rewriter.peek(value, Op::slice);
  if (slice == nullptr || slice->attributes.integers("axes") != Dims{axis}) return std::nullopt;
  const auto [start, step, length] = ir::slice_axes(rewriter.graph().call(*slice))[axis];
  if (!start || !length || step != Size(1) || !start->is_number() || !length->is_number())
    return std::nullopt;
  return Run{slice->inputs[0], *start, *start + *length};
}

/// Puts together again what a split has parted.
Replacement simplify_concat(Rewriter& rewriter, const Node& node) {
  const std::int64_t axis = node.attributes.integer("axis");
  Values parts;
  for (const Value part : node.inputs) {
    const std::optional<Run> run = run_along(rewriter, part, axis);
    const std::optional<Run> before =
        parts.empty() ? std::nullopt : run_along(rewriter, parts.back(), axis);
    if (run && before && run->source == before->source && run->start == before->end)
      parts.back() = rewriter.slice(run->source, axis, before->start, run->end);
    else
      parts.push_back(part);
  }
  return parts == node.inputs ? std::nullopt : Replacement(rewriter.concat(parts, axis));
}

/// `x[i]` as a slice, which kernels can read where it lies. The gather reports a bad index.
Replacement simplify_gather(Rewriter& rewriter, const Node& node) {
  const std::int64_t axis = node.attributes.integer("axis");
  const Size size = rewriter.shape(node.inputs[0])[axis];
  const std::optional<Tensor>& indices = rewriter.type(node.inputs[1]).value;
  if (!indices || indices->size() != 1 || !size.is_number()) return std::nullopt;
  const std::int64_t index = elements_of<std::int64_t>(*indices)[0];
  if (index < -size.number() || index >= size.number()) return std::nullopt;
  const std::int64_t start = index < 0 ? index + size.number() : index;
  return rewriter.reshape(rewriter.slice(node.inputs[0], axis, start, start + 1),
                          rewriter.shape(node.output()));
}

Replacement simplify_pad(Rewriter& rewriter, const Node& node) {
  const bool none = std::ranges::all_of(rewriter.type(node.inputs[1]).sizes(),
                                        [](const auto& amount) { return amount == Size(0); });
  return none ? Replacement(node.inputs[0]) : std::nullopt;
}

/// Whether x is a count from 0 or more upwards, in any shape.
bool is_position(const Rewriter& rewriter, Value x) {
  if (const Node* reshape = rewriter.peek(x, Op::reshape)) x = reshape->inputs[0];
  const Node* range = rewriter.peek(x, Op::range);
  return range != nullptr && rewriter.number(range->inputs[0]).value_or(-1) >= 0 &&
         rewriter.number(range->inputs[2]).value_or(-1) > 0;
}

/// Does the arithmetic before repeating its operands, so that a mask over keys stays one row.
Replacement sink_broadcasts(Rewriter& rewriter, const Node& node) {
  Values inputs = node.inputs;
  for (Value& input : inputs) {
    const Node* broadcast = rewriter.peek(input, Op::broadcast);
    if (broadcast != nullptr && has_derived_shape(rewriter, *broadcast))
      input = broadcast->inputs[0];
  }
  if (inputs == node.inputs) return std::nullopt;
  return rewriter.broadcast(rewriter.repeat(node, inputs), rewriter.shape(node.output()));
}

Replacement simplify_elementwise(Rewriter& rewriter, const Node& node) {
  const Value first = node.inputs.front();
  const Value last = node.inputs.back();
  const bool commutes = node.op == Op::add || node.op == Op::multiply || node.op == Op::logical_and;
  // Constants go on the right, so that patterns need look on one side only.
  if (commutes && rewriter.is_constant(first) && !rewriter.is_constant(last) &&
      rewriter.dtype(first) == rewriter.dtype(last)) {
    const Value swapped = rewriter.repeat(node, {last, first});
    const Node* producer = rewriter.peek(swapped, node.op);
    return producer != nullptr ? simplify_elementwise(rewriter, *producer).value_or(swapped)
                               : swapped;
  }
  const bool by_one =
      (node.op == Op::multiply || node.op == Op::divide || node.op == Op::logical_and) &&
      number_beside(rewriter, last, first) == 1.0;
  if ((by_one || node.op == Op::cast) && rewriter.dtype(first) == rewriter.dtype(node.output()))
    return first;
  if (node.op == Op::less_or_equal && rewriter.number(first) == 0.0 &&
      is_position(rewriter, last)) {
    return rewriter.broadcast(rewriter.scalar(1, DType::boolean), rewriter.shape(node.output()));
  }
  return sink_broadcasts(rewriter, node);
}

Replacement simplify_broadcast(Rewriter& rewriter, const Node& node) {
  if (!has_derived_shape(rewriter, node)) return std::nullopt;
  const Node* inner = rewriter.peek(node.inputs[0], Op::broadcast);
  return rewriter.broadcast(inner != nullptr ? inner->inputs[0] : node.inputs[0],
                            rewriter.shape(node.output()));
}

/// Drops the taps at either end of a window that are over padding at every position, as those of a
/// dilated filter on a small image are.
Replacement crop_window(Rewriter& rewriter, const Node& node) {
  const bool is_pool = node.op == Op::pool;
  if (is_pool &&
      (node.attributes.flag("ceil") || ir::pool_kind(node.attributes) == ir::PoolKind::padded_mean))
    return std::nullopt;
  const std::vector<ir::WindowAxis> axes = ir::window_axes(rewriter.graph().call(node));
  Values inputs = node.inputs;
  Dims taps, pads(2 * axes.size());
  bool is_cropped = false;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto& [input, output, length, before, after, stride, dilation] = axes[i];
    if (!ir::is_static(Shape{input, length, before, after}) || input == 0) return std::nullopt;
    const std::int64_t count = length.number(), start = before.number();
    const std::int64_t unreached = start - (output.number() - 1) * stride;
    const std::int64_t first = std::clamp<std::int64_t>(tenon::ceil_divide(unreached, dilation), 0,
                                                        std::min(start / dilation, count - 1));
    const std::int64_t end =
        std::clamp(tenon::ceil_divide(start + input.number(), dilation),
                   std::max(count - after.number() / dilation, first + 1), count);
    taps.push_back(end - first);
    pads[i] = start - first * dilation;
    pads[axes.size() + i] = after.number() - (count - end) * dilation;
    if (end - first == count) continue;
    is_cropped = true;
    if (!is_pool) inputs[1] = rewriter.slice(inputs[1], std::ssize(taps), first, end);
  }
  if (!is_cropped) return std::nullopt;
  ir::Attributes attributes = node.attributes.with("padding", "explicit").with("pads", pads);
  if (is_pool) attributes.set("taps", taps);
  return rewriter.add(node.op, inputs, attributes);
}

Replacement simplify_node(Rewriter& rewriter, const Node& node) {
  switch (node.op) {
    case Op::reshape:
      if (!has_derived_shape(rewriter, node)) return std::nullopt;
      return reshaped(rewriter, node.inputs[0], rewriter.shape(node.output()));
    case Op::transpose: return simplify_transpose(rewriter, node);
    case Op::slice: return simplify_slice(rewriter, node);
    case Op::concat: return simplify_concat(rewriter, node);
    case Op::gather: return simplify_gather(rewriter, node);
    case Op::pad: return simplify_pad(rewriter, node);
    case Op::broadcast: return simplify_broadcast(rewriter, node);
    case Op::convolution:
    case Op::pool: return crop_window(rewriter, node);
    default: return is_elementwise(node.op) ? simplify_elementwise(rewriter, node) : std::nullopt;
  }
}

}  // namespace

Graph simplify(const Graph& graph) { return rewrite(graph, simplify_node); }

Graph relax_transposes(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node) -> Replacement {
    if (node.op != Op::transpose) return std::nullopt;
    Dims moved = node.attributes.integers("permutation");
    std::erase_if(moved,
                  [&](std::int64_t axis) { return rewriter.shape(node.inputs[0])[axis] == 1; });
    if (!std::ranges::is_sorted(moved)) return std::nullopt;
    return rewriter.reshape(node.inputs[0], rewriter.shape(node.output()));
  });
}

}  // namespace tenon::passes

#include "passes/layout/reordering.h"

#include <algorithm>
#include <array>

#include "passes/fusion/strided_view.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// A reshape may split any axis, and join those that are neighbours on both sides of the
/// transposition. Axes of size 1 stay where they are.
std::optional<Dims> permutation_after_reshape(const Shape& from, const Shape& to,
                                              const Dims& permutation) {
  std::vector<ReshapeSegment> segments = reshape_segments(from, to);
  Dims lying = ir::inverse_of(permutation);
  std::erase_if(lying, [&](std::int64_t axis) { return from[axis] == 1; });
  for (const ReshapeSegment& segment : segments) {
    if (segment.from.empty() || std::ranges::search(lying, segment.from).empty())
      return std::nullopt;
  }
  std::ranges::sort(segments, {},
                    [&](const ReshapeSegment& segment) { return permutation[segment.from[0]]; });
  Dims order = ir::all_axes(std::ssize(to));
  std::size_t place = 0;
  for (const ReshapeSegment& segment : segments) {
    for (const std::int64_t axis : segment.to) {
      while (to[place] == 1) ++place;
      order[place++] = axis;
    }
  }
  return ir::inverse_of(order);
}

Shape in_order(const Shape& shape, const Dims& order) {
  Shape result;
  for (const std::int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

Value permuted_amounts(Rewriter& rewriter, Value amounts, const Dims& inverse) {
  Shape picks = ir::to_shape(inverse);
  for (const std::int64_t axis : inverse) picks.emplace_back(axis + std::ssize(inverse));
  return rewriter.add(Op::gather,
                      {rewriter.reshape(amounts, {std::ssize(picks)}), rewriter.sizes(picks)},
                      {{"axis", 0}});
}

ir::Attributes permuted_axes(const Node& node, const Dims& permutation) {
  ir::Attributes attributes = node.attributes;
  if (attributes.has("axis")) attributes.set("axis", permutation[attributes.integer("axis")]);
  if (!attributes.has("axes")) return attributes;
  Dims axes = composed(permutation, attributes.integers("axes"));
  if (category_of(node.op) == ir::Category::reduction) std::ranges::sort(axes);
  return attributes.with("axes", axes);
}

Value reordered_operand(Rewriter& rewriter, Value x, const Reordering& reordering) {
  if (rewriter.rank(x) == 0) return x;
  Shape shape = rewriter.shape(x);
  shape.insert(shape.begin(), reordering.operands.size() - shape.size(), 1);
  return rewriter.reshape(transposed(rewriter, x, operand_order(reordering, rewriter.rank(x))),
                          in_order(shape, ir::inverse_of(reordering.operands)));
}

/// Folding may have taught the new graph more about the sizes, so this looks at them afresh.
Value add_reordered_reshape(Rewriter& rewriter, const Node& node, const Values& inputs,
                            const Reordering& reordering) {
  const Value plain = rewriter.repeat(node, inputs);
  const Node* reshape = rewriter.peek(plain, Op::reshape);
  if (reshape == nullptr || !has_derived_shape(rewriter, *reshape)) return plain;
  const std::optional<Dims> permutation = permutation_after_reshape(
      rewriter.shape(inputs[0]), rewriter.shape(plain), reordering.operands);
  if (!permutation) return plain;
  const Value reshaped =
      rewriter.reshape(reordered_operand(rewriter, inputs[0], reordering),
                       in_order(rewriter.shape(plain), ir::inverse_of(*permutation)));
  return transposed(rewriter, reshaped, *permutation);
}

}  // namespace

Dims composed(const Dims& first, const Dims& second) {
  Dims result;
  for (const std::int64_t axis : second) result.push_back(first[axis]);
  return result;
}

std::size_t reorderable_operands(const Node& node) {
  if (is_elementwise(node.op) || node.op == Op::concat) return node.inputs.size();
  if (node.op == Op::softmax || node.op == Op::normalize)
    return node.attributes.has("axes") ? 1 : 0;
  constexpr std::array others{Op::reshape, Op::slice, Op::pad, Op::reduce, Op::resize};
  return std::ranges::count(others, node.op);
}

std::optional<Reordering> reordering_from(const Graph& graph, const Node& node,
                                          const Dims& operands) {
  if (node.op != Op::reshape) return Reordering{operands, operands};
  const std::optional<Dims> result =
      permutation_after_reshape(graph.shape(node.inputs[0]), graph.shape(node.output()), operands);
  return result ? std::optional(Reordering{operands, *result}) : std::nullopt;
}

std::optional<Reordering> reordering_to(const Graph& graph, const Node& node, const Dims& result) {
  if (node.op != Op::reshape) return Reordering{result, result};
  const std::optional<Dims> operands =
      permutation_after_reshape(graph.shape(node.output()), graph.shape(node.inputs[0]), result);
  return operands ? reordering_from(graph, node, *operands) : std::nullopt;
}

Dims operand_order(const Reordering& reordering, std::int64_t rank) {
  const std::int64_t lacking = std::ssize(reordering.operands) - rank;
  Dims order;
  for (const std::int64_t axis : ir::inverse_of(reordering.operands)) {
    if (axis >= lacking) order.push_back(axis - lacking);
  }
  return order;
}

Value add_reordered(Rewriter& rewriter, const Node& node, Values inputs,
                    const Reordering& reordering) {
  if (node.op == Op::reshape) return add_reordered_reshape(rewriter, node, inputs, reordering);
  for (Value& input : std::span(inputs).first(reorderable_operands(node)))
    input = reordered_operand(rewriter, input, reordering);
  if (node.op == Op::pad)
    inputs[1] = permuted_amounts(rewriter, inputs[1], ir::inverse_of(reordering.operands));
  return rewriter.transpose(rewriter.add(node.op, inputs, permuted_axes(node, reordering.operands)),
                            reordering.result);
}

}  // namespace tenon::passes

#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// The permutation to move past `node`. It must be on an operand that is as large as the result, or
/// on all operands that are not constants, or else the move would add work.
const Dims* permutation_to_sink(const Rewriter& rewriter, const Node& node) {
  const std::size_t candidates =
      is_elementwise(node.op) || node.op == Op::concat ? node.inputs.size() : 1;
  const Dims* common = nullptr;
  bool shared = true;
  for (const Value input : std::span(node.inputs).first(candidates)) {
    if (rewriter.is_constant(input)) continue;
    const Node* transpose = rewriter.rank(input) == rewriter.rank(node.output())
                                ? rewriter.peek(input, Op::transpose)
                                : nullptr;
    const Dims* permutation =
        transpose != nullptr ? &transpose->attributes.integers("permutation") : nullptr;
    if (permutation != nullptr && rewriter.shape(input) == rewriter.shape(node.output()))
      return permutation;
    shared = shared && permutation != nullptr && (common == nullptr || *common == *permutation);
    common = permutation;
  }
  return shared ? common : nullptr;
}

Value permuted_amounts(Rewriter& rewriter, Value amounts, const Dims& inverse) {
  Shape picks = ir::to_shape(inverse);
  for (const std::int64_t axis : inverse) picks.emplace_back(axis + std::ssize(inverse));
  return rewriter.add(Op::gather,
                      {rewriter.reshape(amounts, {std::ssize(picks)}), rewriter.sizes(picks)},
                      {{"axis", 0}});
}

ir::Attributes permuted_axes(const Node& node, const Dims& permutation) {
  if (node.op == Op::concat)
    return node.attributes.with("axis", permutation[node.attributes.integer("axis")]);
  if (!node.attributes.has("axes")) return node.attributes;
  Dims axes = node.attributes.integers("axes");
  for (std::int64_t& axis : axes) axis = permutation[axis];
  if (node.op != Op::resize && node.op != Op::slice) std::ranges::sort(axes);
  ir::Attributes attributes = node.attributes.with("axes", axes);
  if (attributes.has("group")) attributes.set("axis", permutation[attributes.integer("axis")]);
  return attributes;
}

std::optional<Value> sink(Rewriter& rewriter, const Node& node) {
  if (node.op == Op::transpose)
    return transposed(rewriter, node.inputs[0], node.attributes.integers("permutation"));
  const bool on_all = is_elementwise(node.op) || node.op == Op::concat;
  const bool names_axes =
      category_of(node.op) == ir::Category::reduction && node.attributes.has("axes");
  if (!on_all && !names_axes && node.op != Op::resize && node.op != Op::slice && node.op != Op::pad)
    return std::nullopt;
  const Dims* permutation = permutation_to_sink(rewriter, node);
  if (permutation == nullptr) return std::nullopt;
  const Dims inverse = ir::inverse_of(*permutation);
  Values inputs = node.inputs;
  for (Value& input : std::span(inputs).first(on_all ? inputs.size() : 1)) {
    if (is_elementwise(node.op) && rewriter.rank(input) == 0) continue;
    input = transposed(rewriter, rewriter.with_rank(input, std::ssize(inverse)), inverse);
  }
  if (node.op == Op::pad) inputs[1] = permuted_amounts(rewriter, inputs[1], inverse);
  return rewriter.transpose(rewriter.add(node.op, inputs, permuted_axes(node, *permutation)),
                            *permutation);
}

}  // namespace

Graph sink_transposes(const Graph& graph) { return rewrite(graph, sink); }

}  // namespace tenon::passes

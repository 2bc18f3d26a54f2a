#include "cpu/widen.h"

#include "base/elements.h"
#include "ir/primitives/scatter.h"
#include "passes/quantized.h"
#include "passes/row_axes.h"
#include "passes/split_windows.h"

namespace tenon::cpu {
namespace {

/// Widening a whole table would cost more than the few rows that are picked from it, or put into
/// it.
bool moves_as_stored(const passes::Rewriter& rewriter, const ir::Node& node,
                     const ir::Values& inputs) {
  if (node.op == ir::Op::scatter)
    return !ir::scatter_combiner(node.attributes) &&
           rewriter.dtype(inputs[0]) == rewriter.dtype(inputs[2]);
  return node.op == ir::Op::gather || node.op == ir::Op::gather_elements ||
         node.op == ir::Op::gather_nd;
}

ir::Values widen_node(passes::Rewriter& rewriter, const ir::Node& node, ir::Values inputs) {
  if (ir::is_quantized_product(node) && rewriter.dtype(inputs[0]) != DType::int8) {
    const ir::Node product{node.op, node.attributes, inputs, {}, {}};
    return {passes::widened_product(rewriter, product, DType::float32)};
  }
  // A cache keeps its type, or it could not be updated in place.
  if (node.op == ir::Op::update && rewriter.graph().producer(inputs[0]) == nullptr) {
    inputs[1] = rewriter.cast(inputs[1], rewriter.dtype(inputs[0]));
    return rewriter.add_node(node.op, inputs, node.attributes);
  }
  if (moves_as_stored(rewriter, node, inputs))
    return rewriter.add_node(node.op, inputs, node.attributes);
  for (ir::Value& input : inputs) {
    if (node.op != ir::Op::sizes && is_half(rewriter.dtype(input)))
      input = rewriter.cast(input, DType::float32);
  }
  ir::Attributes attributes = node.attributes;
  if (node.op != ir::Op::cast) attributes.erase("dtype");
  if (node.op == ir::Op::softmax || node.op == ir::Op::normalize)
    return {passes::flatten_rows(rewriter, {node.op, attributes, inputs, {}, {}})};
  return rewriter.add_node(node.op, inputs, attributes);
}

}  // namespace

ir::Graph widen(const ir::Graph& graph) {
  return passes::split_pools(passes::translate(graph, widen_node));
}

}  // namespace tenon::cpu

#include "passes/quantized.h"

#include <algorithm>

namespace tenon::passes {

Value quantized_product(Rewriter& rewriter, const Node& product, const Quantized& input,
                        const Quantized& weights) {
  const Value sums = rewriter.add(product.op, {input.steps, weights.steps},
                                  product.attributes.with("quantized", 1));
  const Value scales = rewriter.add(Op::multiply, {weights.scale, input.scale});
  return rewriter.add(Op::multiply, {sums, scales});
}

bool has_quantized_products(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), ir::is_quantized_product);
}

Value widened_product(Rewriter& rewriter, const Node& product, DType dtype) {
  ir::Attributes attributes = product.attributes.with("dtype", "float32");
  attributes.erase("quantized");
  return rewriter.add(
      product.op,
      {rewriter.cast(product.inputs[0], dtype), rewriter.cast(product.inputs[1], dtype)},
      attributes);
}

}  // namespace tenon::passes

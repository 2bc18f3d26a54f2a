#include <algorithm>
#include <utility>

#include "base/elements.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// The way from a product with constant weights to one operand of an attention.
struct Projection {
  std::size_t operand;
  const Node* product;
  std::optional<Value> bias;
  /// The reshapes and transpositions on the way, last first.
  std::vector<const Node*> views;
};

std::optional<Projection> trace(const Rewriter& rewriter, const Node& attention,
                                std::size_t operand) {
  Projection projection{operand, nullptr, {}, {}};
  for (Value value = attention.inputs[operand]; rewriter.has_one_use(value);) {
    const Node* node = rewriter.graph().producer(value);
    if (node == nullptr) break;
    if (node->op == Op::matmul && rewriter.is_constant(node->inputs[1]) &&
        rewriter.rank(node->inputs[1]) == 2) {
      projection.product = node;
      return projection;
    }
    if (projection.bias) break;
    if (node->op == Op::reshape || node->op == Op::transpose) {
      projection.views.push_back(node);
    } else if (node->op == Op::add && rewriter.is_constant(node->inputs[1]) &&
               rewriter.shape(value) == rewriter.shape(node->inputs[0]) &&
               rewriter.rank(value) > 0 &&
               rewriter.shape(node->inputs[1]) == Shape{rewriter.shape(value).back()}) {
      projection.bias = node->inputs[1];
    } else {
      break;
    }
    value = node->inputs[0];
  }
  return std::nullopt;
}

Value merged_product(Rewriter& rewriter, const std::vector<Projection>& projections) {
  const Value x = projections[0].product->inputs[0];
  Values weights;
  Values biases;
  rewriter.origins.clear();
  for (const Projection& projection : projections) {
    merge(rewriter.origins, projection.product->origins);
    weights.push_back(projection.product->inputs[1]);
    const Tensor zeros =
        make_tensor(rewriter.dtype(x), {rewriter.shape(weights.back())[0].number()},
                    std::vector<double>(rewriter.shape(weights.back())[0].number()));
    biases.push_back(projection.bias ? rewriter.cast(*projection.bias, rewriter.dtype(x))
                                     : rewriter.constant(zeros));
  }
  const Value product = rewriter.add(Op::matmul, {x, rewriter.concat(weights, 0)});
  const bool biased = std::ranges::any_of(
      projections, [](const Projection& projection) { return projection.bias.has_value(); });
  return biased ? rewriter.add(Op::add, {product, rewriter.concat(biases, 0)}) : product;
}

std::optional<Value> merge_at(Rewriter& rewriter, const Node& node) {
  if (node.op != Op::attention) return std::nullopt;
  // Keys and values share their source even in cross attention, so the keys' source is the one.
  std::vector<Projection> projections;
  const std::optional<Projection> keys = trace(rewriter, node, 1);
  for (std::size_t operand = 0; keys && operand < 3; ++operand) {
    const std::optional<Projection> projection = trace(rewriter, node, operand);
    if (projection && projection->product->inputs[0] == keys->product->inputs[0])
      projections.push_back(*projection);
  }
  if (projections.size() < 2) return std::nullopt;
  const Value merged = merged_product(rewriter, projections);
  Values inputs = node.inputs;
  Size start = 0;
  for (const Projection& projection : projections) {
    const Size end = start + rewriter.shape(projection.product->output()).back();
    Value part = rewriter.slice(merged, rewriter.rank(merged) - 1, std::exchange(start, end), end);
    for (auto view = projection.views.rbegin(); view != projection.views.rend(); ++view) {
      Values operands = (*view)->inputs;
      operands[0] = part;
      part = rewriter.repeat(**view, operands);
    }
    inputs[projection.operand] = part;
  }
  rewriter.origins = node.origins;
  return rewriter.repeat(node, inputs);
}

}  // namespace

Graph merge_projections(const Graph& graph) { return rewrite(graph, merge_at); }

}  // namespace tenon::passes

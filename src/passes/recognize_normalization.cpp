#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

const Node* match_mean(Rewriter& rewriter, Value value) {
  const Node* mean = rewriter.match(value, Op::reduce);
  return mean != nullptr && mean->attributes.text("kind") == "mean" ? mean : nullptr;
}

/// Matches x / sqrt(mean(x * x) + epsilon), where x may be y - mean(y).
std::optional<Value> recognize_quotient(Rewriter& rewriter, Value x, Value deviation) {
  const Node* root = rewriter.match(deviation, Op::sqrt);
  const Node* sum = root != nullptr ? rewriter.match(root->inputs[0], Op::add) : nullptr;
  if (sum == nullptr) return std::nullopt;
  const std::optional<double> epsilon = number_beside(rewriter, sum->inputs[1], sum->inputs[0]);
  const Node* variance = match_mean(rewriter, sum->inputs[0]);
  const Node* square =
      variance != nullptr ? rewriter.match(variance->inputs[0], Op::multiply) : nullptr;
  if (!epsilon || square == nullptr || square->inputs != Values{x, x}) return std::nullopt;
  const Dims& axes = variance->attributes.integers("axes");
  const Node* difference = rewriter.peek(x, Op::subtract);
  const Node* mean = difference != nullptr ? match_mean(rewriter, difference->inputs[1]) : nullptr;
  const bool centered = mean != nullptr && mean->inputs[0] == difference->inputs[0] &&
                        mean->attributes.integers("axes") == axes;
  if (centered) x = rewriter.match(x, Op::subtract)->inputs[0];
  ir::Attributes attributes{{"epsilon", *epsilon}, {"centered", centered ? 1 : 0}};
  if (axes != Dims{rewriter.rank(x) - 1}) attributes.set("axes", axes);
  return rewriter.add(Op::normalize, {x}, attributes);
}

std::optional<Value> replace_normalization(Rewriter& rewriter, const Node& node) {
  if (node.op == Op::divide) return recognize_quotient(rewriter, node.inputs[0], node.inputs[1]);
  if (node.op != Op::multiply) return std::nullopt;
  for (const int side : {1, 0}) {
    const Node* inverse = rewriter.match(node.inputs[side], Op::divide);
    if (inverse == nullptr ||
        number_beside(rewriter, inverse->inputs[0], inverse->inputs[1]) != 1.0)
      continue;
    if (const auto result = recognize_quotient(rewriter, node.inputs[1 - side], inverse->inputs[1]))
      return result;
  }
  return std::nullopt;
}

}  // namespace

Graph recognize_normalization(const Graph& graph) { return rewrite(graph, replace_normalization); }

}  // namespace tenon::passes

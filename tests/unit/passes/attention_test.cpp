#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "base/elements.h"
#include "graph_text.h"
#include "passes/passes.h"
#include "passes/summarize_masks.h"

namespace tenon::passes {
namespace {

const PassTest recognizing{
    recognize_attention,
    "q: float32[1, m, 2, 8]; k: float32[1, n, 2, 8]; v: float32[1, n, 2, 4];"
    "bias: float32[1, 2, m, n]; padding: float32[1, 1, 1, n];"
    "causal: bool[1, 1, m, n]; padded: bool[1, 1, 1, n];"
    "queries = transpose(q, permutation=[0, 2, 1, 3]); keys = transpose(k, permutation=[0, 2, 1, "
    "3]);"
    "values = transpose(v, permutation=[0, 2, 3, 1]); zero = float32[1, 1, 1, 1]{0};"};

/// `scores` are in terms of the product s.
std::string written(const std::string& scores) {
  return "s = matmul(queries, keys); matmul(softmax(" + scores + "), values)";
}

std::string fused(const std::string& rest, int zero_empty_rows = 0) {
  return "transpose(attention(q, k, v, " + rest +
         ", zero_empty_rows=" + std::to_string(zero_empty_rows) + "), permutation=[0, 2, 1, 3])";
}

TEST(RecognizeAttention, GathersTheScales) {
  recognizing.rewrites(written("divide(s, 8)"), fused("scale=0.125"));
  recognizing.rewrites(
      "queries = multiply(queries, 0.5); keys = multiply(keys, 0.5);" + written("s"),
      fused("scale=0.25"));
  recognizing.rewrites(written("multiply(add(s, padding), 2)"),
                       fused("multiply(padding, 2), scale=2.0"));
}

TEST(RecognizeAttention, LeavesAScaleThatKeepsAnOperandInRange) {
  recognizing.rewrites(
      "queries = multiply(queries, 1e-6);" + written("s"),
      "q = transpose(multiply(queries, 1e-6), permutation=[0, 2, 1, 3]);" + fused("scale=1.0"));
  recognizing.keeps(written("multiply(s, 0)"));
  recognizing.keeps(written("multiply(s, inf)"));
}

TEST(RecognizeAttention, AddsMasksUpAndKeepsThemSmall) {
  recognizing.rewrites(written("add(padding, add(s, bias))"),
                       fused("add(bias, padding), scale=1.0"));
  recognizing.rewrites(written("subtract(s, padding)"), fused("negate(padding), scale=1.0"));
  recognizing.keeps(written("subtract(padding, s)"));
  recognizing.rewrites(written("add(s, broadcast(padding, [1, 2, m, n]))"),
                       fused("padding, scale=1.0"));
}

TEST(RecognizeAttention, AFillReplacesItsScore) {
  recognizing.rewrites(written("select(causal, s, -inf)"),
                       fused("zero, causal, float32[1, 1, 1, 1]{-inf}, scale=1.0"));
  recognizing.rewrites(written("select(padded, -3, s)"),
                       fused("zero, not(padded), float32[1, 1, 1, 1]{-3}, scale=1.0"));
  recognizing.rewrites(written("select(causal, s, bias)"), fused("zero, causal, bias, scale=1.0"));
}

TEST(RecognizeAttention, FillsMeetOnlyWhatComesAfterThem) {
  recognizing.rewrites(written("add(select(causal, s, -1e9), padding)"),
                       fused("padding, causal, add(-1e9, padding), scale=1.0"));
  recognizing.rewrites(written("select(causal, add(s, padding), -1e9)"),
                       fused("padding, causal, float32[1, 1, 1, 1]{-1e9}, scale=1.0"));
  recognizing.rewrites(written("divide(select(causal, s, -8), 4)"),
                       fused("zero, causal, float32[1, 1, 1, 1]{-2}, scale=0.25"));
  recognizing.rewrites(
      written("select(padded, -inf, select(causal, s, -1e9))"),
      fused("zero, and(causal, not(padded)), select(padded, -inf, -1e9), scale=1.0"));
}

TEST(RecognizeAttention, TakesInTheGuardAgainstEmptyRows) {
  const std::string weights = "w = softmax(add(matmul(queries, keys), bias));";
  recognizing.rewrites(weights + "matmul(select(is_nan(w), 0, w), values)",
                       fused("bias, scale=1.0", 1));
  recognizing.keeps(weights + "matmul(select(is_nan(w), 1, w), values)");
  recognizing.keeps(weights + "matmul(select(is_nan(bias), 0, w), values)");
}

TEST(RecognizeAttention, ACapComesBeforeTheMask) {
  recognizing.rewrites(written("add(multiply(tanh(divide(s, 32)), 8), padding)"),
                       fused("padding, scale=0.25, softcap=8.0"));
  recognizing.keeps(written("multiply(tanh(add(s, padding)), 8)"));
  recognizing.keeps(written("multiply(tanh(s), -8)"));
}

TEST(RecognizeAttention, HeadsThatAreRepeatedInTurnAreNotGroups) {
  const PassTest sharing{recognize_attention,
                         "q: float32[b, m, 6, 8]; k: float32[b, n, 2, 8]; v: float32[b, n, 2, 8];"};
  const auto repeated = [](const std::string& one, const std::string& many) {
    std::string text;
    for (const std::string x : {"k", "v"}) {
      text += x + " = reshape(broadcast(reshape(" + x + ", [b, n, " + one + ", 8]), [b, n, " +
              many + ", 8]), [b, n, 6, 8]);";
    }
    return text + "attention(q, k, v, scale=1.0)";
  };
  sharing.keeps(repeated("1, 2", "3, 2"));
}

TEST(RecognizeAttention, NotWhatOnlyLooksLikeIt) {
  recognizing.keeps(written("s") + "; s");
  recognizing.keeps(written("tanh(s)"));
  recognizing.keeps(written("multiply(s, bias)"));
  recognizing.keeps(written("multiply(s, float32[2, 1, 1]{1, 1e6})"));
  recognizing.keeps(written("reshape(add(reshape(s, [1, 2, n, m]), 1), [1, 2, m, n])"));
  recognizing.keeps(written("select(less(s, 0), -inf, s)"));
  recognizing.keeps(written("cast(add(cast(s, dtype=float64), float64[]{-1e9}), dtype=float32)"));
}

const PassTest merging{merge_projections,
                       "x: float32[1, n, 1, 4]; y: float32[1, n, 1, 4];"
                       "a = float32[2, 4]{1}; b = float32[2, 4]{2}; c = float32[2, 4]{3};"};
const std::string attend = "attention(q, k, v, scale=1.0, zero_empty_rows=0)";

std::string part(const std::string& name, int start) {
  return name + " = slice(all, [" + std::to_string(start) + "], [" + std::to_string(start + 2) +
         "], [1], axes=[3]);";
}

TEST(MergeProjections, OfOneTensor) {
  merging.rewrites(
      "q = matmul(x, a); k = add(matmul(x, b), float32[2]{5, 6}); v = matmul(x, c);" + attend,
      "all = add(matmul(x, concat(a, b, c, axis=0)), float32[6]{-0, -0, 5, 6, -0, -0});" +
          part("q", 0) + part("k", 2) + part("v", 4) + attend);
  merging.rewrites("q = matmul(y, a); k = matmul(x, b); v = matmul(x, c);" + attend,
                   "q = matmul(y, a); all = matmul(x, concat(b, c, axis=0));" + part("k", 0) +
                       part("v", 2) + attend);
}

TEST(MergeProjections, NotThoseWithOtherReadersOrSteps) {
  merging.keeps("q = matmul(y, a); k = matmul(x, b); v = matmul(x, c); v;" + attend);
  merging.keeps("q = matmul(y, a); k = matmul(x, b); v = relu(matmul(x, c));" + attend);
}

TEST(MergeProjections, ThoseThatAreBroadcast) {
  const auto spread = [](const std::string& name) {
    return "add(big, transpose(reshape(" + name +
           ", [1, n, 1, 2, 1]), permutation=[0, 1, 2, 4, 3]));";
  };
  const std::string uses = spread("q") + spread("k") + "big";
  merging.rewrites("big: float32[1, n, 1, 5, 2]; q = matmul(x, a); k = matmul(x, b);" + uses,
                   "big: float32[1, n, 1, 5, 2]; all = matmul(x, concat(a, b, axis=0));" +
                       part("q", 0) + part("k", 2) + uses);
}

TEST(MergeProjections, AlternatesAGateWithWhatItGates) {
  const std::string paired =
      "all = matmul(x, float32[4, 4]{1, 1, 1, 1, 2, 2, 2, 2});"
      "multiply(relu(slice(all, [0], [4], [2], axes=[3])), slice(all, [1], [4], [2], axes=[3]))";
  const std::string split = "all = matmul(x, concat(a, b, axis=0));" + part("q", 0) + part("k", 2);
  merging.rewrites("multiply(relu(matmul(x, a)), matmul(x, b))", paired);
  merging.rewrites(split + "multiply(relu(q), k)", paired);
  merging.keeps(split + "multiply(relu(q), k); softmax(q)");
}

const PassTest summarizing{[](const Graph& graph) {
                             return rewrite(graph, [](Rewriter& rewriter, const Node& node) {
                               return node.op == Op::attention ? with_mask_spans(rewriter, node)
                                                               : std::nullopt;
                             });
                           },
                           "q: float32[1, n, 2, 8]; lengths: int32[1]; mask: float32[1, 1, n, n];"
                           "bias: float32[1, 2, n, n]; padding: float32[1, 1, 1, n];"};

TEST(MaskSpans, AreForMasksThatDifferByQueryButNotByHead) {
  summarizing.rewrites("attention(q, q, q, mask, lengths, scale=1.0)",
                       "attention(q, q, q, mask, mask_spans(mask), lengths, scale=1.0)");
  summarizing.keeps("attention(q, q, q, bias, scale=1.0)");
  summarizing.keeps("attention(q, q, q, padding, scale=1.0)");
}

TEST(MaskSpans, DescribeRegularRowsOnly) {
  const Graph graph = rewrite(
      parse_graph(
          "mask_spans(float32[1, 1, 4, 4]{-9, 0, 0, -9, -9, -9, -9, -9, 0, -9, 0, 0, -8, 0, "
          "0, -9})"),
      [](Rewriter&, const Node&) { return std::nullopt; });
  const auto spans = elements_of<std::int64_t>(graph.type(graph.outputs()[0].value).value.value());
  const auto outside = [&](std::size_t row) {
    return std::bit_cast<float>(static_cast<std::int32_t>(spans[4 * row + 2]));
  };
  EXPECT_EQ(spans[0], 1);
  EXPECT_EQ(spans[1], 1);
  EXPECT_EQ(outside(0), -9);
  EXPECT_EQ(spans[4], std::numeric_limits<std::int32_t>::max());
  EXPECT_EQ(outside(1), -9);
  EXPECT_TRUE(std::isnan(outside(2)));
  EXPECT_TRUE(std::isnan(outside(3)));
}

TEST(AttentionRule, RefusesWhatDoesNotFit) {
  const std::string inputs =
      "q: float32[2, 5, 4, 8]; k: float32[2, 7, 3, 8]; n: int32[2]; three: int32[3];";
  EXPECT_NO_THROW(parse_graph(inputs + "attention(q, q, q, n, n, scale=1.0, ahead=0)"));
  for (const std::string call : {"q, k, k", "q, q, q, three", "q, q, q, n, n, n",
                                 "q, q, q, behind=-1", "q, q, q, softcap=-1.0"})
    EXPECT_ANY_THROW(parse_graph(inputs + "attention(" + call + ", scale=1.0)")) << call;
}

}  // namespace
}  // namespace tenon::passes

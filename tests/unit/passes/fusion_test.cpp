#include <gtest/gtest.h>

#include <array>

#include "base/text.h"
#include "graph_text.h"
#include "passes/fusion/epilogue.h"
#include "passes/fusion/waves.h"

namespace tenon::passes {
namespace {

const std::string tensors =
    "x: float32[n, 8]; y: float32[n, 4]; z: float32[8, n]; b: float32[4]; w = float32[4, 8]{1};"
    "c = float32[4]{1, 2}; p = matmul(x, w);";

/// `prologues` is true of the GPU's policy, and false of the CPU's.
std::vector<Group> groups_of(const ir::Graph& graph, bool prologues, bool views = false) {
  const auto is_inlinable = [](const ir::Graph&, const ir::Node& node) {
    return is_elementwise(node.op) || category_of(node.op) == ir::Category::movement;
  };
  const auto is_anchor = [](const ir::Graph&, const ir::Node&) { return true; };
  return fuse(graph, {is_inlinable, is_anchor, prologues, views});
}

std::string steps(const std::string& text, bool prologues = true, bool views = false) {
  const ir::Graph graph = parse_graph(tensors + text);
  return join(groups_of(graph, prologues, views), " ",
              [](const Group& group) { return group.summary(); });
}

TEST(Fusion, AnAnchorTakesItsEpilogue) {
  EXPECT_EQ(steps("relu(add(add(p, c), y))"), "matmul+add+add+relu");
  EXPECT_EQ(steps("multiply(p, sigmoid(p))"), "matmul+sigmoid+multiply");
  EXPECT_EQ(steps("relu(reshape(p, [n, 2, 2]))"), "matmul+reshape+relu");
}

TEST(Fusion, AGroupHasOneAnchorAndOneResult) {
  EXPECT_EQ(steps("add(p, softmax(y))"), "matmul softmax+add");
  EXPECT_EQ(steps("relu(p); p"), "matmul relu");
  EXPECT_EQ(steps("relu(p); tanh(p)"), "matmul relu tanh");
  EXPECT_EQ(steps("transpose(p, permutation=[1, 0])"), "matmul transpose");
  EXPECT_EQ(steps("relu(scan(exp(y), product=0))"), "exp+scan relu");
}

TEST(Fusion, ProloguesGoIntoReductionsButNotIntoProducts) {
  EXPECT_EQ(steps("softmax(add(y, c))"), "add+softmax");
  EXPECT_EQ(steps("softmax(add(y, c))", false), "add softmax");
  EXPECT_EQ(steps("matmul(relu(x), w)"), "relu matmul");
}

TEST(Fusion, AResidualStaysWithItsProduct) {
  const auto normalized = [](const std::string& x) {
    return steps("normalize(" + x + ", centered=1, epsilon=0.5)");
  };
  EXPECT_EQ(normalized("add(y, add(p, c))"), "matmul+add+add normalize");
  EXPECT_EQ(normalized("add(p, c)"), "matmul add+normalize");
  EXPECT_EQ(normalized("add(y, exp(y))"), "exp+add+normalize");
}

TEST(Fusion, CostlyWorkIsNotRepeatedForABroadcast) {
  EXPECT_EQ(steps("add(y, exp(b))"), "exp add");
  EXPECT_EQ(steps("add(y, exp(y))"), "exp+add");
}

TEST(Fusion, ProductsFollowViewsByStrides) {
  EXPECT_EQ(steps("matmul(transpose(z, permutation=[1, 0]), w)"), "matmul");
  EXPECT_EQ(steps("matmul(slice(x, [4], [8], [1], axes=[1]), y)"), "matmul");
  EXPECT_EQ(steps("matmul(slice(x, [7], [3], [-1], axes=[1]), y)"), "slice matmul");
}

TEST(Fusion, AnEpilogueEndsWhereItIsQuantized) {
  EXPECT_EQ(steps("transpose(cast(relu(p), dtype=int8, nearest=1), permutation=[1, 0])"),
            "matmul+relu+cast transpose");
}

std::string steps_with_views(const std::string& text) {
  return steps("u: float32[n, 3, 8]; v = matmul(u, float32[16, 8]{1});" + text, true, true);
}

TEST(Fusion, AProductMovesItsResultsIfTheyStayVectors) {
  const auto last = [](const std::string& text) {
    const std::string all = steps_with_views(text);
    return all.substr(all.find("matmul"));
  };
  EXPECT_EQ(last("relu(transpose(v, permutation=[1, 0, 2]))"), "matmul+transpose+relu");
  EXPECT_EQ(last("relu(slice(v, [1], [3], [1], axes=[1]))"), "matmul+slice+relu");
  EXPECT_EQ(last("pad(v, [0, -1, 0, 0, 0, 0], 0, mode=constant)"), "matmul+pad");
  EXPECT_EQ(last("transpose(v, permutation=[0, 2, 1])"), "matmul transpose");
  EXPECT_EQ(last("pad(v, [0, 1, 0, 0, 0, 0], 0, mode=constant)"), "matmul pad");
  EXPECT_EQ(last("slice(v, [0], [3], [2], axes=[1])"), "matmul slice");
}

TEST(Fusion, AnEpilogueTakesPairsOfColumns) {
  const std::string halves =
      "even = slice(v, [0], [16], [2], axes=[2]); odd = slice(v, [1], [16], [2], axes=[2]);";
  EXPECT_EQ(steps_with_views(halves + "multiply(even, odd)"), "matmul+slice+slice+multiply");
  EXPECT_EQ(steps_with_views(halves + "even; odd"), "matmul slice slice");
}

TEST(Fusion, EachReaderOfASliceLooksInTheWhole) {
  const std::string text = "s = slice(x, [4], [8], [1], axes=[1]); exp(s); softmax(s)";
  EXPECT_EQ(steps(text), "slice exp softmax");
  EXPECT_EQ(steps_with_views(text), "slice+exp slice+softmax");
}

/// The steps, with a bar before each new wave.
std::string waves(const std::string& text) {
  const ir::Graph graph = parse_graph("x: float32[2, 8]; big: float32[4096, 4096];" + text);
  std::vector<Group> groups = groups_of(graph, true, true);
  const std::vector<std::size_t> numbers = arrange_in_waves(graph, groups);
  std::string all;
  for (std::size_t i = 0; i < groups.size(); ++i)
    all += (i == 0 ? "" : numbers[i] == numbers[i - 1] ? " " : " | ") + groups[i].summary();
  return all;
}

TEST(Waves, PutBranchesSideBySide) {
  EXPECT_EQ(waves("softmax(softmax(x)); softmax(softmax(exp(x)))"),
            "softmax exp+softmax | softmax softmax");
  EXPECT_EQ(waves("a = softmax(x); b = reshape(a, [16]); a; softmax(b); b"),
            "softmax reshape | softmax");
}

TEST(Waves, DoNotKeepLargeTensorsForLonger) {
  EXPECT_EQ(waves("softmax(softmax(big)); exp(big)"), "softmax | softmax exp");
}

TEST(Waves, InsertPartsTogetherUnlessOneIsMadeFromAnother) {
  const std::string first = "a = insert(exp(x), axis=1, start=0, length=16);";
  EXPECT_EQ(waves(first + "insert(sin(x), a, axis=1, start=8, length=16)"),
            "exp+insert sin+insert");
  EXPECT_EQ(
      waves(first + "insert(slice(a, [0], [8], [1], axes=[1]), a, axis=1, start=8, length=16)"),
      "exp+insert | slice+insert");
}

/// The parts of the last group's epilogue, and how many of its nodes are left over.
std::string epilogue(const std::string& text) {
  constexpr std::array kinds{"",         " relu",  " leaky_relu", " clamp",
                             " sigmoid", " swish", " gelu",       " gelu_tanh"};
  const ir::Graph graph = parse_graph(tensors + text);
  const Group group = groups_of(graph, false).back();
  const Epilogue found = match_epilogue(
      graph, group, [&](ir::Value value) -> const ir::Type& { return graph.type(value); });
  return std::to_string(group.nodes.size() - found.nodes.size()) + " left" +
         (found.scale ? " scale" : "") + (found.bias ? " bias" : "") +
         (found.residual ? " residual" : "") + kinds.at(static_cast<int>(found.activation.kind));
}

TEST(Epilogue, HasAScaleABiasAResidualAndAnActivation) {
  EXPECT_EQ(epilogue("relu(add(y, add(multiply(p, c), b)))"), "0 left scale bias residual relu");
  EXPECT_EQ(epilogue("gelu(add(add(p, y), c))"), "0 left bias residual gelu");
  EXPECT_EQ(epilogue("multiply(sigmoid(p), p)"), "0 left swish");
  EXPECT_EQ(epilogue("select(less(p, 0), multiply(p, 0.1), p)"), "0 left leaky_relu");
  EXPECT_EQ(epilogue("minimum(maximum(p, 0), 6)"), "0 left clamp");
}

TEST(Epilogue, EndsWhereTheFormDoes) {
  EXPECT_EQ(epilogue("multiply(add(p, c), c)"), "1 left bias");
  EXPECT_EQ(epilogue("add(relu(p), y)"), "1 left relu");
  EXPECT_EQ(epilogue("add(relu(p), p)"), "2 left");
  EXPECT_EQ(epilogue("add(p, exp(y))"), "2 left");
  EXPECT_EQ(epilogue("maximum(p, nan)"), "1 left");
  EXPECT_EQ(epilogue("add(reshape(p, [n, 2, 2]), float32[2]{1})"), "1 left");
  EXPECT_EQ(epilogue("select(less(p, 1), multiply(p, 0.1), p)"), "3 left");
}

}  // namespace
}  // namespace tenon::passes

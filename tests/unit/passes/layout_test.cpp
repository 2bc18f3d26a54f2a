#include <gtest/gtest.h>

#include "graph_text.h"
#include "passes/passes.h"

namespace tenon::passes {
namespace {

TEST(Rewriting, FoldsConstantsSharesNodesAndDropsDeadOnes) {
  const PassTest test{simplify, "x: float32[n, 4];"};
  test.rewrites("dead = exp(x); add(sin(multiply(x, 1)), sin(x))", "s = sin(x); add(s, s)");
  test.rewrites("add(x, sqrt(multiply(2, 8)))", "add(x, 4)");
  test.rewrites("add(x, subtract(inf, 3e38)); add(x, add(3e38, 3e38))", "y = add(x, inf); y; y");
}

TEST(Simplify, RemovesWhatChangesNothing) {
  const PassTest test{simplify, "x: float32[n, 4];"};
  test.rewrites("relu(divide(multiply(1, x), 1))", "relu(x)");
  test.rewrites("relu(pad(x, [0, 0, 0, 0], 0, mode=constant))", "relu(x)");
  test.rewrites("relu(slice(x, [0], [9], [1], axes=[1]))", "relu(x)");
  test.keeps("slice(x, [3], [-9], [-1], axes=[1])");
  test.keeps("multiply(x, float32[1, 1, 1]{1})");
}

TEST(Simplify, KeepsWhatChangesOnlySpecialValues) {
  const PassTest test{simplify, "x: float32[n, 4];"};
  test.keeps("multiply(x, 0); subtract(x, x); divide(x, x); add(x, 0)");
  test.keeps("cast(cast(x, dtype=float16), dtype=float32)");
  test.keeps("less_or_equal(0, absolute(x))");
}

TEST(Simplify, PutsConstantsOnTheRight) {
  const PassTest test{simplify, "x: float32[n, 4];"};
  test.rewrites("add(2, multiply(3, x))", "add(multiply(x, 3), 2)");
  test.keeps("subtract(2, x)");
}

TEST(Simplify, JoinsReshapesAndTranspositions) {
  const PassTest test{simplify, "x: float32[2, 3, 4];"};
  test.rewrites("reshape(reshape(x, [6, 4]), [24])", "reshape(x, [24])");
  test.rewrites("transpose(transpose(x, permutation=[1, 2, 0]), permutation=[0, 2, 1])",
                "transpose(x, permutation=[1, 0, 2])");
  test.rewrites(
      "transpose(reshape(transpose(x, permutation=[2, 0, 1]), [4, 6]), permutation=[1, 0])",
      "reshape(x, [6, 4])");
  test.keeps("transpose(reshape(transpose(x, permutation=[2, 0, 1]), [3, 8]), permutation=[1, 0])");
}

TEST(Simplify, JoinsWhatASplitHasParted) {
  const PassTest test{simplify,
                      "x: float32[n, 4]; a = slice(x, [0], [1], [1], axes=[1]);"
                      "b = slice(x, [1], [4], [1], axes=[1]);"};
  test.rewrites("concat(a, b, exp(b), axis=1)", "concat(x, exp(b), axis=1)");
  test.keeps("concat(b, a, axis=1)");
}

TEST(Simplify, ComputesBeforeItBroadcasts) {
  const PassTest test{simplify, "x: float32[1, 4];"};
  test.rewrites("exp(broadcast(x, [3, 4]))", "broadcast(exp(x), [3, 4])");
  test.keeps("softmax(broadcast(x, [3, 4]))");
}

TEST(RelaxTransposes, MakesReshapesOfThoseThatMoveNoElement) {
  const PassTest test{relax_transposes, "x: float32[n, 1, 4];"};
  test.rewrites("transpose(x, permutation=[1, 0, 2])", "reshape(x, [1, n, 4])");
  test.keeps("transpose(x, permutation=[2, 1, 0])");
}

const PassTest sinking{sink_transposes,
                       "x: float32[2, 3]; y: float32[2, 3]; row: float32[1, 2]; z: float32[3, 2];"
                       "t = transpose(x, permutation=[1, 0]);"};

TEST(SinkTransposes, CancelsThemAroundElementwiseNodes) {
  sinking.rewrites("transpose(relu(add(t, float32[2]{5, 6})), permutation=[1, 0])",
                   "relu(add(x, float32[2, 1]{5, 6}))");
}

TEST(SinkTransposes, RenumbersAxes) {
  sinking.rewrites("slice(t, [1], [3], [1], axes=[0])",
                   "transpose(slice(x, [1], [3], [1], axes=[1]), permutation=[1, 0])");
  sinking.rewrites("reduce(t, kind=sum, axes=[0])",
                   "transpose(reduce(x, kind=sum, axes=[1]), permutation=[1, 0])");
  sinking.rewrites("concat(t, transpose(y, permutation=[1, 0]), axis=0)",
                   "transpose(concat(x, y, axis=1), permutation=[1, 0])");
  sinking.rewrites("transpose(pad(t, [1, 2, 3, 4], 0, mode=edge), permutation=[1, 0])",
                   "pad(x, [2, 1, 4, 3], 0, mode=edge)");
}

TEST(SinkTransposes, StopsWhereItWouldAddWorkOrChangeTheRows) {
  sinking.keeps("concat(t, z, axis=0)");
  sinking.keeps("add(transpose(row, permutation=[1, 0]), y)");
  sinking.keeps("softmax(t)");
  sinking.keeps("pad(t, [1, 2, 3, 4], 0, mode=edge)");
}

TEST(SinkTransposes, LeavesAResidualStreamInTheOrderOfItsBranches) {
  sinking.keeps("a = add(t, softmax(t)); b = add(a, softmax(a)); add(b, softmax(b))");
  sinking.keeps("a = add(t, z); add(a, softmax(a))");
  sinking.rewrites(
      "a = add(t, z); s = softmax(transpose(a, permutation=[1, 0]));"
      "transpose(add(a, transpose(s, permutation=[1, 0])), permutation=[1, 0])",
      "a = add(x, transpose(z, permutation=[1, 0])); add(a, softmax(a))");
}

TEST(SinkTransposes, MovesThemTowardsTheInputsOnlyForAGain) {
  sinking.rewrites("transpose(pad(z, [1, 2, 3, 4], 0, mode=edge), permutation=[1, 0])",
                   "pad(transpose(z, permutation=[1, 0]), [2, 1, 4, 3], 0, mode=edge)");
  sinking.keeps("transpose(relu(z), permutation=[1, 0])");
}

TEST(SinkTransposes, PassesReshapesThatSplitAxesOrJoinNeighbours) {
  const PassTest test{sink_transposes,
                      "x: float32[n, 2, 3, 4]; t = transpose(x, permutation=[0, 3, 1, 2]);"};
  test.rewrites("transpose(relu(reshape(t, [n, 4, 6])), permutation=[0, 2, 1])",
                "relu(reshape(x, [n, 6, 4]))");
  test.rewrites("reshape(t, [n, 2, 2, 6])",
                "transpose(reshape(x, [n, 6, 2, 2]), permutation=[0, 2, 3, 1])");
  test.keeps("reshape(t, [n, 8, 3])");
}

}  // namespace
}  // namespace tenon::passes

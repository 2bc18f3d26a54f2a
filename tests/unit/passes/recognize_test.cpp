#include <gtest/gtest.h>

#include "graph_text.h"
#include "passes/passes.h"

namespace tenon::passes {
namespace {

const PassTest gelu{
    recognize_gelu,
    "x: float32[n, 8]; y: float32[n, 8]; gate = add(erf(divide(x, 1.4142135)), 1);"};

TEST(RecognizeGelu, HoweverTheFactorsAreGrouped) {
  gelu.rewrites("multiply(multiply(x, gate), 0.5)", "gelu(x)");
  gelu.rewrites("multiply(multiply(x, 0.5), gate)", "gelu(x)");
  gelu.rewrites("multiply(divide(gate, 2), x)", "gelu(x)");
}

TEST(RecognizeGelu, ByTanh) {
  const std::string outer = "multiply(multiply(x, 0.5), add(tanh(multiply(cubic, 0.79788456)), 1))";
  gelu.rewrites("cubic = add(x, multiply(power(x, 3), 0.044715));" + outer, "gelu_tanh(x)");
  gelu.rewrites("cubic = multiply(x, add(multiply(multiply(x, 0.044715), x), 1));" + outer,
                "gelu_tanh(x)");
  gelu.keeps("cubic = add(x, multiply(power(x, 3), 0.045));" + outer);
  gelu.keeps("cubic = add(x, multiply(power(y, 3), 0.044715));" + outer);
}

TEST(RecognizeGelu, NotWhatOnlyLooksLikeIt) {
  gelu.keeps("multiply(multiply(x, gate), 0.5001)");
  gelu.keeps("multiply(multiply(y, gate), 0.5)");
  gelu.keeps("multiply(multiply(x, gate), float32[1, 1, 1]{0.5})");
  const PassTest half{recognize_gelu,
                      "x: float16[8]; gate = add(erf(divide(x, float16[]{1.414})), float16[]{1});"};
  half.rewrites("multiply(multiply(x, gate), float16[]{0.5})", "gelu(x)");
  half.keeps("multiply(multiply(x, gate), float16[]{0.5015})");
}

const PassTest normalization{recognize_normalization, "x: float32[n, 8]; y: float32[n, 8];"};

std::string deviation(const std::string& squares, const std::string& reduction = "mean, axes=[1]") {
  return "deviation = sqrt(add(reduce(" + squares + ", kind=" + reduction + "), 0.25));";
}

TEST(RecognizeNormalization, CenteredOrNot) {
  normalization.rewrites("c = subtract(x, reduce(x, kind=mean, axes=[1]));" +
                             deviation("multiply(c, c)") + "divide(c, deviation)",
                         "normalize(x, epsilon=0.25, centered=1)");
  normalization.rewrites(deviation("multiply(x, x)") + "multiply(divide(1, deviation), x)",
                         "normalize(x, epsilon=0.25, centered=0)");
  normalization.rewrites("c = subtract(x, reduce(y, kind=mean, axes=[1]));" +
                             deviation("multiply(c, c)") + "divide(c, deviation)",
                         "c = subtract(x, reduce(y, kind=mean, axes=[1]));"
                         "normalize(c, epsilon=0.25, centered=0)");
}

TEST(RecognizeNormalization, OverOtherAxes) {
  normalization.rewrites(deviation("multiply(x, x)", "mean, axes=[0]") + "divide(x, deviation)",
                         "normalize(x, epsilon=0.25, centered=0, axes=[0])");
  const std::string centered = "c = subtract(x, reduce(x, kind=mean, axes=[0]));";
  normalization.rewrites(centered + deviation("multiply(c, c)") + "divide(c, deviation)",
                         centered + "normalize(c, epsilon=0.25, centered=0)");
}

const PassTest naming{name_row_axes, "x: float32[2, 12, 5, 3];"};

std::string normalized_as(const std::string& rows) {
  return "reshape(normalize(reshape(x, " + rows + "), epsilon=0.25, centered=1), [2, 12, 5, 3])";
}

TEST(NameRowAxes, OfANormalizationBetweenReshapes) {
  naming.rewrites(normalized_as("[2, 4, 45]"),
                  "normalize(x, epsilon=0.25, centered=1, axes=[2, 3], axis=1, group=3)");
  naming.rewrites(normalized_as("[24, 15]"), "normalize(x, epsilon=0.25, centered=1, axes=[2, 3])");
  naming.keeps(normalized_as("[2, 5, 36]"));
}

TEST(NameRowAxes, OfASoftmaxBetweenTranspositions) {
  naming.rewrites(
      "transpose(softmax(transpose(x, permutation=[0, 2, 3, 1])), permutation=[0, 3, 1, 2])",
      "softmax(x, axes=[1])");
  naming.keeps("transpose(softmax(x), permutation=[1, 0, 2, 3])");
}

TEST(RecognizeNormalization, NotWhatOnlyLooksLikeIt) {
  normalization.keeps(deviation("multiply(x, x)", "sum, axes=[1]") + "divide(x, deviation)");
  normalization.keeps(deviation("multiply(x, y)") + "divide(x, deviation)");
  normalization.keeps(deviation("multiply(x, x)") + "multiply(divide(2, deviation), x)");
}

}  // namespace
}  // namespace tenon::passes

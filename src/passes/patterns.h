// Pieces of patterns that several passes share.
#pragma once

#include "passes/rewriter.h"

namespace tenon::passes {

/// A product of values and a number.
struct Factors {
  Values values;
  double coefficient = 1;
};

/// Takes `value` apart through multiplications, and divisions by numbers. It stops at `leaf`, and
/// once there are a few factors.
Factors factors_of(Rewriter& rewriter, Value value, std::optional<Value> leaf = {});

/// `value` without the numbers that multiply or divide it, which go into `scale`.
Value strip_scale(Rewriter& rewriter, Value value, double& scale);

/// Whether a scale may move across a product. One that is far from 1 may be what brings its
/// operand into 16 bits' range.
bool is_moderate_scale(double scale);

/// `value` before any casts between floating-point types.
Value strip_float_casts(Rewriter& rewriter, Value value);

/// The number in `operand`, if it is one constant that leaves the shape of `other` as it is.
std::optional<double> number_beside(const Rewriter& rewriter, Value operand, Value other);

/// Equal but for the rounding with which exporters write constants of type `dtype`.
bool is_about(double found, double expected, DType dtype);

/// transpose(x), joined with a transposition that made x.
Value transposed(Rewriter& rewriter, Value x, const Dims& permutation);

/// `x` with the end of one axis padded in that mode, or cropped, to `size`.
Value padded_to(Rewriter& rewriter, Value x, std::int64_t axis, const Size& size,
                const std::string& mode);

/// Whether sizes of the node's result can be named without the node itself.
bool has_derived_shape(const Rewriter& rewriter, const Node& node);

}  // namespace tenon::passes

#include "cpu/simd/math.h"

#include <limits>
#include <numbers>

#include "ir/primitives/scalar.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/math.cpp"
#include <hwy/foreach_target.h>
// These must come after it.
#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/exponential-inl.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

/// Highway's own is not defined for large arguments.
HWY_INLINE Vector exponential(Vector x) {
  const Vector inside = hn::Exp(tag, hn::Clamp(x, all(-104), all(89)));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenZeroElse(hn::Le(x, all(-104)), inside));
}

/// The normal distribution function. The tail is exp(-x x / 2) times a fitted polynomial, which is
/// within a relative 1e-7 however small that is.
HWY_INLINE Vector normal_cdf(Vector x) {
  const Vector t = hn::Div(all(1), hn::MulAdd(hn::Abs(x), all(0.305F), all(1)));
  Vector series = all(0.0367053927F);
  TENON_UNROLL
  for (const float coefficient : {-0.153014467F, 0.185762546F, -0.0380193978F, 0.121044505F,
                                  0.103413857F, 0.122467954F, 0.121639658F})
    series = hn::MulAdd(series, t, all(coefficient));
  const Vector tail =
      hn::Mul(hn::Mul(series, t), quick_exponential<1>(hn::Mul(hn::Mul(x, all(-0.5F)), x)).value());
  return hn::IfThenElse(hn::Lt(x, all(0)), tail, hn::Sub(all(1), tail));
}

/// Near 0, where the tail would cancel, it is the Taylor series.
HWY_INLINE Vector error_function(Vector x) {
  const Vector square = hn::Mul(x, x);
  Vector series = all(1.0F / 9360);
  TENON_UNROLL
  for (const float coefficient : {-1.0F / 1320, 1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F})
    series = hn::MulAdd(series, square, all(coefficient));
  const Vector tail = normal_cdf(hn::Mul(hn::Abs(x), all(-std::numbers::sqrt2_v<float>)));
  return hn::IfThenElse(hn::Lt(square, all(0.25F)),
                        hn::Mul(hn::Mul(series, all(2 * std::numbers::inv_sqrtpi_v<float>)), x),
                        hn::CopySign(hn::NegMulAdd(all(2), tail, all(1)), x));
}

/// Highway's function of the lanes whose `measure` is in its range, and the library's of the rest.
template <ir::Op op>
HWY_INLINE Vector within_range(Vector x, Vector measure, float least, float most) {
  const auto fits = hn::And(hn::Ge(measure, all(least)), hn::Le(measure, all(most)));
  const Vector safe = hn::IfThenElse(fits, x, all(1));
  Vector y;
  if constexpr (op == ir::Op::log) y = hn::Log(tag, safe);
  if constexpr (op == ir::Op::sin) y = hn::Sin(tag, safe);
  if constexpr (op == ir::Op::cos) y = hn::Cos(tag, safe);
  if (HWY_LIKELY(hn::AllTrue(tag, fits))) return y;
  std::array<float, lanes> others{};
  store(x, others.data());
  for (float& other : others) other = ir::apply_floating(op, other, other);
  return hn::IfThenElse(fits, y, load(others.data()));
}

/// The exponents that networks use are done in vectors.
HWY_INLINE Vector raised(Vector base, Vector exponent) {
  const auto is_cube = hn::Eq(exponent, all(3));
  const auto is_root = hn::And(hn::Eq(exponent, all(0.5F)), hn::Gt(base, all(0)));
  const Vector y = hn::IfThenElse(is_cube, hn::Mul(hn::Mul(base, base), base), hn::Sqrt(base));
  if (hn::AllTrue(tag, hn::Or(is_cube, is_root))) return y;
  std::array<float, lanes> bases{}, exponents{};
  store(base, bases.data());
  store(exponent, exponents.data());
  std::ranges::transform(bases, exponents, bases.begin(),
                         [](float a, float b) { return std::pow(a, b); });
  return hn::IfThenElse(hn::Or(is_cube, is_root), y, load(bases.data()));
}

HWY_INLINE Vector truth(hn::Mask<Tag> mask) { return hn::IfThenElseZero(mask, all(1)); }
HWY_INLINE Vector falsity(hn::Mask<Tag> mask) { return hn::IfThenZeroElse(mask, all(1)); }

template <ir::Op op>
HWY_INLINE Vector apply(Vector a, Vector b, Vector c) {
  using enum ir::Op;
  if constexpr (op == add) return hn::Add(a, b);
  if constexpr (op == subtract) return hn::Sub(a, b);
  if constexpr (op == multiply) return hn::Mul(a, b);
  if constexpr (op == divide) return hn::Div(a, b);
  if constexpr (op == negate) return hn::Neg(a);
  if constexpr (op == absolute) return hn::Abs(a);
  if constexpr (op == round) return hn::Round(a);
  if constexpr (op == sqrt) return hn::Sqrt(a);
  if constexpr (op == relu) return at_least(a, all(0));
  if constexpr (op == minimum) return smaller(a, b);
  if constexpr (op == maximum) return larger(a, b);
  if constexpr (op == less) return truth(hn::Lt(a, b));
  if constexpr (op == select) return hn::IfThenElse(hn::Eq(a, all(0)), c, b);
  if constexpr (op == exp) return exponential(a);
  if constexpr (op == expm1)
    return hn::IfThenElse(hn::IsNaN(a), a, hn::Expm1(tag, clamp(a, all(-20), all(89))));
  if constexpr (op == softplus)
    return hn::Add(at_least(a, all(0)), hn::Log1p(tag, exponential(hn::Neg(hn::Abs(a)))));
  if constexpr (op == sigmoid) return logistic(all(1), a);
  if constexpr (op == gelu) return hn::Mul(a, normal_cdf(a));
  if constexpr (op == gelu_tanh)
    return logistic(a,
                    hn::Mul(a, hn::MulAdd(hn::Mul(a, a), all(0.0713548163F), all(1.5957691216F))));
  if constexpr (op == floor) return hn::Floor(a);
  if constexpr (op == ceil) return hn::Ceil(a);
  if constexpr (op == equal) return truth(hn::Eq(a, b));
  if constexpr (op == less_or_equal) return truth(hn::Le(a, b));
  if constexpr (op == is_nan) return truth(hn::IsNaN(a));
  if constexpr (op == logical_not) return truth(hn::Eq(a, all(0)));
  if constexpr (op == logical_and) return falsity(hn::Or(hn::Eq(a, all(0)), hn::Eq(b, all(0))));
  if constexpr (op == logical_or) return falsity(hn::And(hn::Eq(a, all(0)), hn::Eq(b, all(0))));
  if constexpr (op == tanh)
    return hn::IfThenElse(hn::IsNaN(a), a, hn::Tanh(tag, clamp(a, all(-10), all(10))));
  if constexpr (op == power) return raised(a, b);
  if constexpr (op == erf) return error_function(a);
  if constexpr (op == log)
    return within_range<op>(a, a, std::numeric_limits<float>::min(),
                            std::numeric_limits<float>::max());
  if constexpr (op == sin || op == cos) return within_range<op>(a, hn::Abs(a), 0, 8192);
}

template <ir::Op op>
void map(const float* a, const float* b, const float* c, float* out, std::int64_t count) {
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    store(apply<op>(load(a + i), load(b + i), load(c + i)), out + i);
  // The tail takes the same instructions, so that a result does not depend on its position.
  if (const std::int64_t left = count - i; left > 0)
    store(apply<op>(load(a + i, left), load(b + i, left), load(c + i, left)), out + i, left);
}

template <ir::Op... vectorized>
void dispatch(ir::Op op, const float* a, const float* b, const float* c, float* out,
              std::int64_t count) {
  if (((op == vectorized && (map<vectorized>(a, b, c, out, count), true)) || ...)) return;
  for (std::int64_t i = 0; i < count; ++i) out[i] = ir::apply_scalar(op, a[i], b[i], c[i]);
}

template <ir::Op op, int size>
HWY_INLINE void apply_link(Vector (&vectors)[size], Vector number) {
  TENON_UNROLL
  for (Vector& x : vectors) {
    if constexpr (op == ir::Op::cast)
      x = hn::Sub(hn::Add(saturated<std::int8_t>(x), all(has_no_fraction)), all(has_no_fraction));
    else
      x = apply<op>(x, number, number);
  }
}

/// The last vector may have only `count` lanes.
template <int size>
HWY_INLINE void apply_links(std::span<const Link> links, const float* run, float* out,
                            std::int64_t count) {
  using enum ir::Op;
  Vector vectors[size];
  TENON_UNROLL
  for (int i = 0; i < size; ++i) vectors[i] = load(run + i * lanes, count);
  for (const Link& link : links) {
    const Vector number = all(link.number);
    switch (link.op) {
      case add: apply_link<add>(vectors, number); break;
      case subtract: apply_link<subtract>(vectors, number); break;
      case multiply: apply_link<multiply>(vectors, number); break;
      case divide: apply_link<divide>(vectors, number); break;
      case round: apply_link<round>(vectors, number); break;
      case relu: apply_link<relu>(vectors, number); break;
      default: apply_link<cast>(vectors, number);
    }
  }
  TENON_UNROLL
  for (int i = 0; i < size; ++i) store(vectors[i], out + i * lanes, count);
}

template <ir::Op op>
float extreme_of(const float* run, std::int64_t count) {
  constexpr int chains = 8;
  Vector extremes[chains];
  TENON_UNROLL
  for (Vector& extreme : extremes) extreme = all(run[0]);
  const auto take = [](Vector& extreme, Vector x) HWY_ATTR { extreme = apply<op>(extreme, x, x); };
  std::int64_t i = 0;
  for (; i + chains * lanes <= count; i += chains * lanes) {
    TENON_UNROLL
    for (int chain = 0; chain < chains; ++chain)
      take(extremes[chain], load(run + i + chain * lanes));
  }
  for (; i < count; i += lanes) {
    const auto is_inside = hn::FirstN(tag, std::min(count - i, lanes));
    take(extremes[0], hn::IfThenElse(is_inside, load(run + i, count - i), extremes[0]));
  }
  TENON_UNROLL
  for (int chain = 1; chain < chains; ++chain) take(extremes[0], extremes[chain]);
  if (!hn::AllFalse(tag, hn::IsNaN(extremes[0]))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(op == ir::Op::minimum ? hn::MinOfLanes(tag, extremes[0])
                                           : hn::MaxOfLanes(tag, extremes[0]));
}

using Kind = Activation::Kind;

template <Kind kind>
HWY_INLINE Vector activate(Vector x, const Activation& activation) {
  if constexpr (kind == Kind::none) return x;
  if constexpr (kind == Kind::relu) return apply<ir::Op::relu>(x, x, x);
  if constexpr (kind == Kind::leaky_relu)
    return hn::IfThenElse(hn::Lt(x, all(0)), hn::Mul(x, all(activation.slope)), x);
  if constexpr (kind == Kind::clamp) return clamp(x, all(activation.low), all(activation.high));
  if constexpr (kind == Kind::sigmoid) return logistic(all(1), x);
  if constexpr (kind == Kind::swish) return logistic(x, x);
  if constexpr (kind == Kind::gelu) return apply<ir::Op::gelu>(x, x, x);
  if constexpr (kind == Kind::gelu_tanh) return apply<ir::Op::gelu_tanh>(x, x, x);
}

/// One vector of columns, so that its scale and bias stay in registers.
template <Kind kind>
HWY_INLINE void finish_columns(const Sums& sums, const Finish& finish, std::int64_t column,
                               std::int64_t count) {
  const Vector scale = finish.scale != nullptr ? load(finish.scale + column, count) : all(1);
  const Vector bias = finish.bias != nullptr ? load(finish.bias + column, count) : all(-0.0F);
  const float* from = sums.data + column;
  for (std::int64_t at = column, end = at + sums.rows * finish.stride; at != end;
       at += finish.stride, from += sums.stride) {
    Vector x = hn::MulAdd(load(from, count), scale, bias);
    if (finish.residual != nullptr) x = hn::Add(x, load(finish.residual + at, count));
    store(activate<kind>(x, finish.activation), finish.out + at, count);
  }
}

/// For a result with one column, which can then be read in vectors.
template <Kind kind>
HWY_INLINE void finish_vector(const Sums& sums, const Finish& finish) {
  const Vector scale = all(finish.scale != nullptr ? *finish.scale : 1);
  const Vector bias = all(finish.bias != nullptr ? *finish.bias : -0.0F);
  for (std::int64_t row = 0; row < sums.rows; row += lanes) {
    const std::int64_t count = sums.rows - row;
    Vector x = hn::MulAdd(load(sums.data + row, count), scale, bias);
    if (finish.residual != nullptr) x = hn::Add(x, load(finish.residual + row, count));
    store(activate<kind>(x, finish.activation), finish.out + row, count);
  }
}

/// The arguments are copies, which no store can change.
template <Kind kind>
void finish_with(Sums sums, Finish finish) {
  if (sums.stride == 1 && finish.stride == 1) return finish_vector<kind>(sums, finish);
  std::int64_t column = 0;
  for (; column + lanes <= sums.columns; column += lanes)
    finish_columns<kind>(sums, finish, column, lanes);
  if (column < sums.columns) finish_columns<kind>(sums, finish, column, sums.columns - column);
}

}  // namespace

void finish_rows(const Sums& sums, const Finish& finish) {
  switch (finish.activation.kind) {
    case Kind::none: return finish_with<Kind::none>(sums, finish);
    case Kind::relu: return finish_with<Kind::relu>(sums, finish);
    case Kind::leaky_relu: return finish_with<Kind::leaky_relu>(sums, finish);
    case Kind::clamp: return finish_with<Kind::clamp>(sums, finish);
    case Kind::sigmoid: return finish_with<Kind::sigmoid>(sums, finish);
    case Kind::swish: return finish_with<Kind::swish>(sums, finish);
    case Kind::gelu: return finish_with<Kind::gelu>(sums, finish);
    case Kind::gelu_tanh: return finish_with<Kind::gelu_tanh>(sums, finish);
  }
}

void apply_to_run(ir::Op op, const float* a, const float* b, const float* c, float* out,
                  std::int64_t count) {
  using enum ir::Op;
  dispatch<add, subtract, multiply, divide, negate, absolute, round, sqrt, relu, minimum, maximum,
           less, select, exp, expm1, sigmoid, softplus, gelu, gelu_tanh, floor, ceil, equal,
           less_or_equal, is_nan, logical_not, logical_and, logical_or, tanh, erf, log, sin, cos,
           power>(op, a, b, c, out, count);
}

void apply_chain(std::span<const Link> links, const float* run, float* out, std::int64_t count) {
  constexpr int many = 4 * panel_vectors;
  std::int64_t i = 0;
  for (; i + many * lanes <= count; i += many * lanes)
    apply_links<many>(links, run + i, out + i, lanes);
  for (; i < count; i += lanes) apply_links<1>(links, run + i, out + i, count - i);
}

float extreme_of_run(ir::Op op, const float* run, std::int64_t count) {
  return op == ir::Op::minimum ? extreme_of<ir::Op::minimum>(run, count)
                               : extreme_of<ir::Op::maximum>(run, count);
}

float softmax_row(const float* row, float* out, std::int64_t count, float scale,
                  const float* mask) {
  const Vector lowest = all(-std::numeric_limits<float>::infinity());
  Vector peak = lowest;
  for (std::int64_t i = 0; i < count; i += lanes) {
    const std::int64_t left = count - i;
    Vector x = hn::MulAdd(load(row + i, left), all(scale),
                          mask != nullptr ? load(mask + i, left) : all(0));
    store(x, out + i, left);
    if (left < lanes) x = hn::IfThenElse(hn::FirstN(tag, left), x, lowest);
    peak = hn::Max(peak, x);
  }
  peak = hn::MaxOfLanes(tag, peak);
  // Short sums in float32, and their total in float64, keep a long row exact.
  constexpr std::int64_t stretch = 64 * lanes;
  double total = 0;
  for (std::int64_t start = 0; start < count; start += stretch) {
    Vector sum = all(0);
    for (std::int64_t i = start; i < std::min(count, start + stretch); i += lanes) {
      const std::int64_t left = count - i;
      Vector x = quick_exponential<1>(hn::Sub(load(out + i, left), peak)).value();
      store(x, out + i, left);
      if (left < lanes) x = hn::IfThenElseZero(hn::FirstN(tag, left), x);
      sum = hn::Add(sum, x);
    }
    total += sum_of(sum);
  }
  const Vector reciprocal = all(static_cast<float>(1 / total));
  for (std::int64_t i = 0; i < count; i += lanes)
    store(hn::Mul(load(out + i, count - i), reciprocal), out + i, count - i);
  return static_cast<float>(total);
}

void normalize_row(const float* row, float* out, std::int64_t count, float epsilon, bool centered) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t i = 0; i < count; ++i) sum += row[i];
  const double mean = centered ? sum / static_cast<double>(count) : 0;
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (std::int64_t i = 0; i < count; ++i) squares += (row[i] - mean) * (row[i] - mean);
  const double scale = 1 / std::sqrt(squares / static_cast<double>(count) + epsilon);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[i] = static_cast<float>((row[i] - mean) * scale);
}

void sum_columns(const float* data, std::int64_t rows, std::int64_t columns, double divisor,
                 float* out) {
  if (columns == 1) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (std::int64_t row = 0; row < rows; ++row) total += data[row];
    *out = static_cast<float>(total / divisor);
    return;
  }
  constexpr std::int64_t band = 1024;
  for (std::int64_t first = 0; first < columns; first += band) {
    const std::int64_t width = std::min(band, columns - first);
    std::array<double, band> totals;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    std::fill_n(totals.data(), width, 0);
    for (std::int64_t row = 0; row < rows; ++row) {
      const float* from = data + row * columns + first;
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) totals[i] += from[i];
    }
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i)
      out[first + i] = static_cast<float>(totals[i] / divisor);
  }
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(apply_to_run);
HWY_EXPORT(apply_chain);
HWY_EXPORT(extreme_of_run);
HWY_EXPORT(softmax_row);
HWY_EXPORT(normalize_row);
HWY_EXPORT(sum_columns);
HWY_EXPORT(finish_rows);

void apply_to_run(ir::Op op, const float* a, const float* b, const float* c, float* out,
                  std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(apply_to_run)(op, a, b, c, out, count);
}

void apply_chain(std::span<const Link> links, const float* run, float* out, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(apply_chain)(links, run, out, count);
}

float extreme_of_run(ir::Op op, const float* run, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(extreme_of_run)(op, run, count);
}

float softmax_row(const float* row, float* out, std::int64_t count, float scale,
                  const float* mask) {
  return HWY_DYNAMIC_DISPATCH(softmax_row)(row, out, count, scale, mask);
}

void normalize_row(const float* row, float* out, std::int64_t count, float epsilon, bool centered) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(row, out, count, epsilon, centered);
}

void sum_columns(const float* data, std::int64_t rows, std::int64_t columns, double divisor,
                 float* out) {
  HWY_DYNAMIC_DISPATCH(sum_columns)(data, rows, columns, divisor, out);
}

void finish_rows(const Sums& sums, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(finish_rows)(sums, finish);
}

}  // namespace tenon::cpu
#endif

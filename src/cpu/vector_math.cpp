#include "cpu/vector_math.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ir/primitives/scalar.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_math.cpp"
#include <hwy/foreach_target.h>
// These must come after it.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr Tag tag;

HWY_INLINE Vector all(float value) { return hn::Set(tag, value); }

/// Highway's own is not defined for large arguments.
HWY_INLINE Vector exponential(Vector x) {
  const Vector inside = hn::Exp(tag, hn::Clamp(x, all(-104), all(89)));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenZeroElse(hn::Le(x, all(-104)), inside));
}

HWY_INLINE Vector logistic(Vector x) {
  return hn::Div(all(1), hn::Add(all(1), exponential(hn::Neg(x))));
}

/// The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun: within 1e-7.
HWY_INLINE Vector normal_cdf(Vector x) {
  const Vector z = hn::Mul(hn::Abs(x), all(0.70710678F));
  const Vector t = hn::Div(all(1), hn::MulAdd(z, all(0.3275911F), all(1)));
  Vector series = all(1.061405429F);
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F})
    series = hn::MulAdd(series, t, all(coefficient));
  const Vector tail =
      hn::Mul(hn::Mul(hn::Mul(series, t), all(0.5F)), exponential(hn::Neg(hn::Mul(z, z))));
  return hn::IfThenElse(hn::Lt(x, all(0)), tail, hn::Sub(all(1), tail));
}

template <ir::Op op>
HWY_INLINE Vector apply(Vector a, Vector b, Vector c) {
  using enum ir::Op;
  if constexpr (op == add) return hn::Add(a, b);
  if constexpr (op == subtract) return hn::Sub(a, b);
  if constexpr (op == multiply) return hn::Mul(a, b);
  if constexpr (op == divide) return hn::Div(a, b);
  if constexpr (op == relu) return hn::IfThenZeroElse(hn::Lt(a, all(0)), a);
  if constexpr (op == minimum) return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
  if constexpr (op == maximum) return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
  if constexpr (op == less) return hn::IfThenElseZero(hn::Lt(a, b), all(1));
  if constexpr (op == select) return hn::IfThenElse(hn::Eq(a, all(0)), c, b);
  if constexpr (op == exp) return exponential(a);
  if constexpr (op == sigmoid) return logistic(a);
  if constexpr (op == gelu) return hn::Mul(a, normal_cdf(a));
  if constexpr (op == gelu_tanh)
    return hn::Mul(
        a, logistic(hn::Mul(a, hn::MulAdd(hn::Mul(a, a), all(0.0713548163F), all(1.5957691216F)))));
}

template <ir::Op op>
void map(const float* a, const float* b, const float* c, float* out, std::int64_t count) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes)
    hn::StoreU(apply<op>(hn::LoadU(tag, a + i), hn::LoadU(tag, b + i), hn::LoadU(tag, c + i)), tag,
               out + i);
  if (i == count) return;
  // The tail takes the same instructions, so that a result does not depend on its position.
  std::array<std::array<float, hn::MaxLanes(tag)>, 3> tail{};
  std::copy(a + i, a + count, tail[0].data());
  std::copy(b + i, b + count, tail[1].data());
  std::copy(c + i, c + count, tail[2].data());
  hn::StoreU(apply<op>(hn::LoadU(tag, tail[0].data()), hn::LoadU(tag, tail[1].data()),
                       hn::LoadU(tag, tail[2].data())),
             tag, tail[0].data());
  std::copy_n(tail[0].data(), count - i, out + i);
}

template <ir::Op... vectorized>
void dispatch(ir::Op op, const float* a, const float* b, const float* c, float* out,
              std::int64_t count) {
  if (((op == vectorized && (map<vectorized>(a, b, c, out, count), true)) || ...)) return;
  for (std::int64_t i = 0; i < count; ++i) out[i] = ir::apply_scalar(op, a[i], b[i], c[i]);
}

}  // namespace

void apply_to_run(ir::Op op, const float* a, const float* b, const float* c, float* out,
                  std::int64_t count) {
  using enum ir::Op;
  dispatch<add, subtract, multiply, divide, relu, minimum, maximum, less, select, exp, sigmoid,
           gelu, gelu_tanh>(op, a, b, c, out, count);
}

float softmax_row(const float* row, float* out, std::int64_t count) {
  float peak = -std::numeric_limits<float>::infinity();
#pragma omp simd reduction(max : peak)
  for (std::int64_t i = 0; i < count; ++i) peak = row[i] > peak ? row[i] : peak;
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[i] = row[i] - peak;
  map<ir::Op::exp>(out, out, out, out, count);
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (std::int64_t i = 0; i < count; ++i) total += out[i];
  const auto scale = static_cast<float>(1 / total);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[i] *= scale;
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

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(apply_to_run);
HWY_EXPORT(softmax_row);
HWY_EXPORT(normalize_row);
HWY_EXPORT(target_name);

std::string_view instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

void apply_to_run(ir::Op op, const float* a, const float* b, const float* c, float* out,
                  std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(apply_to_run)(op, a, b, c, out, count);
}

float softmax_row(const float* row, float* out, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(softmax_row)(row, out, count);
}

void normalize_row(const float* row, float* out, std::int64_t count, float epsilon, bool centered) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(row, out, count, epsilon, centered);
}

}  // namespace tenon::cpu
#endif

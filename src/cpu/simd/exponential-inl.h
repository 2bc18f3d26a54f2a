// A quick exponential, and the sigmoid. Highway includes it once for each instruction set.
#if defined(TENON_CPU_SIMD_EXPONENTIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_CPU_SIMD_EXPONENTIAL_INL_H
#undef TENON_CPU_SIMD_EXPONENTIAL_INL_H
#else
#define TENON_CPU_SIMD_EXPONENTIAL_INL_H
#endif

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

/// A NaN stays.
HWY_INLINE Vector clamp(Vector x, Vector low, Vector high) {
  return at_most(at_least(x, low), high);
}

/// Within 2e-7 and twice as fast, but 0 below -87.7 and infinite above 88.4. That suits a result
/// that is then added to 1 or more. It is left as two factors, for a fused multiplication.
struct Exponential {
  Vector fraction, power_of_two;

  HWY_INLINE Vector value() const { return hn::Mul(fraction, power_of_two); }
};

/// e to the power of sign x
template <int sign>
HWY_INLINE Exponential quick_exponential(Vector x) {
  x = clamp(x, all(sign > 0 ? -88 : -88.7F), all(sign > 0 ? 88.7F : 88));
  // Adding this rounds to a whole number, and leaves its biased exponent in the low bits.
  const Vector rounder = all(0x1.8p23F + 127);
  const Vector rounded = hn::MulAdd(x, all(sign * 1.44269504F), rounder);
  const Vector power = hn::Sub(rounded, rounder);
#if HWY_NATIVE_FMA
  const Vector rest = hn::NegMulAdd(power, all(sign * 0.693147181F), x);
#else
  const Vector rest = hn::NegMulAdd(power, all(sign * 1.42860682e-6F),
                                    hn::NegMulAdd(power, all(sign * 0.693145752F), x));
#endif
  Vector series = all(sign * 0.00826139356F);
  TENON_UNROLL
  for (const float coefficient :
       {0.0418991935F, sign * 0.1666812F, 0.499991376F, sign * 0.999999529F, 1.0F})
    series = hn::MulAdd(series, rest, all(coefficient));
  const auto bits = hn::BitCast(hn::RebindToUnsigned<Tag>(), rounded);
  return {series, hn::BitCast(tag, hn::ShiftLeft<23>(bits))};
}

/// factor x sigmoid(x)
HWY_INLINE Vector logistic(Vector factor, Vector x) {
  const Exponential decay = quick_exponential<-1>(x);
  return hn::Div(factor, hn::MulAdd(decay.fraction, decay.power_of_two, all(1)));
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

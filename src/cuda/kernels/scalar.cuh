// The elementwise primitives on one element, under their names in the IR.
#pragma once

#include "common.cuh"
#include "compact.cuh"

namespace tenon {

/// Where a kernel reports a bad index or divisor. It then carries on with a harmless one.
struct Fault {
  volatile int* flag;
  int code;

  TENON_INLINE void raise() const { *flag = code; }
};

/// Turns an index that may count from the end into one that does not.
TENON_INLINE bool resolve_index(int64 given, Index size, Index& index, const Fault& fault) {
  const bool valid = given >= -int64(size) && given < size;
  if (!valid) fault.raise();
  index = Index(given < 0 ? given + size : given);
  return valid;
}

/// Likewise, with 0 for one that is out of range.
TENON_INLINE Index position_for(int64 given, Index size, const Fault& fault) {
  Index index;
  return resolve_index(given, size, index, fault) ? index : 0;
}

/// Likewise for each lane, with -1 for those that are out of range.
template <int Width, class Given>
TENON_INLINE Lanes<Index, Width> resolve_indices(const Given& given, Index size,
                                                 const Fault& fault) {
  bool all_valid = true;
  const auto indices = each<Index, Width>([&](int i) {
    const int64 index = given[i] < 0 ? int64(given[i]) + size : given[i];
    const bool valid = uint64(index) < uint64(size);
    all_valid &= valid;
    return valid ? index : -1;
  });
  if (!all_valid) fault.raise();
  return indices;
}

TENON_INLINE Index edge_source(Index position, Index length) {
  return position < 0 ? 0 : least(position, length - 1);
}

TENON_INLINE Index wrap_source(Index position, Index length) {
  const Index rest = position % length;
  return rest < 0 ? rest + length : rest;
}

TENON_INLINE Index reflect_source(Index position, Index length) {
  const Index phase = length == 1 ? 0 : wrap_source(position, 2 * (length - 1));
  return phase < length ? phase : 2 * (length - 1) - phase;
}

namespace op {

template <class To, class From>
TENON_INLINE Register<To> cast(From value) {
  if constexpr (same<To, boolean>) {
    return value != From(0);
  } else if constexpr (is_half<To>) {
    return unpack(pack<To>(float(value)));
  } else if constexpr (is_real<From> && !is_real<To>) {
    constexpr To highest = To(-1) < 0 ? To((uint64(1) << (8 * sizeof(To) - 1)) - 1) : To(-1);
    constexpr To lowest = To(~highest);
    return value != value           ? To(0)
           : value <= From(lowest)  ? lowest
           : value >= From(highest) ? highest
                                    : To(value);
  } else {
    return To(value);
  }
}

template <class To, class From>
TENON_INLINE Register<To> bitcast(Register<From> value) {
  const From from = pack<From>(value);
  To to;
  memcpy(&to, &from, sizeof to);
  return unpack(to);
}

// Integers wrap, so their arithmetic is unsigned.
template <class T>
TENON_INLINE auto wrapping(T value) {
  if constexpr (is_real<T>)
    return value;
  else if constexpr (sizeof(T) == 8)
    return uint64(value);
  else
    return uint32(value);
}

template <class T>
TENON_INLINE T add(T a, T b) {
  return T(wrapping(a) + wrapping(b));
}
template <class T>
TENON_INLINE T subtract(T a, T b) {
  return T(wrapping(a) - wrapping(b));
}
template <class T>
TENON_INLINE T multiply(T a, T b) {
  return T(wrapping(a) * wrapping(b));
}
template <class T>
TENON_INLINE T negate(T a) {
  return T(-wrapping(a));
}
template <class T>
TENON_INLINE T absolute(T a) {
  return a > T(0) ? a : subtract(T(0), a);
}
template <class T>
TENON_INLINE T sign(T a) {
  return a > T(0) ? T(1) : a < T(0) ? T(-1) : a;
}
template <class T>
TENON_INLINE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
TENON_INLINE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
#if __CUDA_ARCH__ >= 800
TENON_INLINE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
template <class T>
TENON_INLINE T relu(T a) {
  return maximum(a, T(0));
}
template <class T>
TENON_INLINE bool equal(T a, T b) {
  return a == b;
}
template <class T>
TENON_INLINE bool less(T a, T b) {
  return a < b;
}
template <class T>
TENON_INLINE bool less_or_equal(T a, T b) {
  return a <= b;
}
template <class T>
TENON_INLINE bool is_nan(T a) {
  return a != a;
}
template <class T>
TENON_INLINE T select(bool condition, T a, T b) {
  return condition ? a : b;
}
TENON_INLINE bool logical_not(bool a) { return !a; }
TENON_INLINE bool logical_and(bool a, bool b) { return a && b; }
TENON_INLINE bool logical_or(bool a, bool b) { return a || b; }
template <class T>
TENON_INLINE T bitwise_and(T a, T b) {
  return a & b;
}
template <class T>
TENON_INLINE T bitwise_or(T a, T b) {
  return a | b;
}
template <class T>
TENON_INLINE T bitwise_xor(T a, T b) {
  return a ^ b;
}
template <class T>
TENON_INLINE T shift_left(T a, T b) {
  return uint64(b) < 8 * sizeof(T) ? T(wrapping(a) << b) : T(0);
}
template <class T>
TENON_INLINE T shift_right(T a, T b) {
  return uint64(b) < 8 * sizeof(T) ? T(a >> b) : a < T(0) ? T(-1) : T(0);
}

template <class T>
TENON_INLINE T floor(T a) {
  return ::floor(a);
}
template <class T>
TENON_INLINE T ceil(T a) {
  return ::ceil(a);
}
template <class T>
TENON_INLINE T round(T a) {
  return ::rint(a);
}
template <class T>
TENON_INLINE T sqrt(T a) {
  return ::sqrt(a);
}
template <class T>
TENON_INLINE T exp(T a) {
  return ::exp(a);
}
template <class T>
TENON_INLINE T expm1(T a) {
  return ::expm1(a);
}
template <class T>
TENON_INLINE T log(T a) {
  return ::log(a);
}
template <class T>
TENON_INLINE T sin(T a) {
  return ::sin(a);
}
template <class T>
TENON_INLINE T cos(T a) {
  return ::cos(a);
}
template <class T>
TENON_INLINE T tan(T a) {
  return ::tan(a);
}
template <class T>
TENON_INLINE T asin(T a) {
  return ::asin(a);
}
template <class T>
TENON_INLINE T acos(T a) {
  return ::acos(a);
}
template <class T>
TENON_INLINE T atan(T a) {
  return ::atan(a);
}
template <class T>
TENON_INLINE T sinh(T a) {
  return ::sinh(a);
}
template <class T>
TENON_INLINE T cosh(T a) {
  return ::cosh(a);
}
template <class T>
TENON_INLINE T asinh(T a) {
  return ::asinh(a);
}
template <class T>
TENON_INLINE T acosh(T a) {
  return ::acosh(a);
}
template <class T>
TENON_INLINE T atanh(T a) {
  return ::atanh(a);
}
template <class T>
TENON_INLINE T tanh(T a) {
  return ::tanh(a);
}
template <class T>
TENON_INLINE T erf(T a) {
  return ::erf(a);
}
template <class T>
TENON_INLINE T sigmoid(T a) {
  return 1 / (1 + ::exp(-a));
}
template <class T>
TENON_INLINE T softplus(T a) {
  return relu(a) + ::log1p(::exp(-::fabs(a)));
}

// 1 + erf and 1 + tanh would lose the tail.
TENON_INLINE double gelu(double a) { return 0.5 * a * ::erfc(a * -0.7071067811865476); }
/// By the CPU's fitted polynomial, which is cheaper than erfc.
TENON_INLINE float gelu(float a) {
  const float t = __fdividef(1, fmaf(fabsf(a), 0.305f, 1));
  constexpr float coefficients[] = {-0.153014467f, 0.185762546f, -0.0380193978f, 0.121044505f,
                                    0.103413857f,  0.122467954f, 0.121639658f};
  float series = 0.0367053927f;
#pragma unroll
  for (int i = 0; i < 7; ++i) series = fmaf(series, t, coefficients[i]);
  const float tail = series * t * expf(-0.5f * a * a);
  return a * (a < 0 ? tail : 1 - tail);
}
template <class T>
TENON_INLINE T gelu_tanh(T a) {
  return a * sigmoid(a * (T(1.5957691216057308) + T(0.07135481627260025) * a * a));
}

template <class T>
TENON_INLINE T divide(T a, T b) {
  return a / b;
}
template <class T>
TENON_INLINE T remainder(T a, T b) {
  return ::fmod(a, b);
}
template <class T>
TENON_INLINE T with_sign_of(T rest, T b) {
  return rest != T(0) && (rest < T(0)) != (b < T(0)) ? T(rest + b) : rest;
}
template <class T>
TENON_INLINE T modulo(T a, T b) {
  return with_sign_of(remainder(a, b), b);
}

template <class T>
TENON_INLINE T divide(T a, T b, const Fault& fault) {
  if (b == 0) fault.raise();
  return b == 0 ? T(0) : b < T(0) && b == T(-1) ? negate(a) : T(a / b);
}
template <class T>
TENON_INLINE T remainder(T a, T b, const Fault& fault) {
  return subtract(a, multiply(divide(a, b, fault), b));
}
template <class T>
TENON_INLINE T modulo(T a, T b, const Fault& fault) {
  return with_sign_of(remainder(a, b, fault), b);
}

template <class T>
TENON_INLINE T power(T base, T exponent) {
  if constexpr (is_real<T>) {
    return ::pow(base, exponent);
  } else {
    if (exponent < T(0) && base != T(1) && base != T(-1)) return 0;
    T result = 1;
    for (uint64 bits = exponent; bits != 0; bits >>= 1, base = multiply(base, base)) {
      if (bits & 1) result = multiply(result, base);
    }
    return result;
  }
}

/// For results that are stored in 16 bits: the special-function unit is about as exact as they are.
namespace fast {

TENON_INLINE float exp2(float a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

TENON_INLINE float sigmoid(float a) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + exp2(a * -1.442695041f)));
  return result;
}

TENON_INLINE float tanh(float a) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(a));
  return a;
#else
  return ::tanhf(a);
#endif
}

TENON_INLINE float gelu_tanh(float a) {
  return fmaf(0.5f * a, tanh(a * fmaf(a * a, 0.0356774081f, 0.7978845608f)), 0.5f * a);
}

/// erf(a / sqrt(2)) as the tanh of a fitted quintic, which puts GELU within 3e-5.
TENON_INLINE float gelu(float a) {
  const float square = fminf(a * a, 50.0f);
  const float slope = fmaf(fmaf(square, -0.000351516783f, 0.0370056451f), square, 0.797507884f);
  return fmaf(0.5f * a, tanh(a * slope), 0.5f * a);
}

}  // namespace fast
}  // namespace op
}  // namespace tenon

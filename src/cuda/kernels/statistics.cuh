// What reductions, softmax and normalization find out about a row. A thread takes its elements with
// `add`, in batches, and calls `settle` after each. The summaries of two parts of a row merge.
#pragma once

#include "scalar.cuh"

namespace tenon {

template <class Problem>
struct Fold {
  using T = typename Problem::Sum;
  using Summary = Fold;

  T total = Problem::identity();

  TENON_INLINE void start(T) {}
  TENON_INLINE void add(T value, Index) { total = Problem::combine(total, value); }
  TENON_INLINE void settle(Index) {}
  TENON_INLINE Summary summary(Index) const { return *this; }
  TENON_INLINE void merge(const Fold& other) { add(other.total, 0); }

  TENON_INLINE T result(Index length) const {
    return Problem::is_mean && (is_real<T> || length > 0) ? total / T(length) : total;
  }
};

/// The largest or smallest element, which is a NaN if there is one, and its position.
template <class Problem>
struct Extreme {
  using T = decltype(+Problem::identity());
  using Summary = Extreme;
  static constexpr Index nowhere =
      Problem::takes_last ? -1 : Index(~0ull >> (65 - 8 * sizeof(Index)));

  T extreme = Problem::identity();
  Index position = nowhere;

  TENON_INLINE static bool beats(T a, T b) {
    return !(Problem::takes_largest ? a <= b : a >= b) && b == b;
  }

  TENON_INLINE void start(T) {}
  TENON_INLINE void add(T value, Index at) {
    const bool wins_a_tie = Problem::takes_last ? at > position : at < position;
    const bool wins = wins_a_tie ? !beats(extreme, value) : beats(value, extreme);
    extreme = wins ? value : extreme;
    position = wins ? at : position;
  }
  TENON_INLINE void settle(Index) {}
  TENON_INLINE Summary summary(Index) const { return *this; }
  TENON_INLINE void merge(const Extreme& other) { add(other.extreme, other.position); }
  TENON_INLINE int64 result(Index length) const { return length > 0 ? position : 0; }
};

template <class Problem, class T>
TENON_INLINE T softmax_exp(T value) {
  if constexpr (Problem::is_rounded && same<T, float>)
    return op::fast::exp2(value * 1.442695041f);
  else
    return op::exp(value);
}

/// The largest element, and the sum of the exponentials of each one's distance from it.
template <class Problem>
struct Exponentials {
  using T = typename Problem::Sum;
  using Summary = Exponentials;

  /// Finite, so that a row may begin with -infinity.
  T peak = same<T, float> ? T(-3.402823466e38f) : T(-1.7976931348623157e308);
  T sum = 0;

  TENON_INLINE void start(T) {}
  TENON_INLINE void add(T value, Index) { merge({value, 1}); }
  TENON_INLINE void settle(Index) {}
  TENON_INLINE Summary summary(Index) const { return *this; }
  TENON_INLINE void merge(const Exponentials& other) {
    const T decay = softmax_exp<Problem>(-::fabs(other.peak - peak));
    const bool rises = other.peak > peak;
    sum = rises ? sum * decay + other.sum : other.sum * decay + sum;
    peak = rises ? other.peak : peak;
  }

  struct Map {
    T peak, scale;

    TENON_INLINE T operator()(T value) const { return softmax_exp<Problem>(value - peak) * scale; }
  };

  /// An infinite peak makes the whole row NaN.
  TENON_INLINE Map map() const { return {peak, 1 / (sum + (peak - peak))}; }
};

/// The squares of a row that overflow are summed at this scale.
constexpr float overflow_shrink = 0x1p-80f;

TENON_INLINE float share_of(float part, float whole) { return __fdividef(part, whole); }
TENON_INLINE double share_of(double part, double whole) { return part / whole; }

/// A mean, and the sum of squares about it. The mean is `mean + rest`, because the rounding of one
/// number would be magnified in a row whose elements are all but equal.
template <class T>
struct alignas(16) Spread {
  T count = 0, mean = 0, rest = 0, squares = 0;

  /// By Chan's formula.
  TENON_INLINE void merge(const Spread& other) {
    if (count == 0) mean = other.mean, rest = other.rest;
    const T share = other.count == 0 ? 0 : share_of(other.count, count + other.count);
    const T distance = (other.mean - mean) + (other.rest - rest);
    const T moved = rest + distance * share, before = mean;
    squares += other.squares + distance * share * distance * count;
    count += other.count;
    mean += moved;
    rest = moved - (mean - before);
  }
};

/// Mean and variance in one pass. Sums are taken about a pivot that follows the mean, so that they
/// do not cancel. Where squares can overflow, all is done at two scales.
template <class Problem>
struct Moments {
  using T = typename Problem::Sum;
  static constexpr int scales = Problem::may_overflow ? 2 : 1;

  struct Map {
    T shrink, mean, scale, shift;

    TENON_INLINE T operator()(T value) const { return (value * shrink - mean) * scale + shift; }
  };

  struct Summary {
    Spread<T> at[scales];

    TENON_INLINE void merge(const Summary& other) {
#pragma unroll
      for (int i = 0; i < scales; ++i) at[i].merge(other.at[i]);
    }

    /// In a row that was shrunk, epsilon only keeps 0 from being divided by 0.
    TENON_INLINE Map map() const {
      const bool shrinks = scales == 2 && at[0].squares - at[0].squares != 0;
      const Spread<T> a = at[0], b = at[scales - 1];
      const T shrink = shrinks ? overflow_shrink : 1;
      const T scale =
          ::rsqrt(share_of(shrinks ? b.squares : a.squares, a.count) + Problem::epsilon() * shrink);
      return {shrink, shrinks ? b.mean : a.mean, scale, -(shrinks ? b.rest : a.rest) * scale};
    }
  };

  T pivot[scales] = {}, sum[scales] = {}, squares[scales] = {};

  TENON_INLINE static T scaled(T value, int i) { return i == 0 ? value : value * overflow_shrink; }

  TENON_INLINE void start(T value) {
#pragma unroll
    for (int i = 0; i < scales && Problem::centered; ++i) pivot[i] = scaled(value, i);
  }

  TENON_INLINE void add(T value, Index) {
#pragma unroll
    for (int i = 0; i < scales; ++i) {
      const T distance = scaled(value, i) - pivot[i];
      if (Problem::centered) sum[i] += distance;
      squares[i] += distance * distance;
    }
  }

  TENON_INLINE void settle(Index count) {
#pragma unroll
    for (int i = 0; i < scales && Problem::centered; ++i) {
      const T mean = pivot[i] + sum[i] * share_of(T(1), T(count));
      const T step = mean - pivot[i], left = sum[i] - step * T(count);
      squares[i] -= step * (sum[i] + left);
      pivot[i] = mean;
      sum[i] = left;
    }
  }

  TENON_INLINE Summary summary(Index count) const {
    Summary found;
#pragma unroll
    for (int i = 0; i < scales; ++i) {
      const T rest = count == 0 ? 0 : sum[i] * share_of(T(1), T(count));
      const T about_mean = squares[i] - sum[i] * rest;
      // Sums that overflowed may have become -infinity, which must not pass for 0.
      found.at[i] = {T(count), pivot[i], rest, ::fabs(about_mean)};
    }
    return found;
  }
};

}  // namespace tenon

// Softmax and normalization over the last axis, of rows that `Threads` threads hold in registers.
#pragma once

#include "statistics.cuh"

namespace tenon {

/// Combines each lane of `values` over a row's threads.
template <int Threads, class T, int Count, class Combine>
TENON_INLINE Lanes<T, Count> across_row(Lanes<T, Count> values, Combine combine) {
#pragma unroll
  for (int distance = (Threads < 32 ? Threads : 32) / 2; distance > 0; distance /= 2)
    values = each<T, Count>(
        [&](int i) { return combine(values[i], __shfl_xor_sync(~0u, values[i], distance)); });
  if constexpr (Threads > 32) {
    constexpr int most_warps = 16;
    __shared__ T by_warp[Count][most_warps];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (threadIdx.x % 32 == 0) by_warp[i][threadIdx.x / 32] = values[i];
    }
    __syncthreads();
    const int first = threadIdx.x / Threads * (Threads / 32);
    values = each<T, Count>([&](int i) {
      T total = by_warp[i][first];
#pragma unroll
      for (int warp = 1; warp < Threads / 32; ++warp)
        total = combine(total, by_warp[i][first + warp]);
      return total;
    });
  }
  return values;
}

/// One thread's part of `Count` neighbouring rows, which is `Held` vectors of each. The rows share
/// their loads of the epilogue's constants, which are often larger than a row.
template <class Problem, int Threads, int Held, int Count, class Params>
struct Rows {
  using T = typename Problem::Sum;
  using ForEach = Lanes<T, Count>;
  static constexpr int width = Problem::width;

  const Params& p;
  const Index first = (block_number(p) * (blockDim.x / Threads) + threadIdx.x / Threads) * Count;
  Lanes<T, width> held[Count][Held];

  TENON_INLINE explicit Rows(const Params& params) : p(params) {
    // All rows share the constants, and requests for one line of the cache take turns. So a few
    // of the blocks that start first fetch them for the rest.
    const bool fetches = blockIdx.x < 16 && threadIdx.x < Threads;
#pragma unroll
    for (int i = 0; i < Held && fetches; ++i) Problem::prefetch_constants(p, clamped(i));
    wait_for_earlier_kernels(p);
    read();
  }

  /// Threads past the last row repeat it, because they must take part in the shuffles.
  TENON_INLINE Index row(int r) const { return least(first + r, Problem::rows(p) - 1); }
  TENON_INLINE static Index column(Index i) {
    return (i * Threads + threadIdx.x % Threads) * width;
  }
  TENON_INLINE Index clamped(int i) const { return least(column(i), Problem::columns(p) - width); }

  template <class Visit>
  TENON_INLINE static void for_each_vector(Visit visit) {
#pragma unroll
    for (int n = 0; n < Count * Held; ++n) visit(n / Held, n % Held);
  }

  TENON_INLINE void read() {
    for_each_vector([&](int r, int i) { held[r][i] = Problem::read(p, row(r), clamped(i)); });
  }

  /// `map(r, element)` replaces each element of row `r`.
  template <class Map>
  TENON_INLINE void change(Map map) {
    for_each_vector([&](int r, int i) {
      held[r][i] = each<T, width>([&](int lane) { return map(r, held[r][i][lane]); });
    });
  }

  /// Of this thread's elements.
  template <class Take>
  TENON_INLINE T fold(int r, T total, Take take) const {
#pragma unroll
    for (int i = 0; i < Held; ++i) {
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        if (column(i) < Problem::columns(p)) total = take(total, held[r][i][lane]);
      }
    }
    return total;
  }

  template <class Combine>
  TENON_INLINE ForEach reduce(T identity, Combine combine) const {
    return across_row<Threads>(each<T, Count>([&](int r) { return fold(r, identity, combine); }),
                               combine);
  }

  TENON_INLINE void write() const {
    const auto finish = [&](int r, int i) {
      return Problem::finish(p, row(r), clamped(i), held[r][i]);
    };
    // All of the epilogue's loads come before the first store, which they could not pass.
    decltype(finish(0, 0)) results[Count][Held];
#pragma unroll
    for (int n = 0; n < Count * Held; ++n)
      results[n % Count][n / Count] = finish(n % Count, n / Count);
    for_each_vector([&](int r, int i) {
      if (first + r < Problem::rows(p) && column(i) < Problem::columns(p))
        store(Problem::output(p, row(r), column(i)), results[r][i]);
    });
  }
};

template <class Problem, int Threads, int Held, int Count, class Params>
TENON_INLINE void softmax(const Params& p) {
  using T = typename Problem::Sum;
  Rows<Problem, Threads, Held, Count, Params> rows(p);
  const auto peaks =
      rows.reduce(T(__uint_as_float(0xFF800000)), [](T a, T b) { return op::maximum(a, b); });
  rows.change([&](int r, T value) { return softmax_exp<Problem>(value - peaks[r]); });
  const auto totals = rows.reduce(0, [](T a, T b) { return a + b; });
  const auto scales = each<T, Count>([&](int r) { return 1 / totals[r]; });
  rows.change([&](int r, T value) { return value * scales[r]; });
  rows.write();
}

/// Gives the rows' variances. If they are to be centered, it takes their means away, but for
/// `rests`.
template <class Problem, int Threads, int Held, int Count, class Params, class T>
TENON_INLINE Lanes<T, Count> center(Rows<Problem, Threads, Held, Count, Params>& rows,
                                    Lanes<T, Count>& rests) {
  const auto plus = [](T a, T b) { return a + b; };
  const auto squares = [&](int r) {
    return rows.fold(r, 0, [](T total, T value) { return total + value * value; });
  };
  const T count = Problem::columns(rows.p);
  if constexpr (Problem::centered) {
    const auto totals = rows.reduce(0, plus);
    // Rounded, not fused with the subtraction, so that equal elements leave a rest of few bits,
    // whose sum is exact.
    const auto means = each<T, Count>([&](int r) {
      return same<T, float> ? T(__fmul_rn(totals[r], 1 / count))
                            : T(__dmul_rn(totals[r], 1 / count));
    });
    rows.change([&](int r, T value) { return value - means[r]; });
    // A mean's rounding would be magnified in a row whose elements are all but equal, so what it
    // has left is taken away too.
    const auto sums =
        across_row<Threads>(each<T, 2 * Count>([&](int i) {
                              return i < Count ? rows.fold(i, 0, plus) : squares(i - Count);
                            }),
                            plus);
    // The second step makes the quotient exact where it can be, for less than a division costs.
    rests = each<T, Count>([&](int r) {
      const T rest = sums[r] * (1 / count);
      return rest + ::fma(-rest, count, sums[r]) * (1 / count);
    });
    return each<T, Count>(
        [&](int r) { return ::fabs(sums[Count + r] * (1 / count) - rests[r] * rests[r]); });
  } else {
    const auto sums = across_row<Threads>(each<T, Count>(squares), plus);
    return each<T, Count>([&](int r) { return sums[r] * (1 / count); });
  }
}

template <class Problem, int Threads, int Held, int Count, class Params>
TENON_INLINE void normalize(const Params& p) {
  using T = typename Problem::Sum;
  Rows<Problem, Threads, Held, Count, Params> rows(p);
  Lanes<T, Count> shrinks = each<T, Count>([](int) { return 1; }), rests = {}, variances;
  while (true) {
    variances = center(rows, rests);
    if (!Problem::may_overflow) break;
    // A row whose squares overflow is measured again at a smaller scale.
    bool has_shrunk = false;
#pragma unroll
    for (int r = 0; r < Count; ++r) {
      if (shrinks[r] == 1 && variances[r] - variances[r] != 0)
        shrinks[r] = overflow_shrink, has_shrunk = true;
    }
    if (!(Threads > 32 ? __syncthreads_or(has_shrunk) : __any_sync(~0u, has_shrunk))) break;
    rows.read();
    rows.change([&](int r, T value) { return value * shrinks[r]; });
  }
  // In a row that was shrunk, epsilon only keeps 0 from being divided by 0.
  const auto scales = each<T, Count>(
      [&](int r) { return ::rsqrt(variances[r] + Problem::epsilon() * shrinks[r]); });
  rows.change([&](int r, T value) { return (value - rests[r]) * scales[r]; });
  rows.write();
}

}  // namespace tenon

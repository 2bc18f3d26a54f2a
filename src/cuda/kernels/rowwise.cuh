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

/// One thread's part of a row, which is `Held` vectors.
template <class Problem, int Threads, int Held, class Params>
struct Row {
  using T = typename Problem::Sum;
  static constexpr int width = Problem::width;

  const Params& p;
  Index row;
  bool exists;
  Lanes<T, width> held[Held];

  /// Threads past the last row repeat it, because they must take part in the shuffles.
  TENON_INLINE explicit Row(const Params& params) : p(params) {
    const Index wanted = Index(blockIdx.x) * (blockDim.x / Threads) + threadIdx.x / Threads;
    exists = wanted < Problem::rows(p);
    row = least(wanted, Problem::rows(p) - 1);
    // All rows share the constants, so the blocks that start first fetch them for the rest.
#pragma unroll
    for (int i = 0; i < Held && blockIdx.x < 256; ++i) Problem::prefetch_constants(p, clamped(i));
    wait_for_earlier_kernels(p);
    read();
  }

  TENON_INLINE void read() {
#pragma unroll
    for (int i = 0; i < Held; ++i) held[i] = Problem::read(p, row, clamped(i));
  }

  TENON_INLINE static Index column(Index i) {
    return (i * Threads + threadIdx.x % Threads) * width;
  }
  TENON_INLINE Index clamped(int i) const { return least(column(i), Problem::columns(p) - width); }

  template <class Map>
  TENON_INLINE void change(Map map) {
#pragma unroll
    for (int i = 0; i < Held; ++i)
      held[i] = each<T, width>([&](int lane) { return map(held[i][lane]); });
  }

  /// Of this thread's elements.
  template <class Take>
  TENON_INLINE T fold(T total, Take take) const {
#pragma unroll
    for (int i = 0; i < Held; ++i) {
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        if (column(i) < Problem::columns(p)) total = take(total, held[i][lane]);
      }
    }
    return total;
  }

  template <class Combine>
  TENON_INLINE T reduce(T identity, Combine combine) const {
    return across_row<Threads>(Lanes<T, 1>{{fold(identity, combine)}}, combine)[0];
  }

  template <class Map>
  TENON_INLINE void write(Map map) const {
    if (!exists) return;
    const auto finish = [&](Index at, const Lanes<T, width>& values) {
      return Problem::finish(p, row, at,
                             each<T, width>([&](int lane) { return map(values[lane]); }));
    };
    // All of the epilogue's loads come before the first store, which they could not pass.
    decltype(finish(0, held[0])) results[Held];
#pragma unroll
    for (int i = 0; i < Held; ++i) results[i] = finish(clamped(i), held[i]);
#pragma unroll
    for (int i = 0; i < Held; ++i) {
      if (column(i) < Problem::columns(p)) store(Problem::output(p, row, column(i)), results[i]);
    }
  }
};

template <class Problem, int Threads, int Held, class Params>
TENON_INLINE void softmax(const Params& p) {
  using T = typename Problem::Sum;
  Row<Problem, Threads, Held, Params> row(p);
  const T peak =
      row.reduce(T(__uint_as_float(0xFF800000)), [](T a, T b) { return op::maximum(a, b); });
  row.change([&](T value) { return softmax_exp<Problem>(value - peak); });
  const T scale = 1 / row.reduce(0, [](T a, T b) { return a + b; });
  row.write([&](T value) { return value * scale; });
}

template <class Problem, int Threads, int Held, class Params>
TENON_INLINE void normalize(const Params& p) {
  using T = typename Problem::Sum;
  Row<Problem, Threads, Held, Params> row(p);
  const auto plus = [](T a, T b) { return a + b; };
  const T count = Problem::columns(p);
  T shrink = 1, rest = 0, variance;
  while (true) {
    const auto squares = [&] {
      return row.fold(0, [](T total, T value) { return total + value * value; });
    };
    if constexpr (Problem::centered) {
      const T mean = row.reduce(0, plus) * (1 / count);
      row.change([&](T value) { return value - mean; });
      // The mean's rounding would be magnified in a row whose elements are all but equal, so what
      // it has left is taken away too.
      const auto sums = across_row<Threads>(Lanes<T, 2>{{row.fold(0, plus), squares()}}, plus);
      // The second step makes the quotient exact where it can be, for less than a division costs.
      rest = sums[0] * (1 / count);
      rest += ::fma(-rest, count, sums[0]) * (1 / count);
      variance = ::fabs(sums[1] * (1 / count) - rest * rest);
    } else {
      variance = across_row<Threads>(Lanes<T, 1>{{squares()}}, plus)[0] * (1 / count);
    }
    // A row whose squares overflow is measured again at a smaller scale.
    const bool shrinks = Problem::may_overflow && shrink == 1 && variance - variance != 0;
    if (!Problem::may_overflow ||
        !(Threads > 32 ? __syncthreads_or(shrinks) : __any_sync(~0u, shrinks)))
      break;
    if (shrinks) shrink = overflow_shrink;
    row.read();
    row.change([&](T value) { return value * shrink; });
  }
  // In a row that was shrunk, epsilon only keeps 0 from being divided by 0.
  const T scale = ::rsqrt(variance + Problem::epsilon() * shrink);
  row.write([&](T value) { return (value - rest) * scale; });
}

}  // namespace tenon

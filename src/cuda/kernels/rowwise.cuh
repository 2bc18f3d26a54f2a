// Softmax and normalization over the last axis, of rows that `Threads` threads hold in registers.
#pragma once

#include "statistics.cuh"

namespace tenon {

/// Combines `value` over a row's threads, which are a whole block if they are more than a warp.
template <int Threads, class T, class Combine>
TENON_INLINE T across_row(T value, Combine combine) {
#pragma unroll
  for (int distance = (Threads < 32 ? Threads : 32) / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, distance));
  if constexpr (Threads > 32) {
    __shared__ T by_warp[Threads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = by_warp[0];
#pragma unroll
    for (int warp = 1; warp < Threads / 32; ++warp) value = combine(value, by_warp[warp]);
  }
  return value;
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
#pragma unroll
    for (int i = 0; i < Held; ++i) held[i] = Problem::read(p, row, clamped(i));
  }

  TENON_INLINE static Index column(Index i) {
    return (i * Threads + threadIdx.x % Threads) * width;
  }
  TENON_INLINE Index clamped(int i) const { return least(column(i), Problem::columns(p) - width); }

  template <class Map, class Combine>
  TENON_INLINE T reduce(T total, Map map, Combine combine) const {
    const auto take = [&](const Lanes<T, width>& values) {
#pragma unroll
      for (int lane = 0; lane < width; ++lane) total = combine(total, map(values[lane]));
    };
#pragma unroll
    for (int i = 0; i < Held; ++i) {
      if (column(i) < Problem::columns(p)) take(held[i]);
    }
    return across_row<Threads>(total, combine);
  }

  template <class Map>
  TENON_INLINE T sum(Map map) const {
    return reduce(T(0), map, [](T a, T b) { return a + b; });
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
  const T peak = row.reduce(
      T(__uint_as_float(0xFF800000)), [](T value) { return value; },
      [](T a, T b) { return op::maximum(a, b); });
#pragma unroll
  for (int i = 0; i < Held; ++i)
    row.held[i] = each<T, Problem::width>(
        [&](int lane) { return softmax_exp<Problem>(row.held[i][lane] - peak); });
  const T scale = 1 / row.sum([](T value) { return value; });
  row.write([&](T value) { return value * scale; });
}

template <class Problem, int Threads, int Held, class Params>
TENON_INLINE void normalize(const Params& p) {
  using T = typename Problem::Sum;
  const Row<Problem, Threads, Held, Params> row(p);
  const T share = 1 / T(Problem::columns(p));
  T shrink = 1, origin = 0, mean, variance;
  bool has_origin = false;
  const auto centered = [&](T value) { return value * shrink - origin - mean; };
  // An ordinary row takes one round. One whose squares overflow is measured again at a smaller
  // scale. One whose elements are all but equal is measured again from the first of them, since
  // the rounding of its mean would be magnified.
  for (bool again = true; __any_sync(~0u, again);) {
    mean = 0;
    if (Problem::centered) mean = row.sum(centered) * share;
    variance = row.sum([&](T value) { return centered(value) * centered(value); }) * share;
    const bool shrinks = shrink == 1 && variance - variance != 0;
    const bool moves = !has_origin && variance < mean * T(0x1p-16f) * mean;
    if (shrinks) shrink = overflow_shrink, origin *= shrink;
    if (moves) has_origin = true, origin = T(Problem::read(p, row.row, 0)[0]) * shrink;
    again = shrinks || moves;
  }
  // In a row that was shrunk, epsilon only keeps 0 from being divided by 0.
  const T scale = ::rsqrt(variance + Problem::epsilon() * shrink);
  row.write([&](T value) { return centered(value) * scale; });
}

}  // namespace tenon

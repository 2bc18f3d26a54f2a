#pragma once

#include "operands.cuh"
#include "scalar.cuh"

namespace tenon {

/// `Threads` threads of a warp share each result, or each pair that the epilogue takes together,
/// and read `Width` elements of the depth at a time. It takes every product and convolution, and is
/// the fastest for those with very few results.
template <class Problem, int Threads, int Width, class Params>
TENON_INLINE void dot_product(const Params& p) {
  using T = typename Problem::Sum;
  constexpr int columns = Problem::width;
  const Product size = Problem::product(p);
  const Index across = size.columns / columns;
  const Index wanted = Index(blockIdx.x) * (blockDim.x / Threads) + threadIdx.x / Threads;
  const Index result = least(wanted, size.batches * size.rows * across - 1);
  const Index column = within(result, across) * columns;
  const Index row = within(over(result, across), size.rows);
  const Index batch = over(over(result, across), size.rows);
  const auto a = Problem::a(p, batch);
  const auto b = Problem::b(p, batch);
  const auto a_row = a.row(row);
  Lanes<T, columns> sums = {};
  Problem::prefetch_constants(p, batch * size.batch_columns + column);
  wait_for_earlier_kernels(p);
#pragma unroll 4
  for (Index depth = threadIdx.x % Threads * Width; depth < size.depth; depth += Threads * Width) {
    const auto a_depth = a.depth(depth);
    if (!a.holds(a_row, a_depth)) continue;
    const auto left = load<Width>(a.at(a_row, a_depth));
#pragma unroll
    for (int own = 0; own < columns; ++own) {
      const auto right = load<Width>(b.at(b.row(column + own), b.depth(depth)));
#pragma unroll
      for (int i = 0; i < Width; ++i)
        sums[own] = op::add(sums[own], op::multiply(T(left[i]), T(right[i])));
    }
  }
#pragma unroll
  for (int distance = Threads / 2; distance > 0; distance /= 2) {
    sums = each<T, columns>(
        [&](int own) { return op::add(sums[own], __shfl_xor_sync(~0u, sums[own], distance)); });
  }
  if (wanted != result || threadIdx.x % Threads != 0) return;
  const Index at = batch * size.batch_columns + column;
  write_results<Problem>(
      p, batch * size.batch_rows + row, at, at + columns,
      each<typename Problem::Result, columns>([&](int own) { return sums[own]; }));
}

}  // namespace tenon

#pragma once

#include "operands.cuh"
#include "scalar.cuh"

namespace tenon {

/// `Threads` threads of a warp share each result, and read `Width` elements of the depth at a time.
/// It takes every product and convolution, and is the fastest for those with very few results.
template <class Problem, int Threads, int Width, class Params>
TENON_INLINE void dot_product(const Params& p) {
  using T = typename Problem::Sum;
  const Product size = Problem::product(p);
  const Index wanted = Index(blockIdx.x) * (blockDim.x / Threads) + threadIdx.x / Threads;
  const Index result = least(wanted, size.batches * size.rows * size.columns - 1);
  const Index column = within(result, size.columns);
  const Index row = within(over(result, size.columns), size.rows);
  const Index batch = over(over(result, size.columns), size.rows);
  const auto a = Problem::a(p, batch);
  const auto b = Problem::b(p, batch);
  const auto a_row = a.row(row);
  const auto b_row = b.row(column);
  T sum = 0;
  Problem::prefetch_constants(p, batch * size.batch_columns + column);
  wait_for_earlier_kernels();
#pragma unroll 4
  for (Index depth = threadIdx.x % Threads * Width; depth < size.depth; depth += Threads * Width) {
    const auto a_depth = a.depth(depth);
    if (!a.holds(a_row, a_depth)) continue;
    const auto left = load<Width>(a.at(a_row, a_depth));
    const auto right = load<Width>(b.at(b_row, b.depth(depth)));
#pragma unroll
    for (int i = 0; i < Width; ++i) sum = op::add(sum, op::multiply(T(left[i]), T(right[i])));
  }
#pragma unroll
  for (int distance = Threads / 2; distance > 0; distance /= 2)
    sum = op::add(sum, __shfl_xor_sync(~0u, sum, distance));
  if (wanted != result || threadIdx.x % Threads != 0) return;
  const Index at = batch * size.batch_columns + column;
  write_results<Problem>(p, batch * size.batch_rows + row, at, at + 1,
                         Lanes<typename Problem::Result, 1>{{typename Problem::Result(sum)}});
}

}  // namespace tenon

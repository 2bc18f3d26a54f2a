#pragma once

#include "split_depth.cuh"

namespace tenon {

/// `Width` elements of a row's depth, as one vector or one by one. Padding is read as zeros.
template <int Width, bool IsVector, class Operand>
TENON_INLINE Lanes<float, Width> load_depth(const Operand& operand,
                                            const typename Operand::Part& row, Index first) {
  constexpr int piece = IsVector ? Width : 1;
  Lanes<float, Width> elements;
#pragma unroll
  for (int i = 0; i < Width; i += piece) {
    const auto depth = operand.depth(first + i);
    const bool exists = operand.holds(row, depth);
    const auto loaded = load<piece>(exists ? operand.at(row, depth) : operand.data);
#pragma unroll
    for (int lane = 0; lane < piece; ++lane) elements[i + lane] = exists ? loaded[lane] : 0;
  }
  return elements;
}

/// A product with so few rows or columns that its time is that of reading the other operand once.
/// `Threads` threads of a warp share the depth of Rows x Columns results, which span the thin side.
template <class Problem, int Rows, int Columns, int Threads, int Width, bool IsVectorA,
          bool IsVectorB, class Params>
TENON_INLINE void thin_product(const Params& p) {
  const Product size = Problem::product(p);
  const Index down = (size.rows + Rows - 1) / Rows, across = (size.columns + Columns - 1) / Columns;
  const Index wanted = block_number(p) * (blockDim.x / Threads) + threadIdx.x / Threads;
  const Index tile = least(wanted, size.batches * down * across - 1);
  const Index column = within(tile, across) * Columns;
  const Index row = within(over(tile, across), down) * Rows;
  const Index batch = over(over(tile, across), down);
  const auto a = Problem::a(p, batch);
  const auto b = Problem::b(p, batch);
  constexpr int stride = Threads * Width;
  const DepthShare steps = DepthShare::of<Problem, stride>(size);
  const Index end = least(steps.end * stride, size.depth);
  Lanes<float, Columns> sums[Rows] = {};
  wait_for_earlier_kernels(p);
  constexpr int unrolled = Width > 2 ? 2 : 8;
#pragma unroll unrolled
  for (Index at = steps.first * stride + threadIdx.x % Threads * Width; at < end; at += stride) {
#pragma unroll
    for (int i = 0; i < Rows * Columns; ++i) {
      const auto left =
          load_depth<Width, IsVectorA>(a, a.row(least(row + i / Columns, size.rows - 1)), at);
      const auto right =
          load_depth<Width, IsVectorB>(b, b.row(least(column + i % Columns, size.columns - 1)), at);
#pragma unroll
      for (int lane = 0; lane < Width; ++lane)
        sums[i / Columns][i % Columns] += left[lane] * right[lane];
    }
  }
#pragma unroll
  for (int distance = Threads / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int i = 0; i < Rows * Columns; ++i)
      sums[i / Columns][i % Columns] +=
          __shfl_xor_sync(~0u, sums[i / Columns][i % Columns], distance);
  }
  if (wanted != tile || threadIdx.x % Threads != 0) return;
  const Index edge = batch * size.batch_columns;
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    if (row + i < size.rows)
      write_results<Destination<Problem>>(p, batch * size.batch_rows + row + i, edge + column,
                                          edge + size.columns, sums[i]);
  }
}

}  // namespace tenon

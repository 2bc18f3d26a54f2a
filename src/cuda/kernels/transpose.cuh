#pragma once

#include "common.cuh"

namespace tenon {

/// A block's tile of one matrix of the source. Its `columns` are neighbours in the source, and its
/// `rows` in the result.
template <class Problem, int Rows, int Columns, class Params>
struct TransposedTile {
  const Params& p;
  const Index across = over(Problem::columns(p) + Columns - 1, Columns);
  const Index down = over(Problem::rows(p) + Rows - 1, Rows);
  const Index matrix = over(blockIdx.x, across* down);
  const Index first_row = within(over(blockIdx.x, across), down) * Rows;
  const Index first_column = within(blockIdx.x, across) * Columns;
  const int rows = least(Problem::rows(p) - first_row, Index(Rows));
  const int columns = least(Problem::columns(p) - first_column, Index(Columns));

  TENON_INLINE explicit TransposedTile(const Params& params) : p(params) {}

  TENON_INLINE static typename Problem::Value& at(int row, int column) {
    extern __shared__ __align__(16) unsigned char shared[];
    return reinterpret_cast<typename Problem::Value*>(shared)[row * (Columns | 1) + column];
  }
};

/// Computes a transposition's operand along its own rows, and what follows it along the result's.
/// Threads past an edge repeat the last element, instead of branching, so that their loads go out
/// together.
template <class Problem, int Rows, int Columns, int Threads, class Params>
TENON_INLINE void transpose(const Params& p) {
  constexpr int read_width = Problem::read_width, width = Problem::width;
  constexpr int in_row = Columns / read_width, in_column = Rows / width;
  constexpr int reads = (Rows * in_row + Threads - 1) / Threads;
  constexpr int writes = (Columns * in_column + Threads - 1) / Threads;
  const TransposedTile<Problem, Rows, Columns, Params> tile(p);
  const Index source = Problem::source_start(p, tile.matrix) +
                       tile.first_row * Problem::row_stride(p) + tile.first_column;
  const Index result = Problem::result_start(p, tile.matrix) +
                       tile.first_column * Problem::column_stride(p) + tile.first_row;
  wait_for_earlier_kernels();
#pragma unroll Problem::unrolled_reads
  for (int i = 0; i < reads; ++i) {
    const uint32 number = i * Threads + threadIdx.x;
    const int row = number / in_row, column = number % in_row * read_width;
    const auto values =
        Problem::read(p, source + least(row, tile.rows - 1) * Problem::row_stride(p) +
                             least(column, tile.columns - read_width));
#pragma unroll
    for (int lane = 0; lane < read_width; ++lane) {
      if (Rows * in_row % Threads == 0 || row < Rows) tile.at(row, column + lane) = values[lane];
    }
  }
  __syncthreads();
  decltype(Problem::finish(p, 0, {})) results[writes];
  Index positions[writes];
#pragma unroll
  for (int i = 0; i < writes; ++i) {
    const uint32 number = i * Threads + threadIdx.x;
    const int column = least(int(number / in_column), tile.columns - 1);
    const int row = least(int(number % in_column * width), tile.rows - width);
    positions[i] = result + column * Problem::column_stride(p) + row;
    results[i] =
        Problem::finish(p, positions[i], each<typename Problem::Value, width>([&](int lane) {
                          return tile.at(row + lane, column);
                        }));
  }
#pragma unroll
  for (int i = 0; i < writes; ++i) {
    const uint32 number = i * Threads + threadIdx.x;
    if (number / in_column < tile.columns && number % in_column * width < tile.rows)
      store(Problem::output(p, positions[i]), results[i]);
  }
}

}  // namespace tenon

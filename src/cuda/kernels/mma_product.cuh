#pragma once

#include "mma.cuh"
#include "tile_epilogue.cuh"

namespace tenon {

/// Copies `Rows` rows of an operand into shared memory, `Depth` elements at a time.
template <class T, class Operand, int Rows, int Depth, int Threads, bool Reread>
struct TileLoader {
  static constexpr int across = Depth / per_vector<T>;
  static constexpr int rows_at_once = Threads / across;
  static constexpr int count = (Rows + rows_at_once - 1) / rows_at_once;

  Operand operand;
  typename Operand::Part rows[count];
  /// The tile's rows that exist. The others are not read: all would wait on one address.
  int present;

  TENON_INLINE TileLoader(const Operand& source, Index first, Index end)
      : operand(source), present(least(end - first, Index(Rows))) {
#pragma unroll
    for (int i = 0; i < count; ++i)
      rows[i] = operand.row(least(first + i * rows_at_once + Index(threadIdx.x / across), end - 1));
  }

  TENON_INLINE void start(T* tile, Index first, Index end) const {
    const int column = threadIdx.x % across * per_vector<T>;
    const auto depth = operand.depth(first + column);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int row = i * rows_at_once + threadIdx.x / across;
      const bool valid = row < present && first + column < end && operand.holds(rows[i], depth);
      if (Rows % rows_at_once == 0 || row < Rows)
        copy_async<Reread>(tile + row * (Depth + per_vector<T>)+column,
                           valid ? operand.at(rows[i], depth) : operand.data, valid);
    }
  }
};

/// A product or convolution with mma.sync. A block computes a Rows x Columns tile;
/// its warps share out the rows, the columns and, where results are few, the depth.
template <class Problem, int Rows, int Columns, int Depth, int WarpsDown, int WarpsAcross,
          int WarpsDeep, int Stages, class Params>
TENON_INLINE void mma_product(const Params& p) {
  using T = typename Problem::Element;
  constexpr int threads = 32 * WarpsDown * WarpsAcross * WarpsDeep;
  constexpr int pitch = Depth + per_vector<T>;  // The padding spreads rows over all banks.
  constexpr int slice = 2 * per_vector<T>;
  constexpr int stage_size = (Rows + Columns) * pitch;
  constexpr int down = Rows / WarpsDown / 16;
  constexpr int across = Columns / WarpsAcross / 16;
  extern __shared__ __align__(16) unsigned char shared[];
  T* stages = reinterpret_cast<T*>(shared);

  const Product size = Problem::product(p);
  const TilePosition tile = TilePosition::of<Rows, Columns>(size, blockIdx.x);
  const int warp = threadIdx.x / 32;
  const int warp_row = warp % WarpsDown * down * 16;
  const int warp_column = warp / WarpsDown % WarpsAcross * across * 16;
  const int warp_depth = warp / (WarpsDown * WarpsAcross);
  const TileLoader<T, decltype(Problem::a(p, 0)), Rows, Depth, threads, Problem::rereads_input> a(
      Problem::a(p, tile.batch), tile.row, size.rows);
  const TileLoader<T, decltype(Problem::b(p, 0)), Columns, Depth, threads, false> b(
      Problem::b(p, tile.batch), tile.column, size.columns);
  const Index steps = (size.depth + Depth - 1) / Depth;

  if (threadIdx.x < Columns / 8)
    Problem::prefetch_constants(p,
                                tile.batch * size.batch_columns +
                                    least(tile.column + Index(8 * threadIdx.x), size.columns - 1));
  if (!Problem::has_constant_weights) wait_for_earlier_kernels();
#pragma unroll
  for (int step = 0; step < Stages - 1; ++step) {
    if (step < steps) b.start(stages + step * stage_size + Rows * pitch, step * Depth, size.depth);
  }
  if (Problem::has_constant_weights) wait_for_earlier_kernels();
#pragma unroll
  for (int step = 0; step < Stages - 1; ++step) {
    if (step < steps) a.start(stages + step * stage_size, step * Depth, size.depth);
    commit_copies();
  }

  typename SumOf<T>::Type sums[down][2 * across][4] = {};
  for (Index step = 0; step < steps; ++step) {
    wait_for_copies<Stages - 2>();
    __syncthreads();
    if (const Index ahead = step + Stages - 1; ahead < steps) {
      a.start(stages + within(ahead, Stages) * stage_size, ahead * Depth, size.depth);
      b.start(stages + within(ahead, Stages) * stage_size + Rows * pitch, ahead * Depth,
              size.depth);
    }
    commit_copies();
    const T* stage = stages + within(step, Stages) * stage_size + warp_depth * slice;
#pragma unroll
    for (int depth = 0; depth < Depth; depth += slice * WarpsDeep) {
      uint32 left[down][4];
      uint32 right[across][4];
#pragma unroll
      for (int i = 0; i < down; ++i)
        load_a_tile(left[i], stage + (warp_row + 16 * i) * pitch + depth, pitch);
#pragma unroll
      for (int j = 0; j < across; ++j)
        load_b_tile(right[j], stage + (Rows + warp_column + 16 * j) * pitch + depth, pitch);
#pragma unroll
      for (int i = 0; i < down; ++i) {
#pragma unroll
        for (int j = 0; j < 2 * across; ++j)
          multiply_add<T>(sums[i][j], left[i], right[j / 2][j % 2 * 2],
                          right[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

  constexpr int sum_pitch = Columns + 8;
  float* staged = reinterpret_cast<float*>(shared);
  __syncthreads();
  float* mine = staged + (warp_depth * Rows + warp_row + threadIdx.x % 32 / 4) * sum_pitch +
                warp_column + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < 2 * down; ++i) {
#pragma unroll
    for (int j = 0; j < 2 * across; ++j)
      store(mine + 8 * i * sum_pitch + 8 * j,
            each<float, 2>([&](int lane) { return sums[i / 2][j][i % 2 * 2 + lane]; }));
  }
  __syncthreads();
  write_tile<Problem, Rows, Columns, threads>(p, tile, threadIdx.x, [&](int row, int column) {
    auto total = load<Problem::width>(staged + row * sum_pitch + column);
#pragma unroll
    for (int part = 1; part < WarpsDeep; ++part) {
      const auto more = load<Problem::width>(staged + (part * Rows + row) * sum_pitch + column);
      total = each<float, Problem::width>([&](int lane) { return total[lane] + more[lane]; });
    }
    return total;
  });
}

}  // namespace tenon

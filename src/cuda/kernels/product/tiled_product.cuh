#pragma once

#include "split_depth.cuh"
#include "tile_epilogue.cuh"

namespace tenon {

/// Carries `Rows` rows of an operand, by way of registers, into a tile that has its depth first.
template <class Operand, int Rows, int Depth, int Threads, int Width>
struct TileCarrier {
  static constexpr int across = Depth / Width;
  static constexpr int rows_at_once = Threads / across;
  static constexpr int count = Rows / rows_at_once;

  Operand operand;
  typename Operand::Part rows[count];
  Lanes<float, Width> held[count];
  bool valid[count];

  TENON_INLINE TileCarrier(const Operand& source, Index first, Index end) : operand(source) {
#pragma unroll
    for (int i = 0; i < count; ++i)
      rows[i] = operand.row(least(first + i * rows_at_once + Index(threadIdx.x / across), end - 1));
  }

  TENON_INLINE void fetch(Index first, Index end) {
    const Index at = first + threadIdx.x % across * Width;
    const auto depth = operand.depth(at);
#pragma unroll
    for (int i = 0; i < count; ++i) {
      valid[i] = at < end && operand.holds(rows[i], depth);
      // Always a load: NVRTC 13.0 never finishes compiling a choice between a load and zeros here.
      held[i] = load<Width>(valid[i] ? operand.at(rows[i], depth) : operand.data);
    }
  }

  TENON_INLINE void put(float* tile) const {
#pragma unroll
    for (int i = 0; i < count * Width; ++i) {
      const int depth = threadIdx.x % across * Width + i % Width;
      tile[depth * (Rows + 4) + i / Width * rows_at_once + threadIdx.x / across] =
          valid[i / Width] ? held[i / Width][i % Width] : 0;
    }
  }
};

/// A product or convolution in plain float32 arithmetic, for any GPU and any strides. The block's
/// 16x16 threads each compute a 4x4 square in every 64x64 of the tile.
template <class Problem, int Rows, int Columns, int Width, class Params>
TENON_INLINE void tiled_product(const Params& p) {
  constexpr int depth = 16, threads = 256;
  extern __shared__ __align__(16) unsigned char shared[];
  float* a_tile = reinterpret_cast<float*>(shared);
  float* b_tile = a_tile + depth * (Rows + 4);
  const Product size = Problem::product(p);
  const TilePosition tile = TilePosition::of<Rows, Columns>(size, block_number(p));
  const int row = threadIdx.x / 16 * 4, column = threadIdx.x % 16 * 4;
  TileCarrier<decltype(Problem::a(p, 0)), Rows, depth, threads, Width> a(Problem::a(p, tile.batch),
                                                                         tile.row, size.rows);
  TileCarrier<decltype(Problem::b(p, 0)), Columns, depth, threads, Width> b(
      Problem::b(p, tile.batch), tile.column, size.columns);
  const DepthShare steps = DepthShare::of<Problem, depth>(size);
  wait_for_earlier_kernels(p);
  a.fetch(steps.first * depth, size.depth), b.fetch(steps.first * depth, size.depth);

  Lanes<float, 4> sums[Rows / 16][Columns / 64] = {};
  for (Index first = steps.first * depth; first < steps.end * depth; first += depth) {
    __syncthreads();
    a.put(a_tile), b.put(b_tile);
    __syncthreads();
    a.fetch(first + depth, size.depth), b.fetch(first + depth, size.depth);
#pragma unroll 4
    for (int k = 0; k < depth; ++k) {
#pragma unroll
      for (int i = 0; i < Rows / 64; ++i) {
        const auto left = load<4>(a_tile + k * (Rows + 4) + 64 * i + row);
#pragma unroll
        for (int j = 0; j < Columns / 64; ++j) {
          const auto right = load<4>(b_tile + k * (Columns + 4) + 64 * j + column);
#pragma unroll
          for (int at = 0; at < 16; ++at)
            sums[4 * i + at / 4][j][at % 4] += left[at / 4] * right[at % 4];
        }
      }
    }
  }

  const Index first_column = tile.batch * size.batch_columns;
#pragma unroll
  for (int i = 0; i < Rows / 16; ++i) {
    const Index at = tile.row + i / 4 * 64 + row + i % 4;
#pragma unroll
    for (int j = 0; j < Columns / 64; ++j) {
      if (at < size.rows)
        write_results<Destination<Problem>>(p, tile.batch * size.batch_rows + at,
                                            first_column + tile.column + 64 * j + column,
                                            first_column + size.columns, sums[i][j]);
    }
  }
}

}  // namespace tenon

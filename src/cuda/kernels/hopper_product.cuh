// A product with constant weights, or a convolution, of 16-bit floats on Hopper.
//
// One thread feeds a ring of stages in shared memory through the copy engine, and runs ahead into
// the next tile while `Groups` warpgroups multiply and finish the current one. The weights' rows
// are stored in an order that leaves each thread with runs of 8 neighbouring columns, so results go
// from registers to memory in whole vectors. Where tiles are few, a cluster of `Splits` blocks
// shares the depth of one, and adds its parts in a fixed order.
#pragma once

#include "hopper.cuh"
#include "tile_epilogue.cuh"

namespace tenon {

/// `Axes` is the number of a convolution's spatial axes, or 0 if a is a plain matrix.
template <class Problem, int Rows, int Columns, int Depth, int Groups, int Stages, int Splits,
          int Axes, class Params>
struct HopperProduct {
  static constexpr int warps = 4 * Groups;
  static constexpr int row_tiles = Rows / Groups / 64;
  static constexpr int a_bytes = Rows * Depth * 2;
  static constexpr int stage_bytes = (Rows + Columns) * Depth * 2;
  /// A thread's runs of 8 columns: two rows of each tile, and one run in every 32 columns.
  static constexpr int runs = row_tiles * Columns / 16;
  static constexpr int runs_per_block = (warps * runs + Splits - 1) / Splits;
  static constexpr int run_bytes = 32 * 8 * 4;
  static constexpr int exchange_bytes = Splits > 1 ? Splits* runs_per_block* run_bytes : 0;
  using Sums = float[row_tiles][Columns / 2];

  /// A position in the ring.
  struct Cursor {
    int stage = 0;
    uint32 parity = 0;

    TENON_INLINE void advance() {
      if (++stage == Stages) stage = 0, parity ^= 1;
    }
  };

  const Params& p;
  const Product size = Problem::product(p);
  const int rank = blockIdx.x % Splits;
  const int chunks = (Problem::channels + Depth - 1) / Depth;
  const int first_step = Problem::taps * chunks * rank / Splits;
  const int end_step = Problem::taps * chunks * (rank + 1) / Splits;
  const Index tiles = (size.rows + Rows - 1) / Rows * ((size.columns + Columns - 1) / Columns);
  uint32 ring;

  TENON_INLINE uint32 stage(int number) const { return ring + number * stage_bytes; }
  TENON_INLINE uint32 exchange() const { return stage(Stages); }
  TENON_INLINE Barrier filled(int number) const {
    return {exchange() + exchange_bytes + 8 * number};
  }
  TENON_INLINE Barrier emptied(int number) const { return filled(Stages + number); }
  TENON_INLINE TilePosition position(Index tile) const {
    return TilePosition::of<Rows, Columns>(size, tile);
  }

  TENON_INLINE void start_weights(const TensorMap& b, const TilePosition& tile, int step,
                                  int number) const {
    filled(number).expect(stage_bytes);
    copy_box(stage(number) + a_bytes, b, filled(number), step % chunks * Depth, step / chunks,
             tile.column);
  }

  TENON_INLINE void start_input(const TensorMap& a, const TilePosition& tile, int step,
                                int number) const {
    if constexpr (Axes == 0) {
      copy_box(stage(number), a, filled(number), step * Depth, tile.row);
    } else {
      const auto image = Problem::windows(p, 0);
      const Index pixels = image.z.output * image.y.output * image.x.output;
      copy_windows<Axes>(stage(number), a, filled(number), step % chunks * Depth,
                         over(tile.row, pixels), image.row(tile.row),
                         image.depth(step / chunks * Problem::channels));
    }
  }

  TENON_INLINE void produce(const TensorMap& a, const TensorMap& b) const {
    // Weights do not depend on the kernel before, so they are on their way while it finishes.
    const TilePosition first = position(blockIdx.x / Splits);
    int early = least(Stages, end_step - first_step);
    for (int i = 0; i < early; ++i) start_weights(b, first, first_step + i, i);
    for (int step = first_step + early; step < end_step && first.row == 0; ++step)
      prefetch_box(b, step % chunks * Depth, step / chunks, first.column);
    prefetch_map(a);
    wait_for_earlier_kernels();
    Cursor cursor;
    for (Index number = blockIdx.x / Splits; number < tiles; number += gridDim.x / Splits) {
      const TilePosition tile = position(number);
#pragma unroll 1
      for (int step = first_step; step < end_step; ++step, cursor.advance()) {
        if (early > 0) {
          --early;
        } else {
          emptied(cursor.stage).wait(cursor.parity ^ 1);
          start_weights(b, tile, step, cursor.stage);
        }
        start_input(a, tile, step, cursor.stage);
      }
    }
  }

  TENON_INLINE void multiply(Sums& sums, Cursor& cursor, int group) const {
    int previous = -1;
    const auto release_previous = [&] {
      if (previous >= 0 && threadIdx.x % 32 == 0) emptied(previous).arrive();
    };
#pragma unroll 1
    for (int step = first_step; step < end_step; ++step, cursor.advance()) {
      filled(cursor.stage).wait(cursor.parity);
      const uint64 a = swizzled_tile<Depth>(stage(cursor.stage) + group * (a_bytes / Groups));
      const uint64 b = swizzled_tile<Depth>(stage(cursor.stage) + a_bytes);
      pin(sums);
      begin_products();
#pragma unroll
      for (int depth = 0; depth < Depth; depth += 16) {
#pragma unroll
        for (int i = 0; i < row_tiles; ++i)
          Problem::multiply_add(sums[i], a + (64 * i * Depth + depth) / 8, b + depth / 8,
                                step > first_step || depth > 0);
      }
      commit_products();
      wait_for_products<1>();
      release_previous();
      previous = cursor.stage;
    }
    wait_for_products<0>();
    pin(sums);
    release_previous();
  }

  // Where a warp's run lies, for this thread's lane.
  TENON_INLINE static int row_of(int warp, int run) {
    return (warp / 4 * row_tiles + run / (Columns / 16)) * 64 + warp % 4 * 16 + run % 2 * 8 +
           threadIdx.x % 32 / 4;
  }
  TENON_INLINE static int column_of(int run) {
    return run % (Columns / 16) / 2 * 32 + threadIdx.x % 4 * 8;
  }
  TENON_INLINE static float element(const Sums& sums, int run, int i) {
    return sums[run / (Columns / 16)]
               [run % (Columns / 16) / 2 * 16 + i / 2 * 4 + run % 2 * 2 + i % 2];
  }

  TENON_INLINE void finish(const Sums& sums, const TilePosition& tile, int warp) const {
    constexpr int width = Problem::width;
    // The loads of several runs go out together, since no load can pass a store.
    constexpr int together = width < 8                                         ? 1
                             : runs % 4 == 0 && Columns * row_tiles % 128 != 0 ? 4
                                                                               : 2;
#pragma unroll
    for (int first = 0; first < runs; first += together) {
      if constexpr (width < 8) {
        const Index row = tile.row + row_of(warp, first);
        if (row < size.rows)
          write_results<Problem>(p, row, tile.column + column_of(first), size.columns,
                                 each<float, 8>([&](int i) { return element(sums, first, i); }));
      } else {
        decltype(Problem::finish(p, 0, 0, Lanes<float, width>{})) results[together];
#pragma unroll
        for (int run = first; run < first + together; ++run) {
          results[run - first] =
              Problem::finish(p, least(tile.row + row_of(warp, run), size.rows - 1),
                              least(tile.column + column_of(run), size.columns - width),
                              each<float, width>([&](int i) { return element(sums, run, i); }));
        }
#pragma unroll
        for (int run = first; run < first + together; ++run) {
          const Index row = tile.row + row_of(warp, run);
          const Index column = tile.column + column_of(run);
          if (row < size.rows && column < size.columns)
            store(Problem::output(p, row, column), results[run - first]);
        }
      }
    }
  }

  /// Sends each run to the block that finishes it.
  TENON_INLINE void scatter(const Sums& sums, int warp) const {
#pragma unroll
    for (int run = 0; run < runs; ++run) {
      const int number = warp * runs + run;
      const uint32 address =
          exchange() + (number / Splits * Splits + rank) * run_bytes + threadIdx.x % 32 * 16;
#pragma unroll
      for (int i = 0; i < 8; i += 4)
        store_in_block(number % Splits, address + i * 128, element(sums, run, i),
                       element(sums, run, i + 1), element(sums, run, i + 2),
                       element(sums, run, i + 3));
    }
  }

  TENON_INLINE void gather_and_finish(const TilePosition& tile, int warp) const {
    const float* parts =
        static_cast<const float*>(__cvta_shared_to_generic(exchange())) + threadIdx.x % 32 * 4;
#pragma unroll
    for (int round = 0; round < (runs_per_block + warps - 1) / warps; ++round) {
      const int own = round * warps + warp;
      const int number = own * Splits + rank;
      if (number >= warps * runs) break;
      Lanes<float, 8> total = {};
#pragma unroll
      for (int part = 0; part < 2 * Splits; ++part) {
        const auto values = load<4>(parts + (2 * own * Splits + part) * 128);
#pragma unroll
        for (int i = 0; i < 4; ++i) total[part % 2 * 4 + i] += values[i];
      }
      const Index row = tile.row + row_of(number / runs, number % runs);
      if (row < size.rows)
        write_results<Problem>(p, row, tile.column + column_of(number % runs), size.columns, total);
    }
  }

  TENON_INLINE void consume(int warp) const {
    if (threadIdx.x < Columns / 8)
      Problem::prefetch_constants(
          p,
          least(position(blockIdx.x / Splits).column + Index(8 * threadIdx.x), size.columns - 1));
    wait_for_earlier_kernels();
    Cursor cursor;
    Sums sums;
    if constexpr (Splits > 1) {
      multiply(sums, cursor, warp / 4);
      cluster_wait();  // Every block has started, and so has shared memory to write to.
      scatter(sums, warp);
      cluster_arrive();
      cluster_wait();
      gather_and_finish(position(blockIdx.x / Splits), warp);
    } else {
      for (Index number = blockIdx.x; number < tiles; number += gridDim.x) {
        multiply(sums, cursor, warp / 4);
        finish(sums, position(number), warp);
      }
    }
  }
};

template <class Problem, int Rows, int Columns, int Depth, int Groups, int Stages, int Splits,
          int Axes, class Params>
TENON_INLINE void hopper_product(const Params& p, const TensorMap& a, const TensorMap& b) {
  extern __shared__ __align__(1024) unsigned char shared[];
  HopperProduct<Problem, Rows, Columns, Depth, Groups, Stages, Splits, Axes, Params> product{p};
  product.ring = uint32(__cvta_generic_to_shared(shared));
  // The shuffle tells the compiler that all lanes agree, so it keeps descriptors in uniform
  // registers.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (threadIdx.x == 32 * product.warps) {
    prefetch_map(b);
    for (int stage = 0; stage < Stages; ++stage) {
      product.filled(stage).initialize(1);
      product.emptied(stage).initialize(product.warps);
    }
    publish_barriers();
  }
  __syncthreads();
  if constexpr (Splits > 1) cluster_arrive();
  if (warp < product.warps) return product.consume(warp);
  if (threadIdx.x % 32 == 0) product.produce(a, b);
  if constexpr (Splits > 1) {
    __syncwarp();
    cluster_wait();
    cluster_arrive();
  }
}

}  // namespace tenon

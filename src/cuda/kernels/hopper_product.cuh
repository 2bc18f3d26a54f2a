// A product with constant weights, or a convolution, on Hopper.
//
// One thread feeds a ring of stages in shared memory through TMA, and runs ahead into
// the next tile while `Groups` warpgroups multiply and finish the current one. Where tiles are few,
// a cluster of `Splits` blocks shares the depth of one, and adds its parts in a fixed order. Where
// they are many, a `Pair` of 2 blocks takes two tiles of the same columns, and each copies half of
// the weights to both, since large tiles are bound by reading the cache.
//
// A residual follows each tile's operands through the ring, in boxes of `Problem::box_bytes` a row.
//
// A `Lone` block has its SM to itself, and its two warpgroups get the producer's registers. With
// `Turns`, each has tiles of its own, and finishes one while the other multiplies.
#pragma once

#include "hopper_residual.cuh"
#include "hopper_sums.cuh"

namespace tenon {

/// `Axes` is the number of a convolution's spatial axes, or 0 if a is a plain matrix.
template <class Problem, int Rows, int Columns, int Depth, int Groups, int Stages, int Splits,
          int Pair, int Axes, int Lone, int Turns, class Params>
struct HopperProduct {
  /// Those that share a tile.
  static constexpr int warps = Turns ? 4 : 4 * Groups;
  static constexpr int row_tiles = Rows / warps / 16;
  static constexpr int sums_per_thread = row_tiles * Columns / 2;
  /// As many as the registers that the sums leave have room for.
  static constexpr int results_together =
      Lone ? (sums_per_thread > 128 ? 16 : 64) : (sums_per_thread % 64 != 0 ? 32 : 16);
  static constexpr int row_bytes = Depth * sizeof(typename Problem::Element);
  static constexpr int a_bytes = Rows * row_bytes;
  static constexpr int stage_bytes = (Rows + Columns) * row_bytes;
  static constexpr int cluster = Splits * Pair;
  using Sums = GroupSums<Problem, row_tiles, Columns>;
  static constexpr int runs = Sums::runs;
  static constexpr int runs_per_block = (warps * runs + Splits - 1) / Splits;
  static constexpr int run_bytes = 32 * 8 * 4;
  static constexpr int exchange_bytes = Splits > 1 ? Splits* runs_per_block* run_bytes : 0;
  static_assert(Pair == 1 || (Splits == 1 && Axes == 0));
  using Cursor = RingCursor<Stages>;
  using Boxes = ResidualBoxes<Problem, Rows, Columns, stage_bytes>;

  const Params& p;
  const Product size = Problem::product(p);
  const int rank = blockIdx.x % Splits;
  const int member = blockIdx.x % Pair;
  const int chunks = (Problem::channels + Depth - 1) / Depth;
  const int first_step = Problem::taps * chunks * rank / Splits;
  const int end_step = Problem::taps * chunks * (rank + 1) / Splits;
  const Index tiles =
      (size.rows + Pair * Rows - 1) / (Pair * Rows) * ((size.columns + Columns - 1) / Columns);
  uint32 ring;

  TENON_INLINE uint32 stage(int number) const { return ring + number * stage_bytes; }
  TENON_INLINE uint32 exchange() const { return stage(Stages); }
  TENON_INLINE Barrier filled(int number) const {
    return {exchange() + exchange_bytes + 8 * number};
  }
  TENON_INLINE Barrier emptied(int number) const { return filled(Stages + number); }
  TENON_INLINE TilePosition position(Index number) const {
    const TilePosition first =
        TilePosition::of<Pair * Rows, Columns>(size, in_order(p, number, tiles));
    return {0, first.row + member * Rows, first.column};
  }

  TENON_INLINE void start_weights(const TmaDescriptor& b, const TilePosition& tile, int step,
                                  int number) const {
    filled(number).expect(stage_bytes);
    const int own = member * Columns / Pair;
    const uint32 to = stage(number) + a_bytes + own * row_bytes;
    if constexpr (Pair > 1)
      copy_box_to_pair(to, b, filled(number), step % chunks * Depth, step / chunks,
                       tile.column + own);
    else
      copy_box(to, b, filled(number), step % chunks * Depth, step / chunks, tile.column);
  }

  TENON_INLINE void start_input(const TmaDescriptor& a, const TilePosition& tile, int step,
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

  TENON_INLINE void start_residual(const TmaDescriptor& map, const TilePosition& tile,
                                   Cursor& cursor) const {
#pragma unroll
    for (int part = 0; part < Boxes::parts; ++part, cursor.advance()) {
      emptied(cursor.stage).wait(cursor.parity ^ 1);
      Boxes::start(stage(cursor.stage), map, filled(cursor.stage), tile, part);
    }
  }

  TENON_INLINE void produce(const TmaDescriptor& a, const TmaDescriptor& b,
                            const TmaDescriptor& residual) const {
    // Constants do not depend on the kernel before, so they are on their way while it finishes.
    if (!Problem::has_constant_weights) wait_for_earlier_kernels();
    const TilePosition first = position(blockIdx.x / cluster);
    int early = least(Stages, end_step - first_step);
    for (int i = 0; i < early; ++i) start_weights(b, first, first_step + i, i);
    const bool leads_columns = blockIdx.x / cluster * Columns < size.columns;
    for (int step = first_step + early; step < end_step && leads_columns; ++step)
      prefetch_box(b, step % chunks * Depth, step / chunks, first.column + member * Columns / Pair);
    prefetch_descriptor(a);
    if constexpr (Boxes::parts > 0) prefetch_descriptor(residual);
    wait_for_earlier_kernels(p);
    Cursor cursor;
    for (Index number = blockIdx.x / cluster; number < tiles; number += gridDim.x / cluster) {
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
      start_residual(residual, tile, cursor);
    }
    // The block must outlast its partner's last arrivals at its barriers.
    for (int i = 0; Pair > 1 && i < Stages; ++i, cursor.advance())
      emptied(cursor.stage).wait(cursor.parity ^ 1);
  }

  TENON_INLINE void release(int number) const {
    if (threadIdx.x % 32 >= Pair) return;
    Pair > 1 ? emptied(number).arrive_in_block(threadIdx.x % 32) : emptied(number).arrive();
  }

  /// Calls `when_issued` once the last products are on their way.
  template <class Call>
  TENON_INLINE void multiply(Sums& sums, Cursor& cursor, int group, Call when_issued) const {
    int previous = -1;
    const auto release_previous = [&] {
      if (previous >= 0) release(previous);
    };
#pragma unroll 1
    for (int step = first_step; step < end_step; ++step, cursor.advance()) {
      filled(cursor.stage).wait(cursor.parity);
      const uint64 a =
          swizzled_tile<row_bytes>(stage(cursor.stage) + group * (a_bytes * 4 / warps));
      const uint64 b = swizzled_tile<row_bytes>(stage(cursor.stage) + a_bytes);
      sums.pin();
      begin_products();
#pragma unroll
      for (int depth = 0; depth < row_bytes; depth += 32) {
#pragma unroll
        for (int i = 0; i < row_tiles; ++i)
          Problem::multiply_add(sums.tile[i], a + (64 * i * row_bytes + depth) / 16, b + depth / 16,
                                step > first_step || depth > 0);
      }
      commit_products();
      wait_for_products<1>();
      release_previous();
      previous = cursor.stage;
    }
    when_issued();
    wait_for_products<0>();
    sums.pin();
    release_previous();
  }

  /// The result's row for a run of one of the block's warps, or -1 if it has none.
  TENON_INLINE Index row_of(const TilePosition& tile, int warp, int run) const {
    const Index row = tile.row + warp / 4 * row_tiles * 64 + Sums::row_of(warp % 4, run);
    return row < size.rows ? row : -1;
  }

  /// Sends each run to the block that finishes it.
  TENON_INLINE void scatter(const Sums& sums, int warp) const {
#pragma unroll
    for (int run = 0; run < runs; ++run) {
      const int number = warp * runs + run;
      const uint32 address =
          exchange() + (number / Splits * Splits + rank) * run_bytes + threadIdx.x % 32 * 16;
      const auto v = sums.values(run);
      store_in_block(number % Splits, address, v[0], v[1], v[2], v[3]);
      store_in_block(number % Splits, address + run_bytes / 2, v[4], v[5], v[6], v[7]);
    }
  }

  /// Calls `visit(own, row, column)` for each run that this warp finishes; `own` counts the
  /// block's.
  template <class Visit>
  TENON_INLINE void for_each_own_run(const TilePosition& tile, int warp, Visit visit) const {
#pragma unroll
    for (int round = 0; round < (runs_per_block + warps - 1) / warps; ++round) {
      const int own = round * warps + warp;
      const int number = own * Splits + rank;
      if (number >= warps * runs) break;
      const Index row = row_of(tile, number / runs, number % runs);
      if (row >= 0) visit(own, row, tile.column + Sums::column_of(number % runs));
    }
  }

  TENON_INLINE void gather_and_finish(const TilePosition& tile, int warp) const {
    const float* parts =
        static_cast<const float*>(__cvta_shared_to_generic(exchange())) + threadIdx.x % 32 * 4;
    for_each_own_run(tile, warp, [&](int own, Index row, Index column) {
      Lanes<float, 8> total = {};
#pragma unroll
      for (int part = 0; part < 2 * Splits; ++part) {
        const auto values = load<4>(parts + (2 * own * Splits + part) * 128);
#pragma unroll
        for (int i = 0; i < 4; ++i) total[part % 2 * 4 + i] += values[i];
      }
      write_results<Problem>(p, row, column, size.columns, total);
    });
  }

  /// The epilogue has few loads in flight, so it must not wait for the device's memory.
  TENON_INLINE void prefetch_residuals(Index number) const {
    if constexpr (Boxes::parts > 0) return;
    constexpr int parts = Columns / 32;
    const TilePosition tile = position(number);
#pragma unroll
    for (int first = 0; first < Rows * parts; first += 32 * warps) {
      const int part = first + threadIdx.x % (32 * warps);
      const Index row = tile.row + part / parts;
      const Index column = tile.column + part % parts * 32;
      if (part < Rows * parts && row < size.rows && column < size.columns)
        Problem::residuals(p, row, column, [](const auto* first) { prefetch_to_l2<32>(first); });
    }
  }

  TENON_INLINE void finish_with_residual(const Sums& sums, Cursor& cursor, const TilePosition& tile,
                                         int warp) const {
#pragma unroll
    for (int part = 0; part < Boxes::parts; ++part, cursor.advance()) {
      filled(cursor.stage).wait(cursor.parity);
      sums.template write_some<Lone && sums_per_thread <= 128 ? 32 : 16>(
          p, tile.column, [&](int run) { return row_of(tile, warp, run); },
          [&](int run) { return Boxes::part_of(Sums::first_column_of(run)) == part; },
          [&](int run, Index row, Index column) {
            const int row_in_tile = warp / 4 * row_tiles * 64 + Sums::row_of(warp % 4, run);
            return Problem::finish(
                p, row, column, sums.values(run),
                Boxes::read(stage(cursor.stage), row_in_tile, Sums::first_column_of(run)));
          });
      __syncwarp();
      release(cursor.stage);
    }
  }

  TENON_INLINE void take_tiles(Sums& sums, Cursor& cursor, int warp) const {
    const int turn = Turns ? warp / 4 : 0;
    const Index first = blockIdx.x / cluster, stride = gridDim.x / cluster;
    const Index own_stride = (1 + Turns) * stride;
    if (first + turn * stride < tiles) prefetch_residuals(first + turn * stride);
    for (Index number = first + turn * stride; number < tiles; number += own_stride) {
      if (number + own_stride < tiles) prefetch_residuals(number + own_stride);
      if (Turns && number != first) {
        cursor.skip(end_step);
        asm volatile("bar.sync %0, 256;" ::"r"(1 + turn) : "memory");
      }
      multiply(sums, cursor, warp % warps / 4, [&] {
        if (Turns && number + stride < tiles)
          asm volatile("bar.arrive %0, 256;" ::"r"(2 - turn) : "memory");
      });
      const TilePosition tile = position(number);
      if constexpr (Boxes::parts > 0) {
        finish_with_residual(sums, cursor, tile, warp);
      } else {
        sums.template write<results_together>(
            p, tile.column, [&](int run) { return row_of(tile, warp % warps, run); });
      }
    }
  }

  TENON_INLINE void consume(int warp) const {
    if (threadIdx.x < Columns / 8)
      Problem::prefetch_constants(
          p,
          least(position(blockIdx.x / cluster).column + Index(8 * threadIdx.x), size.columns - 1));
    wait_for_earlier_kernels(p);
    Cursor cursor;
    Sums sums;
    if constexpr (Splits > 1) {
      for_each_own_run(position(blockIdx.x / cluster), warp, [&](int, Index row, Index column) {
        if (column < size.columns)
          Problem::residuals(p, row, column, [](const auto* first) { prefetch(first); });
      });
      multiply(sums, cursor, warp / 4, [] {});
      cluster_wait();  // Every block has started, and so has shared memory to write to.
      scatter(sums, warp);
      cluster_arrive();
      cluster_wait();
      gather_and_finish(position(blockIdx.x / cluster), warp);
    } else {
      take_tiles(sums, cursor, warp);
    }
  }
};

template <class Problem, int Rows, int Columns, int Depth, int Groups, int Stages, int Splits,
          int Pair, int Axes, int Lone, int Turns, class Params, class... Residual>
TENON_INLINE void hopper_product(const Params& p, const TmaDescriptor& a, const TmaDescriptor& b,
                                 const Residual&... residual) {
  extern __shared__ __align__(1024) unsigned char shared[];
  HopperProduct<Problem, Rows, Columns, Depth, Groups, Stages, Splits, Pair, Axes, Lone, Turns,
                Params>
      product{p};
  product.ring = uint32(__cvta_generic_to_shared(shared));
  const int warp = uniform_warp();
  if (threadIdx.x == 128 * Groups) {
    prefetch_descriptor(b);
    for (int stage = 0; stage < Stages; ++stage) {
      product.filled(stage).initialize(1);
      product.emptied(stage).initialize(Pair * product.warps);
    }
    publish_barriers();
  }
  __syncthreads();
  if constexpr (Splits * Pair > 1) cluster_arrive();
  if constexpr (Pair > 1) cluster_wait();
  if (warp < 4 * Groups) {
    if constexpr (Lone) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    product.consume(warp);
  } else {
    if constexpr (Lone) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 128 * Groups) product.produce(a, b, (b, ..., residual));
    __syncwarp();
    if constexpr (Splits > 1) cluster_wait(), cluster_arrive();
  }
}

}  // namespace tenon

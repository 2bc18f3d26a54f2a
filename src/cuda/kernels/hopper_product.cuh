// A product with constant weights, or a convolution, on Hopper.
//
// One thread feeds a ring of stages in shared memory through TMA, and runs ahead into
// the next tile while `Groups` warpgroups multiply and finish the current one. Where tiles are few,
// a cluster of `Splits` blocks shares the depth of one, and adds its parts in a fixed order. Where
// they are many, a `Pair` of 2 blocks takes two tiles of the same columns, and each copies half of
// the weights to both, since large tiles are bound by reading the cache.
//
// A residual follows each tile's operands through the ring, in boxes of `Problem::box_bytes` a row.
// If it is another product, `Problem::Addend`, that one's operands go first instead, and its
// results wait in registers.
//
// A `Problem::Sequel` takes each tile's sums in place of the epilogue. It says which rows make up a
// tile, and has shared memory of its own.
//
// A `Lone` block has its SM to itself, and its warpgroups get the producer's registers. With
// `Turns`, each of two has tiles of its own, and finishes one while the other multiplies.
#pragma once

#include "hopper_residual.cuh"
#include "hopper_sums.cuh"

namespace tenon {

struct NoSequel {
  static constexpr int shared_bytes = 0;
};

/// `Problem::axes` is the number of a convolution's spatial axes, or 0 if a is a plain matrix.
template <class Problem, int Rows, int Columns, int Depth, int Groups, int Stages, int Splits,
          int Pair, int Lone, int Turns, class Params>
struct HopperProduct {
  /// Those that share a tile.
  static constexpr int warps = Turns ? 4 : 4 * Groups;
  static constexpr int row_tiles = Rows / warps / 16;
  static constexpr int sums_per_thread = row_tiles * Columns / 2;
  /// As many as the registers that the sums leave have room for.
  static constexpr int results_together = Lone && Groups == 2
                                              ? (sums_per_thread > 128 ? 16 : 64)
                                              : (sums_per_thread % 64 != 0 ? 32 : 16);
  static constexpr int row_bytes = Depth * sizeof(typename Problem::Element);
  static constexpr int a_bytes = Rows * row_bytes;
  static constexpr int stage_bytes = (Rows + Columns) * row_bytes;
  static constexpr int cluster = Splits * Pair;
  using Sums = GroupSums<Problem, row_tiles, Columns>;
  static constexpr int runs = Sums::runs;
  static constexpr int runs_per_block = (warps * runs + Splits - 1) / Splits;
  static constexpr int run_bytes = 32 * 8 * 4;
  using Sequel = typename Problem::Sequel;
  static constexpr bool has_sequel = !same<Sequel, NoSequel>;
  static constexpr int exchange_bytes =
      Splits > 1 ? Splits* runs_per_block* run_bytes : Sequel::shared_bytes;
  static constexpr bool exchanges_in_ring = Splits > 1 && Lone;
  using Addend = typename Problem::Addend;
  static constexpr bool has_addend = !same<Addend, Problem>;
  static_assert(Splits == 1 || (Pair == 1 && !has_addend && !has_sequel));
  using Cursor = RingCursor<Stages>;
  using Boxes = ResidualBoxes<Problem, Rows, Columns, stage_bytes>;

  const Params& p;
  const Product size = Problem::product(p);
  const int rank = blockIdx.x % Splits;
  const int member = blockIdx.x % Pair;
  const Index tiles =
      (size.rows + Pair * Rows - 1) / (Pair * Rows) * ((size.columns + Columns - 1) / Columns);
  uint32 ring;

  /// The steps of a product's depth that are this block's. Each is one chunk of one tap's channels.
  template <class Part>
  static constexpr int chunks = (Part::channels + Depth - 1) / Depth;
  template <class Part>
  TENON_INLINE int first_step() const {
    return Part::taps * chunks<Part> * rank / Splits;
  }
  template <class Part>
  TENON_INLINE int end_step() const {
    return Part::taps * chunks<Part> * (rank + 1) / Splits;
  }

  TENON_INLINE uint32 stage(int number) const { return ring + number * stage_bytes; }
  TENON_INLINE uint32 exchange() const { return stage(exchanges_in_ring ? 0 : Stages); }
  TENON_INLINE Barrier filled(int number) const {
    const bool ring_is_longer = exchanges_in_ring && Stages * stage_bytes > exchange_bytes;
    return {(ring_is_longer ? stage(Stages) : exchange() + exchange_bytes) + 8 * number};
  }
  TENON_INLINE Barrier emptied(int number) const { return filled(Stages + number); }
  /// Counts the bytes of the exchange.
  TENON_INLINE Barrier exchanged() const { return filled(2 * Stages); }
  TENON_INLINE TilePosition position(Index number) const {
    const TilePosition first =
        TilePosition::of<Pair * Rows, Columns>(size, in_order(p, number, tiles));
    return {0, first.row + member * Rows, first.column};
  }

  template <class Part>
  TENON_INLINE void start_weights(const TmaDescriptor& b, const TilePosition& tile, int step,
                                  int number) const {
    filled(number).expect(stage_bytes);
    const int own = member * Columns / Pair, channel = step % chunks<Part> * Depth;
    const uint32 to = stage(number) + a_bytes + own * row_bytes;
    if constexpr (Pair > 1)
      copy_box_to_pair(to, b, filled(number), channel, step / chunks<Part>, tile.column + own);
    else
      copy_box(to, b, filled(number), channel, step / chunks<Part>, tile.column);
  }

  template <class Part>
  TENON_INLINE void start_input(const TmaDescriptor& a, const TilePosition& tile, int step,
                                int number) const {
    if constexpr (has_sequel) {
      Sequel::start_input(stage(number), a, filled(number), step * Depth, tile);
    } else if constexpr (Part::axes == 0) {
      copy_box(stage(number), a, filled(number), step * Depth, tile.row);
    } else {
      const auto image = Part::windows(p, 0);
      const Index pixels = image.z.output * image.y.output * image.x.output;
      copy_windows<Part::axes>(stage(number), a, filled(number), step % chunks<Part> * Depth,
                               over(tile.row, pixels), image.row(tile.row),
                               image.depth(step / chunks<Part> * Part::channels));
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

  /// Constants do not depend on the kernel before, so they are on their way while it finishes.
  /// Gives the number of stages that have their weights.
  template <class Part>
  TENON_INLINE int start_early(const TmaDescriptor& b) const {
    const TilePosition tile = position(blockIdx.x / cluster);
    const int first = first_step<Part>(), early = least(Stages, end_step<Part>() - first);
    for (int i = 0; i < early; ++i) start_weights<Part>(b, tile, first + i, i);
    const bool leads_columns = blockIdx.x / cluster * Columns < size.columns;
    for (int step = first + early; step < end_step<Part>() && leads_columns; ++step)
      prefetch_box(b, step % chunks<Part> * Depth, step / chunks<Part>,
                   tile.column + member * Columns / Pair);
    return early;
  }

  template <class Part>
  TENON_INLINE void feed(const TmaDescriptor& a, const TmaDescriptor& b, const TilePosition& tile,
                         Cursor& cursor, int& early) const {
#pragma unroll 1
    for (int step = first_step<Part>(); step < end_step<Part>(); ++step, cursor.advance()) {
      if (early > 0) {
        --early;
      } else {
        emptied(cursor.stage).wait(cursor.parity ^ 1);
        start_weights<Part>(b, tile, step, cursor.stage);
      }
      start_input<Part>(a, tile, step, cursor.stage);
    }
  }

  /// `other` is the residual or the addend's input, and `lead_b` the weights that go first.
  TENON_INLINE void produce(const TmaDescriptor& a, const TmaDescriptor& b,
                            const TmaDescriptor& other, const TmaDescriptor& lead_b) const {
    if (!Problem::has_constant_weights) wait_for_earlier_kernels();
    int early = start_early<Addend>(lead_b);
    prefetch_descriptor(a);
    if constexpr (Boxes::parts > 0 || has_addend) prefetch_descriptor(other);
    wait_for_earlier_kernels(p);
    Cursor cursor;
    for (Index number = blockIdx.x / cluster; number < tiles; number += gridDim.x / cluster) {
      const TilePosition tile = position(number);
      if constexpr (has_addend) feed<Addend>(other, lead_b, tile, cursor, early);
      feed<Problem>(a, b, tile, cursor, early);
      start_residual(other, tile, cursor);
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
  template <class Part, class Call>
  TENON_INLINE void multiply(Sums& sums, Cursor& cursor, int group, Call when_issued) const {
    int previous = -1;
    const auto release_previous = [&] {
      if (previous >= 0) release(previous);
    };
#pragma unroll 1
    for (int step = first_step<Part>(); step < end_step<Part>(); ++step, cursor.advance()) {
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
                                step > first_step<Part>() || depth > 0);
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
      const auto values = sums.values(run);
#pragma unroll
      for (int half = 0; half < 2; ++half)
        send_to_block(number % Splits, address + half * run_bytes / 2, exchanged(),
                      each<float, 4>([&](int i) { return values[4 * half + i]; }));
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
    if constexpr (Boxes::parts > 0 || has_addend) return;
    constexpr int parts = Columns / 32;
    const TilePosition tile = position(number);
    if constexpr (has_sequel) return Sequel::prefetch(p, tile);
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

  /// Multiplies both products of a tile, and finishes it.
  template <class Call>
  TENON_INLINE void add_products(Sums& sums, Cursor& cursor, const TilePosition& tile, int warp,
                                 Call when_issued) const {
    using Stored = typename Problem::Residual;
    constexpr int words = Sums::length * sizeof(Stored) / 4;
    const auto row_for = [&](int run) { return row_of(tile, warp, run); };
    uint32 held[runs * words];
    const auto place = [&](int run) { return reinterpret_cast<Stored*>(held + run * words); };
    multiply<Addend>(sums, cursor, warp / 4, [] {});
#pragma unroll
    for (int run = 0; run < runs; ++run) {
      const Index column = least(tile.column + Sums::column_of(run), size.columns - Sums::length);
      store(place(run),
            Addend::finish(p, row_for(run) < 0 ? 0 : row_for(run), column, sums.values(run)));
    }
    pin(held);
    multiply<Problem>(sums, cursor, warp / 4, when_issued);
    sums.template write_some<16>(
        p, tile.column, row_for, [](int) { return true; },
        [&](int run, Index row, Index column) {
          return Problem::finish(p, row, column, sums.values(run), load<Sums::length>(place(run)));
        });
  }

  TENON_INLINE void take_tiles(Sums& sums, Cursor& cursor, int warp) const {
    const int turn = Turns ? warp / 4 : 0;
    const Index first = blockIdx.x / cluster, stride = gridDim.x / cluster;
    const Index own_stride = (1 + Turns) * stride;
    if (first + turn * stride < tiles) prefetch_residuals(first + turn * stride);
    for (Index number = first + turn * stride; number < tiles; number += own_stride) {
      if (number + own_stride < tiles) prefetch_residuals(number + own_stride);
      if (Turns && number != first) {
        cursor.skip(end_step<Problem>() + (has_addend ? end_step<Addend>() : 0));
        asm volatile("bar.sync %0, 256;" ::"r"(1 + turn) : "memory");
      }
      const auto pass_turn = [&] {
        if (Turns && number + stride < tiles)
          asm volatile("bar.arrive %0, 256;" ::"r"(2 - turn) : "memory");
      };
      if constexpr (!has_addend) multiply<Problem>(sums, cursor, warp % warps / 4, pass_turn);
      const TilePosition tile = position(number);
      if constexpr (has_sequel) {
        Sequel::take(p, sums.tile, tile, exchange(), warp);
      } else if constexpr (has_addend) {
        add_products(sums, cursor, tile, warp % warps, pass_turn);
      } else if constexpr (Boxes::parts > 0) {
        finish_with_residual(sums, cursor, tile, warp);
      } else {
        sums.template write<results_together>(
            p, tile.column, [&](int run) { return row_of(tile, warp % warps, run); });
      }
    }
  }

  TENON_INLINE void expect_parts() const {
    exchanged().initialize(1);
    exchanged().expect((warps * runs - rank + Splits - 1) / Splits * Splits * run_bytes);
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
      multiply<Problem>(sums, cursor, warp / 4, [] {});
      if constexpr (exchanges_in_ring) cluster_arrive(), cluster_wait();
      scatter(sums, warp);
      exchanged().wait(0);
      cluster_arrive();
      gather_and_finish(position(blockIdx.x / cluster), warp);
      cluster_wait();  // A block must be there for as long as its own sends are under way.
    } else {
      take_tiles(sums, cursor, warp);
    }
  }
};

template <class Problem, int Rows, int Columns, int Depth, int Groups, int Stages, int Splits,
          int Pair, int Lone, int Turns, class Params, class... Others>
TENON_INLINE void hopper_product(const Params& p, const TmaDescriptor& a, const TmaDescriptor& b,
                                 const Others&... others) {
  extern __shared__ __align__(1024) unsigned char shared[];
  HopperProduct<Problem, Rows, Columns, Depth, Groups, Stages, Splits, Pair, Lone, Turns, Params>
      product{p};
  product.ring = uint32(__cvta_generic_to_shared(shared));
  const int warp = uniform_warp();
  if (threadIdx.x == 128 * Groups) {
    prefetch_descriptor(b);
    for (int stage = 0; stage < Stages; ++stage) {
      product.filled(stage).initialize(1);
      product.emptied(stage).initialize(Pair * product.warps);
    }
    if constexpr (Splits > 1) product.expect_parts();
    publish_barriers();
  }
  __syncthreads();
  // A block must have started before others write to it.
  if constexpr (Splits * Pair > 1) cluster_arrive(), cluster_wait();
  constexpr int few = Groups == 2 ? 40 : 32, many = Groups == 2 ? 232 : 160;
  if (warp < 4 * Groups) {
    if constexpr (Lone) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(many));
    product.consume(warp);
  } else {
    if constexpr (Lone) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(few));
    const TmaDescriptor* const maps[] = {&others..., &b, &b};
    if (threadIdx.x == 128 * Groups) product.produce(a, b, *maps[0], *maps[1]);
    __syncwarp();
    if constexpr (Splits > 1) cluster_arrive();
  }
}

}  // namespace tenon

#pragma once

#include "mma_tiles.cuh"
#include "split_depth.cuh"
#include "tile_epilogue.cuh"

namespace tenon {

template <class Problem, class Tile, int Threads, int Run, bool IsRight, class Params>
TENON_INLINE auto loader_for(const Params& p, const Product& size, const TilePosition& tile) {
  const auto operand = [&] {
    if constexpr (IsRight)
      return Problem::right(p, tile.batch);
    else
      return Problem::left(p, tile.batch);
  };
  using Operand = decltype(operand());
  const Index first = IsRight ? tile.column : tile.row, end = IsRight ? size.columns : size.rows;
  if constexpr (IsRight && Problem::shifts_right)
    return ShiftingLoader<Tile, Operand, Threads, Run>(operand(), first, end, size.depth,
                                                       Problem::b_end(p));
  else if constexpr (!IsRight && Problem::shifts_left)
    return ShiftingLoader<Tile, Operand, Threads, Run>(operand(), first, end, size.depth,
                                                       Problem::a_end(p));
  else
    return TileLoader < Tile, Operand, Threads, Run,
           !IsRight && Problem::rereads_input > (operand(), first, end, size.depth);
}

/// A block's part of a product or convolution with mma.sync. It computes a Rows x Columns tile; its
/// warps share out the rows, the columns and, where results are few, the depth.
template <class Problem, class Params, int Rows, int Columns, int Depth, int WarpsDown,
          int WarpsAcross, int WarpsDeep, int Stages>
struct MmaBlock {
  using T = typename Problem::Element;
  using Sum = typename SumOf<T>::Type;
  using TileA = Tile<T, Rows, Depth, Problem::transposes_left>;
  using TileB = Tile<T, Columns, Depth, Problem::transposes_right>;
  static constexpr bool copies_async =
      __CUDA_ARCH__ >= 800 && !Problem::shifts_left && !Problem::shifts_right;
  static constexpr int threads = 32 * WarpsDown * WarpsAcross * WarpsDeep;
  static constexpr int stage_bytes = TileA::bytes + TileB::bytes;
  /// A warp's blocks of 16 rows and of 16 columns, and its slices of each step's depth.
  static constexpr int down = Rows / WarpsDown / 16, across = Columns / WarpsAcross / 16;
  static constexpr int slices = Depth / per_vector<T> / Fragments::chunks / WarpsDeep;
  /// The neighbouring columns that a lane holds.
  static constexpr int run = TileB::is_transposed ? 2 : across % 2 == 0 ? 8 : 4;
  static_assert(slices % 2 == 0 && run % Problem::width == 0);

  const Params& p;
  const uint32 stages;
  const Product size = Problem::product(p);
  const TilePosition tile = TilePosition::in_bands<Rows, Columns>(size, block_number(p));
  const DepthShare steps = DepthShare::of<Problem, Depth>(size);
  const int warp_row = threadIdx.x / 32 % WarpsDown * down * 16;
  const int warp_column = threadIdx.x / 32 / WarpsDown % WarpsAcross * across * 16;
  const int warp_depth = WarpsDeep == 1 ? 0 : threadIdx.x / (32 * WarpsDown * WarpsAcross);
  decltype(loader_for<Problem, TileA, threads, 2, false>(p, size, tile)) a =
      loader_for<Problem, TileA, threads, 2, false>(p, size, tile);
  decltype(loader_for<Problem, TileB, threads, run, true>(p, size, tile)) b =
      loader_for<Problem, TileB, threads, run, true>(p, size, tile);

  /// Where the stage of this step begins, and that of the step before.
  uint32 current = stages, previous = stages + (Stages - 1) * stage_bytes;
  /// One slice is loaded while the other is multiplied.
  uint32 left[2][down][4], right[2][across][4];
  Sum sums[down][across][8] = {};

  TENON_INLINE MmaBlock(const Params& params, uint32 shared) : p(params), stages(shared) {}

  TENON_INLINE void load_slice(int slice) {
    const int at = slice * WarpsDeep + warp_depth;
    TileA::template load<false>(left[slice % 2], current, warp_row, at);
    TileB::template load<true>(right[slice % 2], current + TileA::bytes, warp_column, at);
  }

  TENON_INLINE void multiply_slice(int slice) {
#pragma unroll
    for (int i = 0; i < down * across; ++i)
      Fragments::multiply<T>(sums[i / across][i % across], left[slice % 2][i / across],
                             right[slice % 2][i % across]);
  }

  TENON_INLINE void fetch(Index step) { a.fetch(step * Depth), b.fetch(step * Depth); }
  TENON_INLINE void put(uint32 stage) const { a.put(stage), b.put(stage + TileA::bytes); }

  TENON_INLINE void fill_stages() {
    if (!copies_async || !Problem::loads_weights_early) wait_for_earlier_kernels(p);
    if constexpr (copies_async) {
#pragma unroll
      for (int i = 0; i < Stages - 1; ++i) {
        if (steps.first + i < steps.end)
          b.start(stages + i * stage_bytes + TileA::bytes, (steps.first + i) * Depth);
      }
      if (Problem::loads_weights_early) wait_for_earlier_kernels(p);
#pragma unroll
      for (int i = 0; i < Stages - 1; ++i) {
        if (steps.first + i < steps.end)
          a.start(stages + i * stage_bytes, (steps.first + i) * Depth);
        commit_copies();
      }
    } else {
      fetch(steps.first), put(current);
      if (steps.first + 1 < steps.end) fetch(steps.first + 1);
    }
  }

  /// A step leaves its last slice to the next, which has it to multiply while it waits for its
  /// first. Steps near the end, which have no more to copy, are apart so that the copies of the
  /// others are in no branch, and mix with the arithmetic.
  template <bool Copies>
  TENON_INLINE void multiply(Index step) {
    wait_for_copies<Stages - 2>();
    __syncthreads();
    load_slice(0);
    if constexpr (copies_async && Copies) {
      a.start(previous, (step + Stages - 1) * Depth);
      b.start(previous + TileA::bytes, (step + Stages - 1) * Depth);
    }
    commit_copies();
    if (step > steps.first) multiply_slice(slices - 1);
#pragma unroll
    for (int slice = 1; slice < slices; ++slice) {
      load_slice(slice);
      if (!copies_async && slice == 1) {
        if (Copies || step + 1 < steps.end) put(previous);
        if (Copies) fetch(step + 2);
      }
      multiply_slice(slice - 1);
    }
    previous = current;
    current = current == stages + (Stages - 1) * stage_bytes ? stages : current + stage_bytes;
  }

  /// Brings the sums of all warps to those of the first depth.
  TENON_INLINE void join_depths() {
    constexpr int count = down * across * 8, level = threads / WarpsDeep;
    Sum* const own = reinterpret_cast<Sum*>(chunk_at(stages)) + threadIdx.x % level;
    const auto sum = [&](int i) -> Sum& { return sums[i / 8 / across][i / 8 % across][i % 8]; };
    __syncthreads();
    if (warp_depth > 0) {
#pragma unroll
      for (int i = 0; i < count; ++i) own[((warp_depth - 1) * count + i) * level] = sum(i);
    }
    __syncthreads();
    if (warp_depth > 0) return;
#pragma unroll
    for (int i = 0; i < (WarpsDeep - 1) * count; ++i) sum(i % count) += own[i * level];
  }

  /// Finishes 16 rows. Their loads go out together, since no load can pass a store.
  TENON_INLINE void write_rows(Index first_row, const Sum (&values)[across][8]) const {
    using To = Destination<Problem>;
    constexpr int width = Problem::width, vectors = 4 * across / width;
    const auto row = [&](int i) { return first_row + Fragments::row(i % 2); };
    const auto column = [&](int i) {
      const int first = i / 2 * width;
      return tile.column + warp_column + first / run * 4 * run + Fragments::column_owner() * run +
             first % run;
    };
    const Index top = tile.batch * size.batch_rows, edge = tile.batch * size.batch_columns;
    const auto sum = [&](int half, int n) {
      return values[n / 4][n % 4 / 2 * 4 + half * 2 + n % 2];
    };
    if constexpr (width < run && __CUDA_ARCH__ >= 750) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const TradedRuns<To, run> runs(row(half) < size.rows ? top + row(half) : -1);
#pragma unroll
        for (int first = 0; first < 4 * across; first += run)
          runs.write(p, edge + column(first / width * 2), edge + size.columns,
                     each<float, run>([&](int n) { return sum(half, first + n); }));
      }
      return;
    }
    // Static sizes that are whole tiles need no checks.
    const bool has_all_rows = size.rows % Rows == 0, has_all_columns = size.columns % Columns == 0;
    decltype(To::finish(p, 0, 0, Lanes<float, width>{})) results[2 * vectors];
#pragma unroll
    for (int i = 0; i < 2 * vectors; ++i) {
      results[i] = To::finish(
          p, top + (has_all_rows ? row(i) : least(row(i), size.rows - 1)),
          edge + (has_all_columns ? column(i) : least(column(i), size.columns - width)),
          each<float, width>([&](int lane) { return sum(i % 2, i / 2 * width + lane); }));
    }
#pragma unroll
    for (int i = 0; i < 2 * vectors; ++i) {
      if ((has_all_rows || row(i) < size.rows) && (has_all_columns || column(i) < size.columns))
        store(To::output(p, top + row(i), edge + column(i)), results[i]);
    }
  }

  TENON_INLINE void compute() {
    if (!Problem::is_split && threadIdx.x < Columns / 8)
      Problem::prefetch_constants(
          p, tile.batch * size.batch_columns +
                 least(tile.column + Index(8 * threadIdx.x), size.columns - 1));
    fill_stages();
    const Index copying_end = steps.end - (copies_async ? Stages - 1 : 2);
    Index step = steps.first;
#pragma unroll 1
    for (; step < copying_end; ++step) multiply<true>(step);
#pragma unroll 1
    for (; step < steps.end; ++step) multiply<false>(step);
    multiply_slice(slices - 1);
    if constexpr (WarpsDeep > 1) join_depths();
    if (warp_depth > 0) return;
#pragma unroll
    for (int i = 0; i < down; ++i) write_rows(tile.row + warp_row + 16 * i, sums[i]);
  }
};

template <class Problem, int... Settings, class Params>
TENON_INLINE void mma_product(const Params& p) {
  extern __shared__ __align__(16) unsigned char shared[];
  MmaBlock<Problem, Params, Settings...>(p, shared_address(shared)).compute();
}

}  // namespace tenon

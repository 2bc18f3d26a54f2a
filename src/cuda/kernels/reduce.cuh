// Reductions over any axes, and softmax and normalization of rows that do not fit in registers.
//
// A block takes a tile of rows. Where there are too few tiles to fill the GPU, the blocks along
// the grid's y share each row, and store a summary of their part. A second launch of the same
// kernel merges those, always in the same order, and writes the results. Or the blocks of a
// cluster share each row, and do both in one launch.
#pragma once

#include "statistics.cuh"

namespace tenon {

template <class To, class From>
TENON_INLINE To same_bits(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// `Problem::across` threads lie side by side in memory, each on a vector of `read_width` elements.
/// With `along_rows` they share a row. Otherwise each lane is in a row of its own, or in a `group`
/// of neighbours that count as one row, and the threads that share those are a line apart.
template <class Problem, class Statistic, class Params>
struct RowTile {
  using Summary = typename Statistic::Summary;
  static constexpr int summary_words = sizeof(Summary) / 4;
  using Words = Lanes<uint32, summary_words>;
  static constexpr bool along_rows = Problem::along_rows;
  static constexpr int width = Problem::read_width, batch = Problem::batch;
  /// A thread keeps one statistic for each `span` lanes.
  static constexpr int span = Problem::span, kept = width / span;
  static constexpr int kept_in_group = along_rows ? 1 : Problem::group / span;

  const Params& p;
  const int cluster = Problem::cluster(p);
  const Index tile = over(block_number(p), cluster);
  /// Of the blocks on one tile.
  const int shares = gridDim.y * cluster, share = blockIdx.y + within(blockIdx.x, cluster);
  const int across = Problem::across(p), lines = over(blockDim.x, across);
  const int line = over(threadIdx.x, across), place = threadIdx.x - line * across;
  /// Of the block's threads on one row.
  const int parts = along_rows ? across : lines, part = along_rows ? place : line;
  const Index wanted = along_rows ? tile * lines + line : (tile * across + place) * width;
  const bool exists = line < lines && wanted < Problem::results(p);
  /// The row of the thread's first lane.
  const Index result = exists ? wanted : 0;
  /// A row is read in stretches, which give each of its threads one batch.
  const Index reads = Problem::length(p) / (along_rows ? width : 1);
  const Index stretches = exists ? over(reads + parts * batch - 1, parts* batch) : 0;
  /// The block's rows or groups, and the whole step's.
  const int rows = along_rows ? lines : across * kept / kept_in_group;
  const Index all_rows = Problem::results(p) / (along_rows ? 1 : Problem::group);
  Summary summaries[kept];

  TENON_INLINE explicit RowTile(const Params& params) : p(params) {}

  TENON_INLINE bool has(Index stretch, int i) const {
    return (stretch * batch + i) * parts + part < reads;
  }
  /// Reading the last again, instead of branching, lets a batch's loads go out together.
  TENON_INLINE Index element(Index stretch, int i) const {
    return least((stretch * batch + i) * parts + part, reads - 1) * (along_rows ? width : 1);
  }

  /// Skewed, so that neither a thread's summaries nor a row's share a bank.
  TENON_INLINE static Summary& shared_summary(int i) {
    extern __shared__ __align__(16) unsigned char shared[];
    return reinterpret_cast<Summary*>(shared)[i + (i >> 3) + (i >> 6)];
  }

  /// Backwards, since the end of a tensor that has just been written is likeliest to be in cache.
  TENON_INLINE void summarize_elements() {
    Statistic statistics[kept];
    Index taken = 0;
    for (Index stretch = stretches - 1 - share; stretch >= 0; stretch -= shares) {
      if (!has(stretch, 0)) continue;
      decltype(Problem::read(p, 0, 0)) values[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) values[i] = Problem::read(p, result, element(stretch, i));
#pragma unroll
      for (int k = 0; k < kept; ++k) {
        if (taken == 0) statistics[k].start(values[0][k * span]);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const bool counts = has(stretch, i);
        taken += counts ? span : 0;
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
          if (counts)
            statistics[lane / span].add(values[i][lane],
                                        element(stretch, i) + (along_rows ? lane : 0));
        }
      }
#pragma unroll
      for (int k = 0; k < kept; ++k) statistics[k].settle(taken);
    }
#pragma unroll
    for (int k = 0; k < kept; ++k) summaries[k] = statistics[k].summary(taken);
  }

  /// Brings the stored summaries of the block's rows into shared memory, and gives how many layers
  /// of one for each row they have become.
  TENON_INLINE int fetch_summaries() const {
    constexpr int fetched = 4;
    const Words none = same_bits<Words>(Summary());
    const int count = Problem::parts_read(p);
    const int layers = least(count, rows < blockDim.x ? int(over(blockDim.x, rows)) : 1);
    for (int i = threadIdx.x; i < layers * rows; i += blockDim.x) {
      const Index row = least(tile * rows + within(i, rows), all_rows - 1);
      const Summary* stored = reinterpret_cast<const Summary*>(Problem::summaries_read(p)) + row;
      Summary total;
      for (int from = over(i, rows); from < count; from += fetched * layers) {
        Words words[fetched];
#pragma unroll
        for (int k = 0; k < fetched; ++k) {
          const Summary* address = stored + least(from + k * layers, count - 1) * all_rows;
          words[k] = load<summary_words>(reinterpret_cast<const uint32*>(address));
        }
        // Selecting, instead of branching, keeps the compiler from putting the loads off.
#pragma unroll
        for (int k = 0; k < fetched; ++k) {
          total.merge(same_bits<Summary>(each<uint32, summary_words>(
              [&](int word) { return from + k * layers < count ? words[k][word] : none[word]; })));
        }
      }
      shared_summary(i) = total;
    }
    return layers;
  }

  /// Each row has a run of summaries in each layer. Up to a warp merges them into the first.
  TENON_INLINE void merge_in_shared(int run, int layers) const {
    __syncthreads();
    if (run * layers == 1) return;
    int shift = 0;
    while (shift < 5 && 1 << shift < run * layers && rows << (shift + 1) <= blockDim.x) ++shift;
    const int member = threadIdx.x & ((1 << shift) - 1);
    for (int first = 0; first < rows; first += blockDim.x >> shift) {
      const int row = first + (threadIdx.x >> shift);
      Summary total;
#pragma unroll 2
      for (int i = member; i < run * layers && row < rows; i += 1 << shift)
        total.merge(shared_summary((over(i, run) * rows + row) * run + within(i, run)));
      for (int distance = 1; distance < 1 << shift; distance *= 2) {
        const Words own = same_bits<Words>(total);
        total.merge(same_bits<Summary>(each<uint32, summary_words>(
            [&](int word) { return __shfl_xor_sync(~0u, own[word], distance); })));
      }
      if (member == 0 && row < rows) shared_summary(row * run) = total;
    }
    __syncthreads();
  }

  TENON_INLINE void store_summaries(int run) const {
    Summary* stored = reinterpret_cast<Summary*>(Problem::summaries_written(p));
    for (int i = threadIdx.x; i < rows; i += blockDim.x) {
      const Index row = tile * rows + i;
      if (row < all_rows) stored[share * all_rows + row] = shared_summary(i * run);
    }
  }

  /// Leaves the summaries of the thread's whole rows in `summaries`; or else stores those of the
  /// block's part for a later launch, and gives false.
  TENON_INLINE bool summarize() {
    wait_for_earlier_kernels(p);
    bool stores = Problem::parts_written(p) > 0;
    bool fetches = Problem::parts_read(p) > 0 && cluster == 1;
    int run = along_rows ? across : kept_in_group, layers = along_rows ? 1 : lines;
    if (!fetches) {
      summarize_elements();
      if (run * layers == 1 && !stores) return exists;
#pragma unroll
      for (int k = 0; k < kept; ++k) shared_summary(threadIdx.x * kept + k) = summaries[k];
    }
    for (;; fetches = true, stores = false) {
      if (fetches) run = 1, layers = fetch_summaries();
      merge_in_shared(run, layers);
      if (!stores) break;
      store_summaries(run);
      if (cluster == 1) return false;
#if __CUDA_ARCH__ >= 900
      asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
#endif
    }
    if (!exists) return false;
#pragma unroll
    for (int k = 0; k < kept; ++k)
      summaries[k] = shared_summary((along_rows ? line : (place * kept + k) / kept_in_group) * run);
    return true;
  }
};

template <class Problem, class Statistic, class Params>
TENON_INLINE void reduce_rows(const Params& p) {
  RowTile<Problem, Statistic, Params> tile(p);
  if (!tile.summarize() || tile.part != 0 || tile.share != 0) return;
  const auto values = each<typename Problem::Result, Problem::width>(
      [&](int lane) { return tile.summaries[lane].result(Problem::length(p)); });
  const Index columns = Problem::columns(p);
  write_results<Problem>(p, over(tile.result, columns), within(tile.result, columns), columns,
                         values);
}

/// Reads the rows again, and maps each element by its row's summary.
template <class Problem, class Statistic, class Params>
TENON_INLINE void map_rows(const Params& p) {
  using Tile = RowTile<Problem, Statistic, Params>;
  using T = typename Problem::Sum;
  Tile tile(p);
  if (!tile.summarize()) return;
  typename Statistic::Map maps[Tile::kept];
#pragma unroll
  for (int k = 0; k < Tile::kept; ++k) maps[k] = tile.summaries[k].map();
  const Index first_row = over(tile.result, Problem::columns(p)) * Problem::length(p);
  const Index own_column = within(tile.result, Problem::columns(p));
  const auto row = [&](Index at) { return Tile::along_rows ? tile.result : first_row + at; };
  const auto column = [&](Index at) { return Tile::along_rows ? at : own_column; };
  const auto finish = [&](Index at) {
    const auto values = Problem::read(p, tile.result, at);
    return Problem::finish(p, row(at), column(at), each<T, Tile::width>([&](int lane) {
                             return maps[lane / Tile::span](values[lane]);
                           }));
  };
  for (Index stretch = tile.share; stretch < tile.stretches; stretch += tile.shares) {
    // All of the loads come before the first store, which they could not pass.
    decltype(finish(0)) results[Tile::batch];
#pragma unroll
    for (int i = 0; i < Tile::batch; ++i) results[i] = finish(tile.element(stretch, i));
#pragma unroll
    for (int i = 0; i < Tile::batch; ++i) {
      const Index at = tile.element(stretch, i);
      if (tile.has(stretch, i)) store(Problem::output(p, row(at), column(at)), results[i]);
    }
  }
}

template <class Problem, class Params>
TENON_INLINE void reduce(const Params& p) {
  reduce_rows<Problem, Fold<Problem>>(p);
}

template <class Problem, class Params>
TENON_INLINE void find_extreme(const Params& p) {
  reduce_rows<Problem, Extreme<Problem>>(p);
}

template <class Problem, class Params>
TENON_INLINE void streamed_softmax(const Params& p) {
  map_rows<Problem, Exponentials<Problem>>(p);
}

template <class Problem, class Params>
TENON_INLINE void streamed_normalize(const Params& p) {
  map_rows<Problem, Moments<Problem>>(p);
}

}  // namespace tenon

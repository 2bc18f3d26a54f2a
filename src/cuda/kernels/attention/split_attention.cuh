// Attention for few queries. All warps of `gridDim.y` blocks take the same 16 rows, and the tiles
// of keys are dealt out among them. Their partial results are merged in a fixed order: first within
// each block, and then within a cluster or by a second kernel.
//
// The kernel may also make the queries and update the caches. Each block of a job then writes all
// of its head's fresh keys and values, so that none has to wait for another.
#pragma once

#include "update.cuh"
#include "warp_attention.cuh"
#if __CUDA_ARCH__ >= 900
#include "hopper.cuh"
#endif

namespace tenon {

/// Four features of a row's result over some of the keys. In memory, a row has its `Values` sums,
/// and then its peak and its total in a vector of their own.
template <class Problem, int Values>
struct PartialResult {
  static constexpr int pitch = Values + 4;

  float peak = minus_infinity(), total = 0;
  Lanes<float, 4> sums = {};

  /// Of `count` rows that are `stride` floats apart.
  TENON_INLINE static PartialResult merged(const float* row, Index stride, int count, int feature) {
    PartialResult all;
#pragma unroll 8
    for (int i = 0; i < count; ++i) all.peak = fmaxf(all.peak, row[i * stride + Values]);
#pragma unroll 8
    for (int i = 0; i < count; ++i) {
      const auto statistics = load<2>(row + i * stride + Values);
      const auto more = load<4>(row + i * stride + feature);
      const float weight = op::fast::exp2((statistics[0] - shift_for(all.peak)) * log2_e);
      all.total = fmaf(statistics[1], weight, all.total);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        all.sums[j] = fmaf(more[j], guarded<Problem>(weight), all.sums[j]);
    }
    return all;
  }

  TENON_INLINE void store_in(float* row, int feature) const {
    store(row + feature, sums);
    if (feature == 0) store(row + Values, Lanes<float, 2>{{peak, total}});
  }

  template <class Params, class Job>
  TENON_INLINE void write(const Params& p, const Job& job, const KeyWindow<Problem>& window,
                          int row, int feature) const {
    RowWriter<Problem>(p, job.rows, window, job.first_row + row, total)
        .write(p, job.first_feature + feature, sums);
  }
};

/// With `Cluster` 0, a second kernel merges the blocks' results.
template <class Problem, int Features, int Values, int Warps, int Keys, int Stages, int Cluster,
          class Params>
struct SplitAttention {
  using T = typename Problem::Element;
  using Warp = WarpAttention<Problem, Features, Values, Keys, Params>;
  using Partial = PartialResult<Problem, Values>;
  static constexpr int ring_size = Stages * Warp::stage_size;

  const Params& p;
  /// Then come each warp's stages, and the rows that the cluster sends to this block.
  T* const queries;
  const int splits = Cluster == 0 ? gridDim.y : Cluster;
  const int split = Cluster == 0 ? blockIdx.y : blockIdx.x % most(Cluster, 1);
  const AttentionJob<16, Values> job{Problem::size(p), Index(blockIdx.x / most(Cluster, 1))};
  /// Neighbouring tiles go to different blocks, so that a short sequence still uses them all.
  const Index own_offset = (threadIdx.x / 32 * splits + split) * Keys;
  const Index stride = Warps * splits * Keys;

  TENON_INLINE T* ring(int warp) const { return queries + 16 * Warp::pitch + warp * ring_size; }
  TENON_INLINE int row_count() const {
    return least(Index(16), job.rows.queries * job.rows.group - job.first_row);
  }

  /// Whether each warp's first tile is read before the wait for earlier kernels. The fresh keys and
  /// values are then written into it too.
  TENON_INLINE bool reads_early() const {
    if constexpr (Problem::updates_inputs && Problem::behind < 0)
      return p.order.inputs_are_ready &&
             Problem::KeyUpdate::cache(p) == Problem::KeyUpdate::output(p) &&
             Problem::ValueUpdate::cache(p) == Problem::ValueUpdate::output(p);
    else
      return false;
  }

  TENON_INLINE void read_first_tile() const {
    const AttentionSize size = Problem::size(p);
    const Index batch = job.rows.batch, head = over(job.rows.first_head, job.rows.group);
    T* const stage = ring(threadIdx.x / 32);
    if (own_offset < size.keys) {
      start_head_tile<Problem, Keys, Features, 32>(
          stage, size.keys - own_offset, size.key_features,
          [&](int i) { return Problem::k(p).at(batch, own_offset + i, head, 0); });
      start_head_tile<Problem, Keys, Values, 32>(
          stage + Keys * Warp::pitch, size.keys - own_offset, size.value_features,
          [&](int i) { return Problem::v(p).at(batch, own_offset + i, head, 0); });
    }
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
  }

  /// The length was not known then, and a weight of zero would not keep out a NaN beyond it.
  TENON_INLINE void clear_values_from(Index count) const {
    constexpr int across = Values / per_vector<T>;
    T* const values = ring(threadIdx.x / 32) + Keys * Warp::pitch;
    for (Index i = count * across + threadIdx.x % 32; i < Keys * across; i += 32)
      *reinterpret_cast<Packed<uint32, 4>*>(values + i / across * Warp::value_pitch +
                                            i % across * per_vector<T>) = {};
  }

  /// A cache is mostly old. While the kernel that adds to it still runs, it can come as far as L2.
  TENON_INLINE void prefetch_first_tile() const {
    const AttentionSize size = Problem::size(p);
    const Index key = own_offset + threadIdx.x % Keys, head = over(job.rows.first_head, size.group);
    const auto fetch = [](const T* row, Index features) {
      for (int f = 0; f < features; f += 64 / sizeof(T))
        asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(row + f)));
    };
    if (Problem::behind >= 0 || key >= size.keys || threadIdx.x % 32 >= Keys) return;
    fetch(Problem::k(p).at(job.rows.batch, key, head, 0), size.key_features);
    fetch(Problem::v(p).at(job.rows.batch, key, head, 0), size.value_features);
  }

  /// Calls work(row, feature) for the vectors of `rows` rows. They are dealt out from the warp
  /// `first_warp` on, so that several such jobs wait for memory side by side.
  template <class Work>
  TENON_INLINE static void for_vectors(int first_warp, Index rows, Index features, Work work) {
    const Index across = features / per_vector<T>;
#pragma unroll 1
    for (Index i = (threadIdx.x + 32 * (Warps - first_warp % Warps)) % (32 * Warps);
         i < rows * across; i += 32 * Warps)
      work(over(i, across), within(i, across) * per_vector<T>);
  }

  /// Calls work(row of the cache, offset of the job's head in each position).
  template <class Update, class Work>
  TENON_INLINE void with_own_head(const Strided4<T>& view, Work work) const {
    const CacheShape size = Update::shape(p);
    const Index first = job.rows.batch * view.stride[0] +
                        over(job.rows.first_head, job.rows.group) * view.stride[2];
    work(CacheRow<Update, Params>{p, over(first, size.length * size.width)},
         within(first, size.width));
  }

  /// `Width` features of the cache are at `tile` in each stage.
  template <class Update, int Width>
  TENON_INLINE void add_to_cache(int first_warp, const Strided4<T>& view, Index features,
                                 int tile) const {
    for_vectors(first_warp, Update::shape(p).added, features, [&](Index position, Index feature) {
      with_own_head<Update>(view, [&](const auto& row, Index head) {
        const auto fresh = row.add(position * row.size.width + head + feature);
        if (!reads_early() || row.start < 0 || row.start >= stride - position) return;
        const Index key = row.start + position, number = over(key, Keys);
        if (within(number, splits) == split)
          store(ring(over(number, splits)) + tile + within(key, Keys) * head_pitch<T, Width> +
                    feature,
                fresh);
      });
    });
  }

  /// If the cache is not updated in place, each block copies the tiles that are dealt out to it.
  template <class Update>
  TENON_INLINE void carry_over(const Strided4<T>& view, Index features, Index first_tile) const {
    if (Update::cache(p) == Update::output(p)) return;
    const Index length = Update::shape(p).length, own = within(first_tile + split, splits) * Keys;
    const Index tiles = over(most(length - own, Index(0)) + splits * Keys - 1, splits * Keys);
    with_own_head<Update>(view, [&](const auto& row, Index head) {
      for_vectors(0, tiles * Keys, features, [&](Index i, Index feature) {
        const Index key = own + over(i, Keys) * splits * Keys + within(i, Keys);
        if (key < length) row.keep(key * row.size.width + head + feature);
      });
    });
  }

  TENON_INLINE void make_queries() const {
    for_vectors(2, 16, Features, [&](Index row, Index feature) {
      T* const to = queries + row * Warp::pitch + feature;
      if (row < row_count() && feature < Problem::size(p).key_features) {
        const T* at = Problem::q(p).at(job.rows.batch, job.rows.query(row), job.rows.head(row), 0);
        store(to, Problem::made_queries(p, at + feature));
      } else {
        *reinterpret_cast<Packed<uint32, 4>*>(to) = {};
      }
    });
  }

  TENON_INLINE void start_inputs() const {
    if constexpr (Problem::updates) {
      const AttentionSize size = Problem::size(p);
      add_to_cache<typename Problem::KeyUpdate, Features>(0, Problem::k(p), size.key_features, 0);
      add_to_cache<typename Problem::ValueUpdate, Values>(1, Problem::v(p), size.value_features,
                                                          Keys * Warp::pitch);
    }
    if constexpr (Problem::makes_queries)
      make_queries();
    else
      Warp::template start_queries<16, 32 * Warps>(p, queries, job.rows, job.first_row);
  }

  TENON_INLINE void finish_caches(Index first_tile) const {
    if constexpr (Problem::updates) {
      const AttentionSize size = Problem::size(p);
      carry_over<typename Problem::KeyUpdate>(Problem::k(p), size.key_features, first_tile);
      carry_over<typename Problem::ValueUpdate>(Problem::v(p), size.value_features, first_tile);
      __syncthreads();
    }
  }

  /// Leaves the warp's partial results in place of its stages.
  TENON_INLINE void attend(const KeyWindow<Problem>& window) const {
    const KeyRange seen = window.seen_by(job.first_query(), job.last_query());
    const Index begin = over(seen.first, Keys) * Keys + own_offset;
    T* const stages = ring(threadIdx.x / 32);
    Warp warp{{p, job.rows, window, Index(job.first_row + fragment_row())}};
    finish_caches(over(seen.first, Keys));
    const auto start = [&](Index first, int stage) {
      if (first < seen.end && !(reads_early() && first == begin))
        warp.template start_keys<32>(stages + stage * Warp::stage_size, first, job.first_feature);
      commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < Stages; ++stage) start(begin + stage * stride, stage);
    if (begin < seen.end) warp.softmax.prefetch_mask(begin);
    if (reads_early() && begin < seen.end)
      clear_values_from(least(window.length - begin, Index(Keys)));
    wait_for_copies<Stages - 1>();
    __syncthreads();
    warp.hold(queries);
    int stage = 0;
    for (Index first = begin; first < seen.end; first += stride) {
      warp.attend(queries, stages + stage * Warp::stage_size, first);
      __syncwarp();
      start(first + Stages * stride, stage);
      stage = stage + 1 == Stages ? 0 : stage + 1;
      wait_for_copies<Stages - 1>();
      __syncwarp();
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = fragment_row() + 8 * half;
      float* const to = reinterpret_cast<float*>(stages) + row * Partial::pitch;
      const float total = warp.softmax.total(half);
      if (row >= row_count()) continue;
#pragma unroll
      for (int f = 0; f < Values; f += 8)
        store(to + f + quad_lane() * 2,
              each<float, 2>([&](int i) { return warp.sums[f / 2 + 2 * half + i]; }));
      if (quad_lane() == 0) store(to + Values, Lanes<float, 2>{{warp.softmax.peaks[half], total}});
    }
  }

  /// Row r goes to the block r % Cluster.
  TENON_INLINE float* received(int row, int from) const {
    return reinterpret_cast<float*>(ring(Warps)) + (row / splits * splits + from) * Partial::pitch;
  }

#if __CUDA_ARCH__ >= 900
  /// Counts the bytes of those rows. A barrier of the whole cluster would need a fence.
  TENON_INLINE static Barrier arrivals() {
    __shared__ uint64 barrier;
    return {shared_address(&barrier)};
  }

  TENON_INLINE void expect_rows() const {
    if (threadIdx.x != 0) return;
    arrivals().initialize(1);
    arrivals().expect((row_count() - split + splits - 1) / splits * splits * Partial::pitch * 4);
    publish_barriers();
  }
#endif

  TENON_INLINE void pass_on(const Partial& partial, const KeyWindow<Problem>& window, int row,
                            int feature) const {
    if constexpr (Cluster == 0) {
      partial.store_in(
          Problem::scratch(p) + ((Index(blockIdx.x) * 16 + row) * splits + split) * Partial::pitch,
          feature);
    } else if constexpr (Cluster == 1) {
      partial.write(p, job, window, row, feature);
    } else {
#if __CUDA_ARCH__ >= 900
      const uint32 to = shared_address(received(row, split));
      send_to_block(row % Cluster, to + 4 * feature, arrivals(), partial.sums);
      if (feature == 0)
        send_to_block(row % Cluster, to + 4 * Values, arrivals(),
                      Lanes<float, 4>{{partial.peak, partial.total}});
#endif
    }
  }

  TENON_INLINE void run() const {
    constexpr int across = Values / 4;
    release_next(p);
#if __CUDA_ARCH__ >= 900
    // A block must have started before others write to it.
    if (Cluster > 1) expect_rows(), cluster_arrive();
    reads_early() ? read_first_tile() : prefetch_first_tile();
    if (Cluster > 1) cluster_wait();
#endif
    wait_for_earlier_kernels();
    start_inputs();
    const auto window = KeyWindow<Problem>::of(p, job.rows.batch);
    attend(window);
    __syncthreads();
    for (int i = threadIdx.x; i < row_count() * across; i += 32 * Warps) {
      const float* row = reinterpret_cast<float*>(ring(0)) + i / across * Partial::pitch;
      pass_on(Partial::merged(row, ring_size * sizeof(T) / 4, Warps, i % across * 4), window,
              i / across, i % across * 4);
    }
#if __CUDA_ARCH__ >= 900
    if constexpr (Cluster > 1) {
      for (int i = threadIdx.x; i / across * Cluster + split < row_count(); i += 32 * Warps) {
        arrivals().wait(0);
        const int row = i / across * Cluster + split, feature = i % across * 4;
        Partial::merged(received(row, 0), Partial::pitch, Cluster, feature)
            .write(p, job, window, row, feature);
      }
    }
#endif
  }
};

template <class Problem, int Features, int Values, int Warps, int Keys, int Stages, int Cluster,
          class Params>
TENON_INLINE void split_attention(const Params& p) {
  extern __shared__ __align__(16) unsigned char shared[];
  SplitAttention<Problem, Features, Values, Warps, Keys, Stages, Cluster, Params>{
      p, reinterpret_cast<typename Problem::Element*>(shared)}
      .run();
}

/// The second kernel. A block takes one row of a job.
template <class Problem, int Values, class Params>
TENON_INLINE void merge_splits(const Params& p) {
  using Partial = PartialResult<Problem, Values>;
  const AttentionJob<16, Values> job(Problem::size(p), blockIdx.x);
  const int row = blockIdx.y, feature = 4 * threadIdx.x, splits = Problem::splits(p);
  wait_for_earlier_kernels();
  if (feature >= Values || !job.rows.has(job.first_row + row)) return;
  const auto window = KeyWindow<Problem>::of(p, job.rows.batch);
  Partial::merged(Problem::scratch(p) + (Index(blockIdx.x) * 16 + row) * splits * Partial::pitch,
                  Partial::pitch, splits, feature)
      .write(p, job, window, row, feature);
}

}  // namespace tenon

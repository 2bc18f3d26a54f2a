// Attention on 16-bit floats with wgmma and TMA, for long sequences.
//
// One warp chooses the block's jobs and feeds them. Each of the other warpgroups takes 64 of a
// job's queries. It starts the scores of a tile together with the values of the tile before, and
// takes exponentials while the latter are multiplied. With `Turns`, the warpgroups start their
// products one after the other, so that the tensor cores work for one while the others take
// exponentials.
#pragma once

#include "hopper.cuh"
#include "mask_spans.cuh"
#include "online_softmax.cuh"

namespace tenon {

/// Stages that TMA fills and the multiplying warps empty.
template <int Stages, int Bytes>
struct TileRing {
  uint32 tiles, barriers;
  RingCursor<Stages> cursor = {};

  TENON_INLINE uint32 tile() const { return tiles + cursor.stage * Bytes; }
  TENON_INLINE Barrier filled() const { return {barriers + 16 * cursor.stage}; }
  TENON_INLINE Barrier emptied() const { return {filled().address + 8}; }

  TENON_INLINE void initialize(int warps) const {
    for (int stage = 0; stage < Stages; ++stage) {
      Barrier{barriers + 16 * stage}.initialize(1);
      Barrier{barriers + 16 * stage + 8}.initialize(warps);
    }
  }
  TENON_INLINE void wait_for_room() const { emptied().wait(cursor.parity ^ 1); }
  TENON_INLINE void wait_for_tile() const { filled().wait(cursor.parity); }
  TENON_INLINE void release() {
    if (threadIdx.x % 32 == 0) emptied().arrive();
    cursor.advance();
  }
};

/// The heads' sizes are rounded up to 16. A job has `Values` of the result's features.
template <class Problem, int Features, int Values, int Groups, int Keys, int Stages,
          int QueryStages, bool Turns, class Params>
struct PipelinedAttention {
  using T = typename Problem::Element;
  using Softmax = OnlineSoftmax<Problem, Keys, Params, usual_slack>;
  static constexpr int rows = 64 * Groups;
  /// A part of 64 features fills a swizzled row.
  static constexpr int key_parts = (Features + 63) / 64, value_parts = (Values + 63) / 64;
  static constexpr int query_bytes = key_parts * rows * 128, key_bytes = key_parts * Keys * 128,
                       value_bytes = value_parts * Keys * 128;
  static constexpr int tile_bytes = QueryStages * query_bytes + Stages * (key_bytes + value_bytes);

  /// It comes with its queries. One without tiles is passed over.
  struct alignas(16) Job {
    int32 batch, head, query, feature, first_key, tiles;
    KeyWindow<Problem> window;
  };

  const Params& p;
  unsigned char* const shared;
  const uint32 base = uint32(__cvta_generic_to_shared(shared));
  TileRing<QueryStages, query_bytes> queries{base, base + tile_bytes};
  TileRing<Stages, key_bytes> keys{base + QueryStages * query_bytes, queries.barriers + 64};
  TileRing<Stages, value_bytes> values{keys.tiles + Stages * key_bytes, keys.barriers + 64};
  /// For values that the feeding warp must see before the others do.
  const Barrier arrived{values.barriers + 64};
  uint32 arrived_parity = 0;

  TENON_INLINE Job& posted_job() const {
    return reinterpret_cast<Job*>(shared + tile_bytes + 256)[queries.cursor.stage];
  }

  TENON_INLINE int slice_count() const {
    return (Problem::size(p).value_features + Values - 1) / Values;
  }
  /// A line is a slice of one head's results, and is cut into tiles of queries.
  TENON_INLINE int line_count() const {
    return Problem::size(p).batches * Problem::size(p).heads * slice_count();
  }
  TENON_INLINE int tile_count() const { return (Problem::size(p).queries + rows - 1) / rows; }

  /// All warps count the block's jobs. If a flag in memory ended their loop, the compiler would
  /// take them for divergent, and would use no uniform registers.
  TENON_INLINE int turn_count() const {
    const int together = Problem::pairs_jobs(p) ? 2 : 1;
    const int units = line_count() * over(tile_count() + together - 1, together);
    return together * over(units - blockIdx.x + gridDim.x - 1, gridDim.x);
  }

  /// Sets the place of the block's job of that turn. Its query is -1 if there is none.
  TENON_INLINE void place(Job& job, int turn) const {
    const AttentionSize size = Problem::size(p);
    const int slices = slice_count(), tiles = tile_count(), lines = line_count();
    int line, tile;
    if (Problem::pairs_jobs(p)) {
      // Under a causal mask, a late tile and an early one make the same work as any other such
      // pair.
      const int number = turn / 2 * gridDim.x + blockIdx.x, early = within(number, (tiles + 1) / 2);
      line = over(number, (tiles + 1) / 2);
      tile = turn % 2 == 0 ? tiles - 1 - early : 2 * early + 1 == tiles ? -1 : early;
    } else {
      // Tiles that leave a warpgroup idle are quick, and so are best kept for the last wave.
      const int number = turn * gridDim.x + blockIdx.x;
      const int full = tiles - (tiles > 4 && tiles * rows - size.queries >= 64);
      const bool is_full = number < lines * full || full == tiles;
      line = is_full ? over(number, full) : number - lines * full;
      tile = is_full ? within(number, full) : full;
    }
    line = in_order(p, line, lines);
    job.batch = over(over(line, slices), size.heads);
    job.head = within(over(line, slices), size.heads);
    job.feature = within(line, slices) * Values;
    job.query = tile < 0 ? -1 : tile * rows;
  }

  template <int Parts, int Rows>
  TENON_INLINE static void copy(uint32 to, const TmaDescriptor& map, Barrier done, int feature,
                                int head, int position, int batch) {
    if (threadIdx.x % 32 == 0) {
      done.expect(Parts * Rows * 128);
#pragma unroll
      for (int part = 0; part < Parts; ++part)
        copy_box(to + part * Rows * 128, map, done, feature + 64 * part, head, position, batch);
    }
    __syncwarp();
  }

  TENON_INLINE void feed_keys(const TmaDescriptor& k, const Job& job, int first) {
    keys.wait_for_room();
    copy<key_parts, Keys>(keys.tile(), k, keys.filled(), 0, over(job.head, Problem::size(p).group),
                          first, job.batch);
    keys.cursor.advance();
  }

  /// Values past the length may be NaN, which a weight of zero would not keep out.
  TENON_INLINE void feed_values(const TmaDescriptor& v, const Job& job, int first) {
    const int present = job.window.length - first;
    const bool is_cut = Problem::has_lengths && present < Keys;
    values.wait_for_room();
    copy<value_parts, Keys>(values.tile(), v, is_cut ? arrived : values.filled(), job.feature,
                            over(job.head, Problem::size(p).group), first, job.batch);
    if (is_cut) {
      arrived.wait(arrived_parity);
      arrived_parity ^= 1;
      auto* const vectors = reinterpret_cast<Packed<uint32, 4>*>(shared + (values.tile() - base));
#pragma unroll 1
      for (int i = 8 * present + threadIdx.x % 32; i < 8 * Keys; i += 32) {
#pragma unroll
        for (int part = 0; part < value_parts; ++part) vectors[part * 8 * Keys + i] = {};
      }
      publish_stores();
      __syncwarp();
      if (threadIdx.x % 32 == 0) values.filled().arrive();
    }
    values.cursor.advance();
  }

  TENON_INLINE void post_nothing() {
    queries.wait_for_room();
    if (threadIdx.x % 32 == 0) {
      posted_job().tiles = 0;
      queries.filled().arrive();
    }
    __syncwarp();
    queries.cursor.advance();
  }

  TENON_INLINE void feed(const TmaDescriptor& q, const TmaDescriptor& k, const TmaDescriptor& v) {
    const AttentionSize size = Problem::size(p);
    const float level = hiding_level<Problem>(p);
#pragma unroll 1
    for (int turn = 0; turn < turn_count(); ++turn) {
      Job job;
      place(job, turn);
      if (job.query < 0) {
        post_nothing();
        continue;
      }
      job.window = KeyWindow<Problem>::of(p, job.batch);
      const KeyRange needed = keys_needed(p, job.window, level, job.batch, job.query,
                                          least(job.query + rows, size.queries) - 1);
      job.first_key = needed.is_empty() ? 0 : over(needed.first, Keys) * Keys;
      job.tiles = needed.is_empty() ? 1 : over(needed.end - job.first_key + Keys - 1, Keys);
      feed_keys(k, job, job.first_key);
      queries.wait_for_room();
      if (threadIdx.x % 32 == 0) posted_job() = job;
      copy<key_parts, rows>(queries.tile(), q, queries.filled(), 0, job.head, job.query, job.batch);
      queries.cursor.advance();
#pragma unroll 1
      for (int tile = 0; tile < job.tiles; ++tile) {
        if (tile + 1 < job.tiles) feed_keys(k, job, job.first_key + (tile + 1) * Keys);
        feed_values(v, job, job.first_key + tile * Keys);
      }
    }
  }

  TENON_INLINE static void take_turn(int group) {
    if (Turns) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
  }
  TENON_INLINE static void pass_turn(int group) {
    if (Turns)
      asm volatile("bar.arrive %0, 256;" ::"r"(group + 1 == Groups ? 1 : 2 + group) : "memory");
  }

  /// A warpgroup scales its own queries where they lie, and makes them visible to wgmma.
  TENON_INLINE void scale_queries(int group) const {
    uint32* const words = reinterpret_cast<uint32*>(shared + (queries.tile() - base));
#pragma unroll 1
    for (int part = 0; part < key_parts; ++part) {
#pragma unroll 4
      for (int i = threadIdx.x % 128; i < 64 * 32; i += 128) {
        uint32& word = words[(part * rows + 64 * group) * 32 + i];
        word = scaled_word<T>(word, Problem::query_scale(p));
      }
    }
    publish_stores();
    asm volatile("bar.sync %0, 128;" ::"r"(1 + Groups + group) : "memory");
  }

  TENON_INLINE void start_scores(float (&scores)[Keys / 2], int group) const {
    const uint64 a = swizzled_tile<128>(queries.tile() + group * 64 * 128);
    const uint64 b = swizzled_tile<128>(keys.tile());
    pin(scores);
    begin_products();
#pragma unroll
    for (int feature = 0; feature < Features; feature += 16) {
      const int part = feature / 64, offset = feature % 64 * 2;
      Problem::multiply_add(scores, a + (part * rows * 128 + offset) / 16,
                            b + (part * Keys * 128 + offset) / 16, feature > 0);
    }
    commit_products();
  }

  TENON_INLINE void start_values(float (&sums)[Values / 2], uint32 (&weights)[Keys / 4]) const {
    const uint64 b = swizzled_tile<128>(values.tile(), 1024, Keys * 128);
    begin_products();
#pragma unroll
    for (int key = 0; key < Keys; key += 16)
      Problem::add_values(sums, weights + key / 4, b + key * 128 / 16);
    commit_products();
  }

  TENON_INLINE static void round_weights(uint32 (&weights)[Keys / 4],
                                         const float (&scores)[Keys / 2]) {
#pragma unroll
    for (int i = 0; i < Keys / 4; ++i) weights[i] = pack_pair<T>(scores[2 * i], scores[2 * i + 1]);
    pin(weights);
  }

  TENON_INLINE void release_keys(bool are_last) {
    keys.release();
    if (are_last) queries.release();
  }

  TENON_INLINE void attend(const Job& job, int warp) {
    const int group = warp / 4, end = job.first_key + job.tiles * Keys;
    Softmax softmax(p, {job.batch, job.head, 1, Problem::size(p).queries}, job.window,
                    job.query + 16 * warp + threadIdx.x % 32 / 4);
    if constexpr (!same<T, float16>) scale_queries(group);
    float scores[Keys / 2], sums[Values / 2] = {};
    uint32 weights[Keys / 4];
    keys.wait_for_tile();
    start_scores(scores, group);
    softmax.prefetch_mask(job.first_key);
    wait_for_products<0>();
    pin(scores);
    release_keys(job.tiles == 1);
    softmax.weigh(scores, job.first_key);
    round_weights(weights, scores);
    pin(sums);
#pragma unroll 1
    for (int first = job.first_key + Keys; first < end; first += Keys) {
      softmax.prefetch_mask(first);
      keys.wait_for_tile();
      values.wait_for_tile();
      take_turn(group);
      start_scores(scores, group);
      start_values(sums, weights);
      pass_turn(group);
      wait_for_products<1>();
      pin(scores);
      release_keys(first + Keys == end);
      softmax.weigh(scores, first);
      pin(scores);
      wait_for_products<0>();
      pin(sums), pin(weights);
      values.release();
      round_weights(weights, scores);
      softmax.rescale(sums);
      pin(sums);
    }
    values.wait_for_tile();
    start_values(sums, weights);
    wait_for_products<0>();
    pin(sums), pin(weights);
    values.release();
    softmax.write(sums, job.feature);
  }

  /// For a warpgroup without queries.
  TENON_INLINE void keep_step(int tiles, int group) {
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      keys.wait_for_tile();
      if (tile > 0) {
        values.wait_for_tile();
        take_turn(group);
        pass_turn(group);
        values.release();
      }
      __syncwarp();
      release_keys(tile + 1 == tiles);
    }
    values.wait_for_tile();
    __syncwarp();
    values.release();
  }

  TENON_INLINE void multiply(int warp) {
    const int group = warp / 4;
    if (group == Groups - 1) pass_turn(group);
#pragma unroll 1
    for (int turn = turn_count(); turn > 0; --turn) {
      queries.wait_for_tile();
      // The shuffles show the compiler that all lanes take the same way.
      const int tiles = __shfl_sync(~0u, posted_job().tiles, 0);
      Job job = posted_job();
      __syncwarp();  // One lane gives up the job's place for all.
      if (tiles == 0) {
        queries.release();
        continue;
      }
      job.tiles = tiles, job.first_key = __shfl_sync(~0u, job.first_key, 0);
      if (!Problem::has_lengths) job.window.length = Problem::size(p).keys;
      if (__shfl_sync(~0u, job.query, 0) + 64 * group < Problem::size(p).queries)
        attend(job, warp);
      else
        keep_step(tiles, group);
    }
    if (group == 0) take_turn(group);
  }
};

template <class Problem, int Features, int Values, int Groups, int Keys, int Stages,
          int QueryStages, int Turns, class Params>
TENON_INLINE void pipelined_attention(const Params& p, const TmaDescriptor& q,
                                      const TmaDescriptor& k, const TmaDescriptor& v) {
  extern __shared__ __align__(1024) unsigned char shared[];
  PipelinedAttention<Problem, Features, Values, Groups, Keys, Stages, QueryStages, Turns != 0,
                     Params>
      block{p, shared};
  if (threadIdx.x == 0) {
    prefetch_descriptor(q), prefetch_descriptor(k), prefetch_descriptor(v);
    block.queries.initialize(4 * Groups);
    block.keys.initialize(4 * Groups);
    block.values.initialize(4 * Groups);
    block.arrived.initialize(1);
    publish_barriers();
  }
  __syncthreads();
  wait_for_earlier_kernels();
  // The feeding warpgroup gives most of its registers to the others.
  constexpr int few = Groups == 2 ? 40 : 32, many = Groups == 2 ? 232 : Groups == 3 ? 160 : 112;
  if (const int warp = uniform_warp(); warp < 4) {
    if constexpr (Groups > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(few));
    if (warp == 0) block.feed(q, k, v);
  } else {
    if constexpr (Groups > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(many));
    block.multiply(warp - 4);
  }
}

}  // namespace tenon

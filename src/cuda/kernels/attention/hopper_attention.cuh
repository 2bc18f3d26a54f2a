// Attention on 16-bit floats with wgmma and TMA.
//
// A block works through its jobs, each 64 queries of one head for every warpgroup, and a job's
// steps are its tiles of keys. The warpgroups do not wait for each other, so one multiplies while
// another takes exponentials. A feeding warp would cost them a quarter of their registers. Instead,
// the last warp to finish with a stage starts the copies that fill it again.
#pragma once

#include "hopper.cuh"
#include "online_softmax.cuh"

namespace tenon {

/// `Features` is the larger head size, rounded up to 64: a part of 64 fills a swizzled row.
template <class Problem, int Features, int Groups, int Keys, int Stages, class Params>
struct HopperAttention {
  using T = typename Problem::Element;
  static constexpr int parts = Features / 64;
  static constexpr int query_part_bytes = 64 * Groups * 128;
  static constexpr int key_part_bytes = Keys * 128;
  static constexpr int stage_bytes = parts * (query_part_bytes + 2 * key_part_bytes);

  struct Job {
    Index batch, head, query;
  };

  const Params& p;
  const TmaDescriptor &q, &k, &v;
  uint32 ring;
  const AttentionSize size = Problem::size(p);
  const Index jobs_per_head = (size.queries + 64 * Groups - 1) / (64 * Groups);
  const Index jobs = size.batches * size.heads * jobs_per_head;
  const Index steps_per_job = (size.keys + Keys - 1) / Keys;

  /// Queries stay for a whole job, so their slots go round by job and not by step.
  TENON_INLINE uint32 queries(Index turn) const {
    return ring + within(turn, Stages) * stage_bytes;
  }
  TENON_INLINE uint32 keys(int stage) const {
    return ring + stage * stage_bytes + parts * query_part_bytes;
  }
  TENON_INLINE uint32 values(int stage) const { return keys(stage) + parts * key_part_bytes; }
  TENON_INLINE Barrier filled(int stage) const {
    return {ring + Stages * stage_bytes + 16 * stage};
  }
  TENON_INLINE Countdown emptied(int stage) const { return {filled(stage).address + 8}; }

  TENON_INLINE bool has_job(Index turn) const { return turn * gridDim.x + blockIdx.x < jobs; }
  TENON_INLINE Job job(Index turn) const {
    const Index number = in_order(p, turn * gridDim.x + blockIdx.x, jobs);
    const Index heads = over(number, jobs_per_head);
    return {over(heads, size.heads), within(heads, size.heads),
            within(number, jobs_per_head) * 64 * Groups};
  }

  /// Steps are counted through all of the block's jobs.
  TENON_INLINE void start(Index step, int stage) const {
    const Index turn = over(step, steps_per_job);
    const int first = within(step, steps_per_job) * Keys;
    if (!has_job(turn)) return;
    const Job at = job(turn);
    const Index shared_head = over(at.head, size.group);
    filled(stage).expect(first == 0 ? stage_bytes : 2 * parts * key_part_bytes);
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      if (first == 0)
        copy_box(queries(turn) + part * query_part_bytes, q, filled(stage), 64 * part, at.head,
                 at.query, at.batch);
      copy_box(keys(stage) + part * key_part_bytes, k, filled(stage), 64 * part, shared_head, first,
               at.batch);
      copy_box(values(stage) + part * key_part_bytes, v, filled(stage), 64 * part, shared_head,
               first, at.batch);
    }
  }

  /// A warpgroup scales its own queries where they lie, and makes them visible to wgmma.
  TENON_INLINE void scale_queries(uint32 own_queries, int group) const {
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      uint32* words =
          static_cast<uint32*>(__cvta_shared_to_generic(own_queries + part * query_part_bytes));
#pragma unroll 4
      for (int i = threadIdx.x % 128; i < 64 * 128 / 4; i += 128)
        words[i] = scaled_word<T>(words[i], Problem::query_scale(p));
    }
    publish_stores();
    asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory");
  }

  TENON_INLINE void score(float (&scores)[Keys / 2], uint32 own_queries, int stage) const {
    const uint64 a = swizzled_tile<128>(own_queries);
    const uint64 b = swizzled_tile<128>(keys(stage));
    begin_products();
#pragma unroll
    for (int feature = 0; feature < Features; feature += 16) {
      const int part = feature / 64, offset = feature % 64 * 2;
      Problem::multiply_add(scores, a + (part * query_part_bytes + offset) / 16,
                            b + (part * key_part_bytes + offset) / 16, feature > 0);
    }
    commit_products();
    wait_for_products<0>();
    pin(scores);
  }

  TENON_INLINE void add_values(float (&sums)[Features / 2], const float (&scores)[Keys / 2],
                               int stage) const {
    uint32 weights[Keys / 4];
#pragma unroll
    for (int i = 0; i < Keys / 4; ++i) weights[i] = pack_pair<T>(scores[2 * i], scores[2 * i + 1]);
    const uint64 b = swizzled_tile<128>(values(stage), 1024, key_part_bytes);
    pin(weights);
    pin(sums);
    begin_products();
#pragma unroll
    for (int key = 0; key < Keys; key += 16)
      Problem::add_values(sums, weights + key / 4, b + key * 128 / 16);
    commit_products();
    wait_for_products<0>();
    pin(sums);
  }

  TENON_INLINE void run(int warp) const {
    RingCursor<Stages> cursor;
    Index step = 0;
    for (Index turn = 0; has_job(turn); ++turn) {
      const Job at = job(turn);
      const bool has_queries = at.query + warp / 4 * 64 < size.queries;
      OnlineSoftmax<Problem, Keys, Params, usual_slack> softmax(
          p, {at.batch, at.head, 1, size.queries}, KeyWindow<Problem>::of(p, at.batch),
          at.query + 16 * warp + threadIdx.x % 32 / 4);
      float sums[Features / 2] = {};
#pragma unroll 1
      for (Index first = 0; first < size.keys; first += Keys, ++step, cursor.advance()) {
        softmax.prefetch_mask(first);
        filled(cursor.stage).wait(cursor.parity);
        if (has_queries) {
          const uint32 own_queries = queries(turn) + warp / 4 * 64 * 128;
          if constexpr (!same<T, float16>) {
            if (first == 0) scale_queries(own_queries, warp / 4);
          }
          float scores[Keys / 2];
          score(scores, own_queries, cursor.stage);
          softmax.weigh(scores, first);
          softmax.rescale(sums);
          add_values(sums, scores, cursor.stage);
        }
        __syncwarp();
        if (threadIdx.x % 32 == 0 && emptied(cursor.stage).is_last_of(4 * Groups))
          start(step + Stages, cursor.stage);
        __syncwarp();
      }
      if (has_queries) softmax.write(sums);
    }
  }
};

template <class Problem, int Features, int Groups, int Keys, int Stages, class Params>
TENON_INLINE void hopper_attention(const Params& p, const TmaDescriptor& q, const TmaDescriptor& k,
                                   const TmaDescriptor& v) {
  extern __shared__ __align__(1024) unsigned char shared[];
  const HopperAttention<Problem, Features, Groups, Keys, Stages, Params> block{
      p, q, k, v, uint32(__cvta_generic_to_shared(shared))};
  if (threadIdx.x == 0) {
    prefetch_descriptor(q), prefetch_descriptor(k), prefetch_descriptor(v);
    for (int stage = 0; stage < Stages; ++stage) {
      block.filled(stage).initialize(1);
      block.emptied(stage).initialize();
    }
    publish_barriers();
  }
  __syncthreads();
  wait_for_earlier_kernels(p);
  if (threadIdx.x == 0) {
#pragma unroll 1
    for (int stage = 0; stage < Stages; ++stage) block.start(stage, stage);
  }
  __syncwarp();
  block.run(uniform_warp());
}

}  // namespace tenon

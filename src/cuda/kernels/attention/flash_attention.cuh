#pragma once

#include "mask_spans.cuh"
#include "warp_attention.cuh"

namespace tenon {

/// Each warp takes 16 rows of queries, and the block passes over the keys that they need in tiles.
template <class Problem, int Features, int Values, int Warps, int Keys, int Stages, class Params>
TENON_INLINE void flash_attention(const Params& p) {
  using T = typename Problem::Element;
  using Warp = WarpAttention<Problem, Features, Values, Keys, Params>;
  constexpr int threads = 32 * Warps;
  extern __shared__ __align__(16) unsigned char shared[];
  T* const queries = reinterpret_cast<T*>(shared);
  T* const own_queries = queries + threadIdx.x / 32 * 16 * Warp::pitch;
  const auto stage_of = [&](Index first) {
    return queries + 16 * Warps * Warp::pitch +
           within(over(first, Keys), Stages) * Warp::stage_size;
  };
  const AttentionJob<16 * Warps, Values> job(Problem::size(p), blockIdx.x);
  const Index own_row = job.first_row + threadIdx.x / 32 * 16;

  wait_for_earlier_kernels(p);
  Warp::template start_queries<16 * Warps, threads>(p, queries, job.rows, job.first_row);
  const auto window = KeyWindow<Problem>::of(p, job.rows.batch);
  const KeyRange needed = keys_needed(p, window, hiding_level<Problem>(p), job.rows.batch,
                                      job.first_query(), job.last_query());
  Warp warp{{p, job.rows, window, Index(own_row + fragment_row())}};
  const auto start = [&](Index first) {
    if (first < needed.end)
      warp.template start_keys<threads>(stage_of(first), first, job.first_feature);
    commit_copies();
  };
  const Index begin = over(needed.first, Keys) * Keys;
  if (Stages > 1) start(begin);
  for (Index first = begin; first < needed.end; first += Keys) {
    if (first > begin) __syncthreads();  // All are done with the stage that is filled next.
    start(first + (Stages - 1) * Keys);
    warp.softmax.prefetch_mask(first);
    wait_for_copies<Stages - 1>();
    __syncthreads();
    if (!job.rows.has(own_row)) continue;
    if (first == begin) warp.hold(own_queries);
    warp.attend(own_queries, stage_of(first), first);
  }
  warp.softmax.write(warp.sums, job.first_feature);
  // Without keys, nothing has waited for the queries.
  commit_copies();
  wait_for_copies<0>();
}

}  // namespace tenon

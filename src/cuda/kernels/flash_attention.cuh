#pragma once

#include "attention.cuh"
#include "mma.cuh"

namespace tenon {

/// Starts to copy positions [first, first + Rows) of one head. What is past the end becomes zeros.
template <int Rows, int Features, int Threads, class T>
TENON_INLINE void start_head_tile(T* tile, const Strided4<T>& from, Index batch, Index head,
                                  Index first, Index positions, Index features) {
  constexpr int across = Features / 8;
#pragma unroll
  for (int round = 0; round < (Rows * across + Threads - 1) / Threads; ++round) {
    const int vector = round * Threads + threadIdx.x;
    const int row = vector / across;
    const int feature = vector % across * 8;
    const bool valid = first + row < positions && feature < features;
    if (row < Rows)
      copy_async(tile + row * (Features + 8) + feature,
                 valid ? from.at(batch, first + row, head, 0) + feature : from.data, valid);
  }
}

template <class Combine>
TENON_INLINE float across_quad(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(~0u, value, 1));
  return combine(value, __shfl_xor_sync(~0u, value, 2));
}

/// Attention on 16-bit floats with mma.sync. Each warp takes 16 queries of one head, and the block
/// passes over the keys in tiles. `Features` is the larger head size, rounded up to 16.
template <class Problem, int Features, int Warps, int Keys, class Params>
TENON_INLINE void flash_attention(const Params& p) {
  using T = typename Problem::Element;
  constexpr int threads = 32 * Warps;
  constexpr int pitch = Features + 8;
  constexpr float log2_e = 1.442695041f;
  extern __shared__ __align__(16) unsigned char shared[];
  T* q_tile = reinterpret_cast<T*>(shared);
  T* kv_tiles = q_tile + 16 * Warps * pitch;  // Keys, then values, twice over.

  const AttentionSize size = Problem::size(p);
  const Index blocks_per_head = (size.queries + 16 * Warps - 1) / (16 * Warps);
  const Index first_query = within(blockIdx.x, blocks_per_head) * 16 * Warps;
  const Index head = within(over(blockIdx.x, blocks_per_head), size.heads);
  const Index batch = over(over(blockIdx.x, blocks_per_head), size.heads);
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const Index query = first_query + 16 * warp + lane / 4;  // The thread also holds query + 8.
  const bool has_queries = first_query + 16 * warp < size.queries;
  const auto start_keys = [&](Index first) {
    T* tiles = kv_tiles + within(first / Keys, 2) * 2 * Keys * pitch;
    start_head_tile<Keys, Features, threads>(tiles, Problem::k(p), batch, head, first, size.keys,
                                             size.key_features);
    start_head_tile<Keys, Features, threads>(tiles + Keys * pitch, Problem::v(p), batch, head,
                                             first, size.keys, size.value_features);
  };

  wait_for_earlier_kernels();
  start_head_tile<16 * Warps, Features, threads>(q_tile, Problem::q(p), batch, head, first_query,
                                                 size.queries, size.key_features);
  start_keys(0);
  commit_copies();

  uint32 q[Features / 16][4];
  float sums[Features / 8][4] = {};
  float peaks[2] = {minus_infinity(), minus_infinity()};
  float totals[2] = {};
  for (Index first = 0; first < size.keys; first += Keys) {
    if (first > 0) __syncthreads();  // All are done with the tiles that are filled next.
    if (first + Keys < size.keys) start_keys(first + Keys);
    commit_copies();
    wait_for_copies<1>();
    __syncthreads();
    if (!has_queries) continue;
    const T* k_tile = kv_tiles + within(first / Keys, 2) * 2 * Keys * pitch;
    const T* v_tile = k_tile + Keys * pitch;
    const Index present = size.keys - first;
    if (first == 0) {
#pragma unroll
      for (int f = 0; f < Features / 16; ++f)
        load_a_tile(q[f], q_tile + 16 * warp * pitch + 16 * f, pitch);
    }

    float scores[Keys / 8][4] = {};
#pragma unroll
    for (int j = 0; j < Keys / 16; ++j) {
      if (16 * j >= present) break;
#pragma unroll
      for (int f = 0; f < Features / 16; ++f) {
        uint32 k[4];
        load_b_tile(k, k_tile + 16 * j * pitch + 16 * f, pitch);
        multiply_add<T>(scores[2 * j], q[f], k[0], k[1]);
        multiply_add<T>(scores[2 * j + 1], q[f], k[2], k[3]);
      }
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float peak = peaks[half];
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        const int key = i / 2 * 8 + lane % 4 * 2 + i % 2;
        float& score = scores[i / 2][2 * half + i % 2];
        const float mask = Problem::mask(p, batch, head, least(query + 8 * half, size.queries - 1),
                                         least(first + key, size.keys - 1));
        score = key < present ? fmaf(score, Problem::scale(p), mask) : minus_infinity();
        peak = fmaxf(peak, score);
      }
      peak = across_quad(peak, [](float a, float b) { return fmaxf(a, b); });
      const float shift = shift_for(peak);
      const float decay = op::fast::exp2((peaks[half] - shift) * log2_e);
      peaks[half] = peak;
      totals[half] *= decay;
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        totals[half] += score = op::fast::exp2((score - shift) * log2_e);
      }
#pragma unroll
      for (int i = 0; i < Features / 4; ++i) sums[i / 2][2 * half + i % 2] *= decay;
    }

#pragma unroll
    for (int j = 0; j < Keys / 16; ++j) {
      if (16 * j >= present) break;
      uint32 weights[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        weights[i] =
            pack_pair<T>(scores[2 * j + i / 2][i % 2 * 2], scores[2 * j + i / 2][i % 2 * 2 + 1]);
#pragma unroll
      for (int f = 0; f < Features / 16; ++f) {
        uint32 v[4];
        load_matrices<true>(v, v_tile + (16 * j + lane % 16) * pitch + 16 * f + lane / 16 * 8);
        multiply_add<T>(sums[2 * f], weights, v[0], v[1]);
        multiply_add<T>(sums[2 * f + 1], weights, v[2], v[3]);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = across_quad(totals[half], [](float a, float b) { return a + b; });
    const bool cleared = Problem::zero_empty_rows && !(total > 0);
    const float scale = 1 / total;
    if (query + 8 * half >= size.queries) continue;
    const Index row = (batch * size.queries + query + 8 * half) * size.heads + head;
#pragma unroll
    for (int f = 0; f < Features / 8; ++f) {
      write_results<Problem>(
          p, row, 8 * f + lane % 4 * 2, size.value_features,
          each<float, 2>([&](int i) { return cleared ? 0.0f : sums[f][2 * half + i] * scale; }));
    }
  }
}

}  // namespace tenon

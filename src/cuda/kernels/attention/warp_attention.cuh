// One warp's part in attention: 16 rows of queries, against tiles of keys and values in shared
// memory. The products use mma.sync or, where the type has no tensor cores, ordinary arithmetic
// that leaves its sums in the same places.
#pragma once

#include "mma.cuh"
#include "online_softmax.cuh"
#include "volta_attention.cuh"

namespace tenon {

/// Of a tile's rows, which are padded so that they start in different banks.
template <class T, int Features>
constexpr int head_pitch = Features + per_vector<T>;

/// Starts to copy a tile. `row_at(i)` is where row i starts. Rows from `rows` on and features from
/// `features` on become zeros.
template <class Problem, int Rows, int Features, int Threads, class T, class Address>
TENON_INLINE void start_head_tile(T* tile, Index rows, Index features, const Address& row_at) {
  constexpr int width = Problem::head_width, bytes = width * sizeof(T);
  constexpr int across = Features / width, rounds = (Rows * across + Threads - 1) / Threads;
#pragma unroll(bytes == 16 ? rounds : 4)
  for (int round = 0; round < rounds; ++round) {
    const int piece = round * Threads + threadIdx.x % Threads;
    const int row = piece / across, feature = piece % across * width;
    if (Rows * across % Threads != 0 && row >= Rows) break;
    const bool valid = row < rows && feature < features;
    T* const to = tile + row * head_pitch<T, Features> + feature;
    const T* const from = valid ? row_at(row) + feature : row_at(0);
    if constexpr (bytes >= 4)
      copy_async<false, bytes>(to, from, valid);
    else  // NVRTC 13.0 hangs on a choice between two structs.
      to->bits = valid ? from->bits : 0;
  }
}

/// Adds 16 rows of values, by their weights, to the sums.
template <int Features, class T>
TENON_INLINE void add_values(float* sums, const float* weights, const T* values) {
  constexpr int pitch = head_pitch<T, Features>;
  const int lane = threadIdx.x % 32;
  if constexpr (is_half<T>) {
    uint32 rounded[4], rest[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rounded[i] = pack_pair<T>(weights[2 * i], weights[2 * i + 1]);
      rest[i] = pack_pair<T>(weights[2 * i] - unpack(T{uint16(rounded[i])}),
                             weights[2 * i + 1] - unpack(T{uint16(rounded[i] >> 16)}));
    }
#pragma unroll
    for (int f = 0; f < Features; f += 16) {
      uint32 v[4];
      load_matrices<true>(v, values + lane % 16 * pitch + f + lane / 16 * 8);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        multiply_add<T>(sums + f / 2 + 4 * i, rounded, v[2 * i], v[2 * i + 1]);
        // Small heads leave the tensor cores idle, so they also get what rounding took away.
        if (Features == 16) multiply_add<T>(sums + f / 2 + 4 * i, rest, v[2 * i], v[2 * i + 1]);
      }
    }
  } else {
    // The instruction wants keys k and k + 4 from a thread that has 2k and 2k + 1. Any order of
    // the keys gives the same sum, so the values are read in the thread's order.
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const float* w = weights + 4 * part;
      const uint32 a[4] = {to_tf32(w[0]), to_tf32(w[2]), to_tf32(w[1]), to_tf32(w[3])};
      const T* pair = values + (8 * part + lane % 4 * 2) * pitch + lane / 4;
#pragma unroll
      for (int f = 0; f < Features; f += 8)
        multiply_add<T>(sums + f / 2, a, to_tf32(pair[f]), to_tf32(pair[pitch + f]));
    }
  }
}

/// The same without tensor cores. The lanes of a quad pass their weights round.
template <int Features, class T>
TENON_INLINE void add_values_plainly(float* sums, const float* weights, const T* values) {
#pragma unroll 1
  for (int owner = 0; owner < 4; ++owner) {
    const int source = fragment_lane(4 * fragment_row() + owner);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float upper = __shfl_sync(~0u, weights[i / 2 * 4 + i % 2], source);
      const float lower = __shfl_sync(~0u, weights[i / 2 * 4 + i % 2 + 2], source);
      const int key = i / 2 * 8 + 2 * owner + i % 2;
      const T* row = values + key * head_pitch<T, Features> + quad_lane() * 2;
#pragma unroll
      for (int f = 0; f < Features; f += 8) {
        const auto pair = load<2>(row + f);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          sums[f / 2 + j] = fmaf(j < 2 ? upper : lower, pair[j % 2], sums[f / 2 + j]);
      }
    }
  }
}

/// `Features` is the size of the queries' and keys' heads, rounded up to 16. The warp computes
/// `Values` of the result's features.
template <class Problem, int Features, int Values, int Keys, class Params>
struct WarpAttention {
  using T = typename Problem::Element;
  static constexpr int pitch = head_pitch<T, Features>, value_pitch = head_pitch<T, Values>;
  /// A stage is a tile of keys and then one of values.
  static constexpr int stage_size = Keys * (pitch + value_pitch);
  static constexpr int depth = 2 * per_vector<T>;
  /// Larger queries are read again for each tile.
  static constexpr bool holds_queries =
      Problem::uses_tensor_cores && !is_volta_layout && Features <= 160;

  OnlineSoftmax<Problem, Keys, Params> softmax;
  float sums[Values / 2] = {};
  uint32 held[holds_queries ? Features / depth : 1][4];

  template <int Rows, int Threads>
  TENON_INLINE static void start_queries(const Params& p, T* tile, const QueryRows& rows,
                                         Index first) {
    start_head_tile<Problem, Rows, Features, Threads>(
        tile, rows.queries * rows.group - first, Problem::size(p).key_features, [&](int i) {
          return Problem::q(p).at(rows.batch, rows.query(first + i), rows.head(first + i), 0);
        });
  }

  template <int Threads>
  TENON_INLINE void start_keys(T* stage, Index first, Index first_feature) const {
    const Params& p = softmax.p;
    const Index batch = softmax.rows.batch, count = softmax.window.length - first;
    const Index head = over(softmax.rows.first_head, softmax.rows.group);
    start_head_tile<Problem, Keys, Features, Threads>(
        stage, count, Problem::size(p).key_features,
        [&](int i) { return Problem::k(p).at(batch, first + i, head, 0); });
    start_head_tile<Problem, Keys, Values, Threads>(
        stage + Keys * pitch, count, Problem::size(p).value_features - first_feature,
        [&](int i) { return Problem::v(p).at(batch, first + i, head, 0) + first_feature; });
  }

  TENON_INLINE void load_queries(uint32 (&parts)[4], const T* queries, int feature) const {
    load_a_tile(parts, queries + feature, pitch);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      parts[i] = scaled_word<T>(parts[i], Problem::query_scale(softmax.p));
  }

  /// Call it once the queries have arrived.
  TENON_INLINE void hold(const T* queries) {
    if constexpr (holds_queries) {
#pragma unroll
      for (int f = 0; f < Features / depth; ++f) load_queries(held[f], queries, depth * f);
    }
  }

  TENON_INLINE static void multiply_keys(float* scores, const uint32 (&q)[4], const T* keys) {
    uint32 k[4];
    load_b_tile(k, keys, pitch);
    multiply_add<T>(scores, q, k[0], k[1]);
    multiply_add<T>(scores + 4, q, k[2], k[3]);
  }

  TENON_INLINE void multiply_plainly(float (&scores)[Keys / 2], const T* queries,
                                     const T* keys) const {
    const float scale = Problem::query_scale(softmax.p);
    queries += fragment_row() * pitch, keys += quad_lane() * 2 * pitch;
#pragma unroll 2
    for (int f = 0; f < Features; f += 4) {
      const auto upper = load<4>(queries + f), lower = load<4>(queries + 8 * pitch + f);
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        const auto k = load<4>(keys + softmax.key_of(i) * pitch + f);
        float &above = scores[softmax.at(0, i)], &below = scores[softmax.at(1, i)];
#pragma unroll
        for (int j = 0; j < 4; ++j)
          above = fmaf(upper[j] * scale, k[j], above), below = fmaf(lower[j] * scale, k[j], below);
      }
    }
  }

  /// `count` of the tile's keys exist.
  TENON_INLINE void multiply(float (&scores)[Keys / 2], const T* queries, const T* keys,
                             Index count) const {
    if constexpr (!Problem::uses_tensor_cores) {
      multiply_plainly(scores, queries, keys);
    } else if constexpr (is_volta_layout) {
      multiply_keys_on_volta<Features, Keys, pitch>(scores, queries, keys);
    } else if constexpr (holds_queries) {
#pragma unroll
      for (int key = 0; key < Keys; key += 16) {
        if (key > 0 && key >= count) break;
#pragma unroll
        for (int f = 0; f < Features / depth; ++f)
          multiply_keys(scores + key / 2, held[f], keys + key * pitch + depth * f);
      }
    } else {
#pragma unroll 4
      for (int feature = 0; feature < Features; feature += depth) {
        uint32 q[4];
        load_queries(q, queries, feature);
#pragma unroll
        for (int key = 0; key < Keys; key += 16)
          multiply_keys(scores + key / 2, q, keys + key * pitch + feature);
      }
    }
  }

  /// Takes in the stage that holds the keys from `first` on.
  TENON_INLINE void attend(const T* queries, const T* stage, Index first) {
    const Index count = softmax.window.length - first;
    float scores[Keys / 2] = {};
    multiply(scores, queries, stage, count);
    softmax.weigh(scores, first);
    softmax.rescale(sums);
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
      if (key > 0 && key >= count) break;
      const T* values = stage + Keys * pitch + key * value_pitch;
      if constexpr (Problem::uses_tensor_cores && is_volta_layout)
        add_values_on_volta<Values, value_pitch>(sums, scores + key / 2, values);
      else if constexpr (Problem::uses_tensor_cores)
        add_values<Values>(sums, scores + key / 2, values);
      else
        add_values_plainly<Values>(sums, scores + key / 2, values);
    }
  }
};

/// `Rows` rows of the queries that share a head of keys, and `Values` of their results' features.
/// Later queries come first, since under a causal mask they have the most to do.
template <int Rows, int Values>
struct AttentionJob {
  QueryRows rows;
  Index first_row, first_feature;

  TENON_INLINE AttentionJob(const AttentionSize& size, Index number) {
    const Index slices = (size.value_features + Values - 1) / Values;
    const Index tiles = (size.queries * size.group + Rows - 1) / Rows;
    const Index tile = over(number, slices), head = over(tile, tiles) * size.group;
    rows = {over(head, size.heads), within(head, size.heads), size.group, size.queries};
    first_row = (tiles - 1 - within(tile, tiles)) * Rows;
    first_feature = within(number, slices) * Values;
  }

  TENON_INLINE Index first_query() const { return rows.query(first_row); }
  TENON_INLINE Index last_query() const { return rows.query(first_row + Rows - 1); }
};

}  // namespace tenon

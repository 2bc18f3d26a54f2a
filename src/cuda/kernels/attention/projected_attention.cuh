// Attention over short sequences, in one kernel with the product that gives its operands.
//
// A tile of that product is whole sequences, by 64 features each of the queries, keys and values.
// The queries stay in registers, and the keys and values go no further than shared memory.
#pragma once

#include "hopper_product.cuh"
#include "online_softmax.cuh"

namespace tenon {

constexpr int projected_rows = 128, projected_features = 64;

/// The product's sequel. Each sequence is padded to `Keys` rows, and a head has `Features`.
template <class Problem, int Keys, int Features, int Turns, class Params>
struct HeadAttention {
  using Projection = typename Problem::Projection;
  using T = typename Problem::Element;
  static constexpr int row_tiles = 1 + Turns, threads = 256 / row_tiles;
  static constexpr int operand_bytes = projected_rows * 128;
  static constexpr int shared_bytes = (1 + Turns) * 2 * operand_bytes;
  /// A thread's part of 64 rows of one operand.
  static constexpr int words = projected_features / 4;
  using Sums = float[row_tiles][6 * words];

  const Params& p;
  const TilePosition& tile;
  const int warp;
  const uint32 keys, values = keys + operand_bytes;
  const AttentionSize size = Problem::size(p);
  const Index first_head = tile.column / (3 * Features);

  TENON_INLINE static void start_input(uint32 to, const TmaDescriptor& map, Barrier done,
                                       int channel, const TilePosition& tile) {
    copy_box(to, map, done, channel, 0, tile.row / Keys);
  }

  /// The product's column for one of a tile's.
  TENON_INLINE static Index source_of(Index column) {
    const Index vector = column / projected_features, feature = column % projected_features;
    const Index head = (vector / 3 * projected_features + feature) / Features;
    return Problem::column(vector % 3, head) + feature % Features;
  }

  /// Asks for the biases, and for the masks' rows of each sequence's first query.
  TENON_INLINE static void prefetch(const Params& p, const TilePosition& tile) {
    const int own = threadIdx.x % threads * 8;
    if (own < 3 * projected_features)
      Projection::prefetch_constants(p, source_of(tile.column + own));
    const AttentionSize size = Problem::size(p);
    if (own < projected_rows)
      Problem::prefetch_mask(p, least((tile.row + own) / Keys, size.batches - 1),
                             tile.column / (3 * Features), 0,
                             least(Index(own % Keys), size.keys - 1));
  }

  /// Within the tile, the first of the 64 rows that this warpgroup has in `part`.
  TENON_INLINE int top(int part) const { return 64 * (Turns ? part : warp / 4); }
  TENON_INLINE int row(int part) const { return top(part) + warp % 4 * 16 + fragment_row(); }
  TENON_INLINE Index sequence(int part) const { return (tile.row + top(part)) / Keys; }

  /// Puts two neighbouring sums through the product's epilogue. Rows of padding become zeros.
  TENON_INLINE uint32 projected(const Sums& sums, int part, int operand, int word) const {
    const Index position = (row(part) + word % 2 * 8) % Keys;
    const int feature = word / 2 * 8;
    const Index column = Problem::column(operand, first_head + feature / Features) +
                         feature % Features + 2 * quad_lane();
    const Index source =
        Problem::row(p, least(sequence(part), size.batches - 1), least(position, size.keys - 1));
    const float* pair = sums[part] + 2 * (operand * words + word);
    const auto result = Projection::finish(p, source, column, Lanes<float, 2>{{pair[0], pair[1]}});
    return operand < 2 || position < size.keys ? pack_pair<T>(result[0], result[1]) : 0;
  }

  /// Lays keys or values out as TMA would have.
  TENON_INLINE void keep(const Sums& sums, int operand, uint32 to) const {
#pragma unroll
    for (int n = 0; n < words / 4 * row_tiles; ++n) {
      const int first = n / row_tiles * 4, part = n % row_tiles, lane = threadIdx.x % 32;
      const int line = top(part) + warp % 4 * 16 + lane % 16, vector = first / 2 + lane / 16;
      store_matrices(to + line * 128 + (vector ^ lane % 8) * 16, each<uint32, 4>([&](int i) {
                       return projected(sums, part, operand, first + i);
                     }));
    }
  }

  TENON_INLINE void meet() const {
    asm volatile("bar.sync %0, %1;" ::"r"(3 + Turns * (warp / 4)), "n"(threads) : "memory");
  }

  TENON_INLINE void attend(uint32 (&queries)[words], int part, int head) const {
    const int first = top(part) / Keys * Keys * 128 + head * Features * 2;
    float scores[Keys / 2] = {};
    pin(queries), pin(scores);
    begin_products();
#pragma unroll
    for (int feature = 0; feature < Features; feature += 16) {
      Problem::add_scores(scores, queries + (head * Features + feature) / 4,
                          swizzled_tile<128>(keys + first) + feature / 8);
    }
    commit_products();
    OnlineSoftmax<Problem, Keys, Params> softmax(
        p, {sequence(part), first_head + head, 1, size.queries},
        KeyWindow<Problem>::of(p, sequence(part)), row(part) % Keys);
    wait_for_products<0>();
    pin(scores);
    softmax.weigh(scores, 0);
    uint32 weights[Keys / 4];
#pragma unroll
    for (int i = 0; i < Keys / 4; ++i) weights[i] = pack_pair<T>(scores[2 * i], scores[2 * i + 1]);
    float results[Features / 2] = {};
    pin(weights), pin(results);
    begin_products();
#pragma unroll
    for (int key = 0; key < Keys; key += 16)
      Problem::add_values(results, weights + key / 4, swizzled_tile<128>(values + first) + key * 8);
    commit_products();
    wait_for_products<0>();
    pin(results);
    softmax.write(results);
  }

  TENON_INLINE void run(const Sums& sums) const {
    meet();  // The last tile's keys and values have been read.
    keep(sums, 1, keys);
    keep(sums, 2, values);
    publish_stores();
    uint32 queries[row_tiles][words];
#pragma unroll
    for (int n = 0; n < words * row_tiles; ++n) {
      queries[n % row_tiles][n / row_tiles] =
          scaled_word<T>(projected(sums, n % row_tiles, 0, n / row_tiles), Problem::query_scale(p));
    }
    meet();
#pragma unroll
    for (int part = 0; part < row_tiles; ++part) {
      if (sequence(part) >= size.batches || top(part) % Keys >= size.queries) continue;
#pragma unroll
      for (int head = 0; head < projected_features / Features; ++head)
        attend(queries[part], part, head);
    }
  }

  TENON_INLINE static void take(const Params& p, Sums& sums, const TilePosition& tile,
                                uint32 memory, int warp) {
    HeadAttention{p, tile, warp, memory + Turns * (warp / 4) * 2 * operand_bytes}.run(sums);
    // The next wgmma seems to read them, which would keep their registers from the scores.
#pragma unroll
    for (int i = 0; i < row_tiles * 6 * words; ++i) sums[i % row_tiles][i / row_tiles] = 0;
  }
};

/// The projection, with its sequences padded and its columns in the order of the heads.
template <class Problem, int Keys, int Features, int Turns, class Params>
struct HeadProjection : Problem::Projection {
  static constexpr int axes = 0, box_bytes = 0;
  using Addend = HeadProjection;
  using Sequel = HeadAttention<Problem, Keys, Features, Turns, Params>;
  using Residual = float;

  TENON_INLINE static Product product(const Params& p) {
    const AttentionSize size = Problem::size(p);
    return {1, size.batches * Keys, 3 * size.heads * Features};
  }
  template <class Visit>
  TENON_INLINE static void residuals(const Params&, Index, Index, Visit) {}
  TENON_INLINE static void prefetch_constants(const Params&, Index) {}
};

template <class Problem, int Keys, int Features, int Depth, int Stages, int Pair, int Turns,
          class Params>
TENON_INLINE void projected_attention(const Params& p, const TmaDescriptor& input,
                                      const TmaDescriptor& weights) {
  hopper_product<HeadProjection<Problem, Keys, Features, Turns, Params>, projected_rows,
                 3 * projected_features, Depth, 2, Stages, 1, Pair, 1, Turns>(p, input, weights);
}

}  // namespace tenon

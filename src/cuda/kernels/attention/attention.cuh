// Attention without the scores ever reaching memory: keys are taken a few at a time, and the
// running sums are rescaled whenever a larger score turns up. Masks are added in float32, so one of
// -3.4e38 swallows a score exactly as it does in the model. Weights are kept so small that their
// total is below 1, or else sums of huge values would overflow where their mean does not.
#pragma once

#include "scalar.cuh"

namespace tenon {

struct AttentionSize {
  Index batches, heads, queries, keys, key_features, value_features;
  /// The heads of queries that share one of keys and values.
  Index group;
};

/// A view with axes [batch, position, head, feature]; a mask's are [batch, head, query, key].
template <class T>
struct Strided4 {
  const T* data;
  Index stride[4];

  TENON_INLINE const T* at(Index i, Index j, Index k, Index l) const {
    return data + (i * stride[0] + j * stride[1] + k * stride[2] + l * stride[3]);
  }
};

TENON_INLINE float minus_infinity() { return __uint_as_float(0xFF800000); }

template <class T>
TENON_INLINE T most(T a, T b) {
  return a < b ? b : a;
}

struct KeyRange {
  Index first, end;

  TENON_INLINE bool is_empty() const { return first >= end; }
  TENON_INLINE bool holds(Index key) const { return key >= first && key < end; }
};

/// The keys that the queries of one sequence see. It reads the lengths, so it can be made only once
/// earlier kernels have finished.
template <class Problem>
struct KeyWindow {
  Index length;
  /// The first key and the end for query 0, before they are cut to the length.
  Index low, high;

  template <class Params>
  TENON_INLINE static KeyWindow of(const Params& p, Index batch) {
    constexpr int64 farthest = int64(1) << 60;
    const AttentionSize size = Problem::size(p);
    const Index length = Problem::has_lengths
                             ? least<int64>(most<int64>(Problem::length(p, batch), 0), size.keys)
                             : size.keys;
    const int64 start =
        least(most(Problem::start(p, batch, length - size.queries), -farthest), farthest);
    const auto cut = [&](int64 key) {
      return Index(least<int64>(most<int64>(key, -size.queries), length));
    };
    return {length, cut(start - Problem::behind), cut(start + Problem::ahead + 1)};
  }

  /// From the first key that `query` sees to the last that `last_query` does.
  TENON_INLINE KeyRange seen_by(Index query, Index last_query) const {
    return {Problem::behind < 0 ? 0 : most(low + query, Index(0)),
            Problem::ahead < 0 ? length : least(high + last_query, length)};
  }
  TENON_INLINE KeyRange seen_by(Index query) const { return seen_by(query, query); }
};

/// A key, in parts that let the compiler see which keys of a tile lie in one row or column of an
/// image, and so share a bias. `tile` is a multiple of `tile_size`, `offset` is a constant, and
/// adding `rest` does not reach the next multiple of 8.
struct TileKey {
  Index tile;
  int tile_size = 1, offset = 0, rest = 0;

  TENON_INLINE Index number() const { return tile + offset + rest; }
  TENON_INLINE bool has_whole_rows(int width) const {
    return tile_size % width == 0 && width % 8 == 0;
  }
  TENON_INLINE Index row(int width) const {
    return has_whole_rows(width) ? over(tile, width) + offset / width : over(number(), width);
  }
  TENON_INLINE Index column(int width) const {
    return has_whole_rows(width) ? offset % width + rest : within(number(), width);
  }
};

/// One row of the result of mask_spans, which ir/primitives/attention.h describes.
struct alignas(16) MaskSpan {
  int32 before, after;
  float outside;
  int32 unused;

  TENON_INLINE bool is_regular() const { return outside == outside; }
  TENON_INLINE KeyRange inside(Index keys) const { return {before, keys - most(after, 0)}; }
};

/// The score of a key that lies outside its row's span, or outside the window.
template <bool Adds, class T>
TENON_INLINE T hidden(T score, float by) {
  return Adds ? score + by : by;
}

/// What to subtract from scores: their peak, unless all so far are masked.
template <class T>
TENON_INLINE T shift_for(T peak) {
  return peak == T(minus_infinity()) ? T(0) : peak;
}

/// A weight as the values see it. In a row that will be cleared, only the total may become NaN.
template <class Problem, class T>
TENON_INLINE T guarded(T weight) {
  return Problem::zero_empty_rows ? ::fmax(weight, T(0)) : weight;
}

/// What to divide a row's sums by. Infinity clears them, but leaves a NaN that came from the
/// values, as weights of zero would.
template <class Problem, class T>
TENON_INLINE T divisor_for(T total) {
  return Problem::zero_empty_rows && !(total > 0) ? -T(minus_infinity()) : total;
}

template <class Problem, class Params, class T>
TENON_INLINE T score_of_one(const Params& p, T product, Index batch, Index head, Index query,
                            Index key) {
  T score = product * Problem::scale(p);
  if constexpr (Problem::has_softcap)
    score = op::tanh(score / Problem::softcap(p)) * Problem::softcap(p);
  if constexpr (Problem::has_spans) {
    const MaskSpan span = Problem::span(p, batch, query);
    if (span.is_regular())
      return span.inside(Problem::size(p).keys).holds(key)
                 ? score
                 : hidden<!Problem::has_fills>(score, span.outside);
  }
  return Problem::masked(p, Lanes<T, 1>{{score}}, batch, head, query, TileKey{key})[0];
}

/// For any type and size. A warp takes one query and 32 x `Held` of its result's features; its
/// lanes score 32 keys, and then share out the features.
template <class Problem, int Held, int Width, class Params>
TENON_INLINE void plain_attention(const Params& p) {
  using T = typename Problem::Sum;
  const AttentionSize size = Problem::size(p);
  const Index row = Index(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  const Index query = within(row, size.queries);
  const Index head = within(over(row, size.queries), size.heads);
  const Index shared_head = over(head, size.group);
  const Index batch = over(over(row, size.queries), size.heads);
  const int lane = threadIdx.x % 32;
  const Index first_feature = blockIdx.y * 32 * Held + lane;
  wait_for_earlier_kernels();
  if (batch >= size.batches) return;
  const auto window = KeyWindow<Problem>::of(p, batch);
  const KeyRange seen = window.seen_by(query);
  const T share = T(0.5) / T(size.keys);
  T peak = minus_infinity();
  T total = seen.is_empty() ? 1 : 0;
  T sums[Held] = {};
  for (Index first = seen.first / 32 * 32; first < seen.end && !seen.is_empty(); first += 32) {
    T score = minus_infinity();
    if (const Index key = first + lane; key < window.length) {
      T dot = 0;
      for (Index feature = 0; feature < size.key_features; feature += Width) {
        const auto q = load<Width>(Problem::q(p).at(batch, query, head, 0) + feature);
        const auto k = load<Width>(Problem::k(p).at(batch, key, shared_head, 0) + feature);
#pragma unroll
        for (int i = 0; i < Width; ++i) dot += q[i] * Problem::query_scale(p) * k[i];
      }
      score = score_of_one<Problem>(p, dot, batch, head, query, key);
      if (!seen.holds(key)) score = hidden<Problem::adds_window>(score, minus_infinity());
    }
    T new_peak = op::maximum(peak, score);
    for (int distance = 16; distance > 0; distance /= 2)
      new_peak = op::maximum(new_peak, __shfl_xor_sync(~0u, new_peak, distance));
    const T weight = op::exp(score - shift_for(new_peak)) * share;
    const T decay = op::exp(peak - shift_for(new_peak));
    peak = new_peak;
    total *= decay;
#pragma unroll
    for (int i = 0; i < Held; ++i) sums[i] *= guarded<Problem>(decay);
    for (int other = 0; other < least(Index(32), window.length - first); ++other) {
      const T its_weight = __shfl_sync(~0u, weight, other);
      const auto* values = Problem::v(p).at(batch, first + other, shared_head, 0) + first_feature;
      total += its_weight;
#pragma unroll
      for (int i = 0; i < Held; ++i) {
        if (first_feature + 32 * i < size.value_features)
          sums[i] += guarded<Problem>(its_weight) * unpack(values[32 * i]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Held; ++i) {
    write_results<Problem>(p, (batch * size.queries + query) * size.heads + head,
                           first_feature + 32 * i, size.value_features,
                           Lanes<T, 1>{{sums[i] / divisor_for<Problem>(total)}});
  }
}

}  // namespace tenon

// The softmax of the tiled attention kernels. mma.sync and wgmma lay sums out alike: of every 8
// columns a thread holds two, in each of two rows that are 8 apart.
#pragma once

#include "attention.cuh"

namespace tenon {

constexpr float log2_e = 1.442695041f;

/// A quad is the four lanes that share their rows. Volta's layout is the usual one with bits 0 and
/// 2 of the lane swapped.
constexpr bool is_volta_layout = __CUDA_ARCH__ < 750;
constexpr int to_quad_neighbour = is_volta_layout ? 4 : 1;

TENON_INLINE uint32 fragment_lane(uint32 lane) {
  return is_volta_layout ? (lane & 26) | (lane >> 2 & 1) | (lane & 1) << 2 : lane % 32;
}
TENON_INLINE int quad_lane() { return fragment_lane(threadIdx.x) % 4; }
/// The first of the thread's two rows, among its warp's 16.
TENON_INLINE int fragment_row() { return fragment_lane(threadIdx.x) / 4; }

template <class Combine>
TENON_INLINE float across_quad(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(~0u, value, to_quad_neighbour));
  return combine(value, __shfl_xor_sync(~0u, value, 2));
}

/// Word i of the quad's lane j becomes word j of lane i.
TENON_INLINE void transpose_in_quad(Lanes<uint32, 4>& words) {
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const int bit = 1 + step / 2, first = bit == 1 ? 2 * step : step - 2;
    const bool is_high = quad_lane() & bit;
    uint32 &low = words[first], &high = words[first + bit];
    const uint32 got = __shfl_xor_sync(~0u, is_high ? low : high, bit == 1 ? to_quad_neighbour : 2);
    low = is_high ? got : low;
    high = is_high ? high : got;
  }
}

/// The elements in a word, times a query scale. That of float16 is always 1.
template <class T>
TENON_INLINE uint32 scaled_word(uint32 word, float scale) {
  if constexpr (same<T, bfloat16>)
    return pack_pair<T>(unpack(T{uint16(word)}) * scale, unpack(T{uint16(word >> 16)}) * scale);
  else
    return same<T, float> ? __float_as_uint(__uint_as_float(word) * scale) : word;
}

/// The rows of a tile of scores. Where they go through `group` heads, the heads change first.
struct QueryRows {
  Index batch, first_head, group, queries;

  TENON_INLINE bool has(Index row) const { return row < queries * group; }
  TENON_INLINE Index head(Index row) const { return first_head + within(row, group); }
  /// A row past the end repeats the last query.
  TENON_INLINE Index query(Index row) const { return least(over(row, group), queries - 1); }
};

/// Divides four sums of a row by the total of its weights, and sends them through the epilogue.
template <class Problem>
struct RowWriter {
  Index row;
  float scale;
  bool exists, sees_nothing;

  template <class Params>
  TENON_INLINE RowWriter(const Params& p, const QueryRows& rows, const KeyWindow<Problem>& window,
                         Index number, float total)
      : row((rows.batch * rows.queries + rows.query(number)) * Problem::size(p).heads +
            rows.head(number)),
        scale(__frcp_rn(divisor_for<Problem>(total))),
        exists(rows.has(number)),
        sees_nothing((Problem::has_lengths || Problem::ahead >= 0 || Problem::behind >= 0) &&
                     window.seen_by(rows.query(number)).is_empty()) {}

  template <class Params>
  TENON_INLINE void write(const Params& p, Index feature, const Lanes<float, 4>& sums) const {
    if (!exists) return;
    write_results<Problem>(
        p, row, feature, Problem::size(p).value_features,
        each<float, 4>([&](int i) { return sees_nothing ? 0 : sums[i] * scale; }));
  }
};

/// Weights of up to 64 are far from the end of float16's range.
constexpr int usual_slack = 6;

/// One thread's part, for `row` and `row + 8`, of a pass over the keys in tiles.
///
/// A row's peak is raised only when a weight would pass 2 to the power `Slack`. With some slack
/// that is rare, and most tiles need neither shuffles nor a rescaling of the sums.
template <class Problem, int Keys, class Params, int Slack = 0>
struct OnlineSoftmax {
  using Scores = float[Keys / 2];

  const Params& p;
  const QueryRows rows;
  const KeyWindow<Problem> window;
  const Index row;
  float peaks[2] = {minus_infinity(), minus_infinity()};
  float totals[2] = {};
  /// What the last tile asks of the sums before it.
  float decays[2] = {};
  bool must_rescale = Slack == 0;
  MaskSpan spans[2] = {};
  bool reads_mask = Problem::has_mask;

  TENON_INLINE OnlineSoftmax(const Params& p, const QueryRows& rows,
                             const KeyWindow<Problem>& window, Index row)
      : p(p), rows(rows), window(window), row(row) {
    if constexpr (Problem::has_spans) {
#pragma unroll
      for (int half = 0; half < 2; ++half) spans[half] = Problem::span(p, rows.batch, query(half));
      reads_mask = __any_sync(~0u, !spans[0].is_regular() || !spans[1].is_regular());
    }
  }

  TENON_INLINE Index query(int half) const { return rows.query(row + 8 * half); }
  /// Where element `i` of one of the two rows is among the scores or the sums.
  TENON_INLINE static int at(int half, int i) { return i / 2 * 4 + 2 * half + i % 2; }
  /// Its key, counted from the thread's first in the tile.
  TENON_INLINE static int key_of(int i) { return i / 2 * 8 + i % 2; }
  TENON_INLINE static Index own_first(Index first) { return first + quad_lane() * 2; }

  /// A quad asks for the 128-byte lines of its rows.
  TENON_INLINE void prefetch_mask(Index first) const {
    if (!reads_mask || quad_lane() * 32 >= Keys) return;
    const Index key = least(Index(first + quad_lane() * 32), Problem::size(p).keys - 1);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      Problem::prefetch_mask(p, rows.batch, rows.head(row + 8 * half), query(half), key);
  }

  /// A load of each lane's own pair would use half a sector of eight lines. So each takes 8 keys,
  /// and a quad trades them.
  TENON_INLINE void add_mask_vectors(Scores& scores, float scale, Index first) const {
#pragma unroll
    for (int part = 0; part < Keys / 16; ++part) {
      const int half = part % 2, start = part / 2 * 32;
      const auto* const from =
          Problem::mask_row(p, rows.batch, rows.head(row + 8 * half), query(half)) + first +
          quad_lane() * 8 + start;
      Lanes<uint32, 4> pairs = load<4>(reinterpret_cast<const uint32*>(from));
      transpose_in_quad(pairs);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& score = scores[at(half, start / 4 + i)];
        score = score * scale + unpack(typename Problem::Mask{uint16(pairs[i / 2] >> i % 2 * 16)});
      }
    }
  }

  template <bool Whole>
  TENON_INLINE void apply_mask(Scores& scores, float scale, Index first) const {
    if constexpr (Whole && Problem::has_mask_vectors && Keys % 32 == 0)
      return add_mask_vectors(scores, scale, first);
    constexpr int width = Problem::mask_width;
#pragma unroll
    for (int i = 0; i < Keys / 4; i += width) {
      const TileKey exact{first, Keys, key_of(i), quad_lane() * 2};
      const TileKey key =
          Whole ? exact : TileKey{least(exact.number(), Problem::size(p).keys - width)};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto masked = Problem::masked(
            p, each<float, width>([&](int j) { return scores[at(half, i + j)] * scale; }),
            rows.batch, rows.head(row + 8 * half), query(half), key);
#pragma unroll
        for (int j = 0; j < width; ++j) scores[at(half, i + j)] = masked[j];
      }
    }
  }

  TENON_INLINE static bool covers(const KeyRange& range, Index first) {
    return range.first <= first && first + Keys <= range.end;
  }

  /// Scales a row's scores, and hides the keys outside `range`.
  template <bool Adds>
  TENON_INLINE static void hide(Scores& scores, int half, float scale, Index first,
                                const KeyRange& range, float by) {
    const Index low = range.first - own_first(first), high = range.end - own_first(first);
#pragma unroll
    for (int i = 0; i < Keys / 4; ++i) {
      float& score = scores[at(half, i)];
      score *= scale;
      if (key_of(i) < low || key_of(i) >= high) score = hidden<Adds>(score, by);
    }
  }

  /// Turns products into scores but for a positive factor, which it returns. Where there is no mask
  /// to add, that is the scale, which can then share an instruction with the shift.
  TENON_INLINE float score(Scores& scores, Index first) const {
    const Index keys = Problem::size(p).keys;
    float scale = Problem::scale(p);
    if (Problem::has_softcap || !(scale > 0)) {
#pragma unroll
      for (int i = 0; i < Keys / 2; ++i) {
        scores[i] = Problem::has_softcap ? op::tanh(scores[i] * (scale / Problem::softcap(p)))
                                         : scores[i] * scale;
      }
      scale = Problem::has_softcap ? Problem::softcap(p) : 1;
    }
    if (reads_mask) {
      if (keys % Keys == 0 || first + Keys <= keys)
        apply_mask<true>(scores, scale, first);
      else
        apply_mask<false>(scores, scale, first);
      scale = 1;
    } else if (Problem::has_spans && !__all_sync(~0u, covers(spans[0].inside(keys), first) &&
                                                          covers(spans[1].inside(keys), first))) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        hide<!Problem::has_fills>(scores, half, scale, first, spans[half].inside(keys),
                                  spans[half].outside);
      scale = 1;
    }
    if constexpr (Problem::ahead >= 0 || Problem::behind >= 0) {
      const KeyRange seen[2] = {window.seen_by(query(0)), window.seen_by(query(1))};
      if (!__all_sync(~0u, covers(seen[0], first) && covers(seen[1], first))) {
#pragma unroll
        for (int half = 0; half < 2; ++half)
          hide<Problem::adds_window>(scores, half, 1, first, seen[half], minus_infinity());
      }
    }
    if ((Problem::has_lengths || keys % Keys != 0) && first + Keys > window.length) {
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        if (key_of(i) >= window.length - own_first(first))
          scores[at(0, i)] = scores[at(1, i)] = minus_infinity();
      }
    }
    return scale;
  }

  TENON_INLINE void raise_peaks(const Scores& scores, float scale) {
    constexpr float slack = Slack / log2_e;
    float tops[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top[2] = {scores[at(half, 0)], scores[at(half, 1)]};
#pragma unroll
      for (int i = 2; i < Keys / 4; ++i) top[i % 2] = fmaxf(top[i % 2], scores[at(half, i)]);
      tops[half] = __fmul_rn(fmaxf(top[0], top[1]), scale);
    }
    if constexpr (Slack > 0) {
      must_rescale = __any_sync(~0u, tops[0] - peaks[0] > slack || tops[1] - peaks[1] > slack);
      if (!must_rescale) return;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = across_quad(tops[half], [](float a, float b) { return fmaxf(a, b); });
      const float peak = top - peaks[half] > slack ? top : peaks[half];
      const float decay = op::fast::exp2((peaks[half] - shift_for(peak)) * log2_e);
      peaks[half] = peak;
      totals[half] *= decay;
      decays[half] = guarded<Problem>(decay);
    }
  }

  /// Turns the products with the keys from `first` on into weights. Call rescale() before their
  /// values are added to the sums.
  TENON_INLINE void weigh(Scores& scores, Index first) {
    const float scale = score(scores, first);
    raise_peaks(scores, scale);
    float shifts[2] = {shift_for(peaks[0]), shift_for(peaks[1])};
    float factors[2] = {scale * log2_e, scale * log2_e};
    // The rounding of a huge shift, such as a mask's, would overflow the exponential.
    const auto is_huge = [&](int half) { return !(fabsf(shifts[half]) < 512); };
    if (__any_sync(~0u, is_huge(0) || is_huge(1))) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float early = is_huge(half) ? scale : 1, shift = is_huge(half) ? shifts[half] : 0;
#pragma unroll
        for (int i = 0; i < Keys / 4; ++i)
          scores[at(half, i)] = __fmul_rn(scores[at(half, i)], early) - shift;
        if (is_huge(half)) factors[half] = log2_e, shifts[half] = 0;
      }
    }
    // This makes the total less than 1. Sums of float16 cannot overflow, and need no such room.
    const float room =
        same<typename Problem::Element, float16> ? 0 : 65 + Slack - __clzll(Problem::size(p).keys);
    const float addends[2] = {-fmaf(shifts[0], log2_e, room), -fmaf(shifts[1], log2_e, room)};
    float sums[4] = {totals[0], -0.0f, totals[1], -0.0f};
#pragma unroll
    for (int i = 0; i < Keys / 2; ++i) {
      scores[i] = op::fast::exp2(fmaf(scores[i], factors[i / 2 % 2], addends[i / 2 % 2]));
      sums[i % 4] += scores[i];
    }
    totals[0] = sums[0] + sums[1], totals[1] = sums[2] + sums[3];
    if (Problem::zero_empty_rows && __any_sync(~0u, op::is_nan(totals[0] + totals[1]))) {
#pragma unroll
      for (int i = 0; i < Keys / 2; ++i) scores[i] = guarded<Problem>(scores[i]);
    }
  }

  template <int Count>
  TENON_INLINE void rescale(float (&sums)[Count]) const {
    if (Slack > 0 && !must_rescale) return;
#pragma unroll
    for (int i = 0; i < Count; ++i) sums[i] *= decays[i / 2 % 2];
  }

  TENON_INLINE float total(int half) const {
    return across_quad(totals[half], [](float a, float b) { return a + b; });
  }

  /// Neighbouring lanes trade pairs, so that each store fills whole sectors of memory.
  template <int Count>
  TENON_INLINE void write(const float (&sums)[Count], Index first_feature = 0) const {
    const bool odd = quad_lane() % 2 != 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowWriter<Problem> writer(p, rows, window, row + 8 * half, total(half));
#pragma unroll
      for (int first = 0; first < 2 * Count; first += 16) {
        Lanes<float, 4> run;
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const float low = sums[first / 2 + 2 * half + i],
                      high = sums[first / 2 + 4 + 2 * half + i];
          const float traded = __shfl_xor_sync(~0u, odd ? low : high, to_quad_neighbour);
          run[i] = odd ? traded : low;
          run[2 + i] = odd ? high : traded;
        }
        writer.write(p, first_feature + first + (odd ? 8 : 0) + quad_lane() / 2 * 4, run);
      }
    }
  }
};

}  // namespace tenon

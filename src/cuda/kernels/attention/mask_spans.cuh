// Lets attention skip the keys that a mask hides. A mask only lowers a score, so a key counts for
// nothing only if the scores are small beside the mask, and its value is finite. A pass over the
// operands finds that out.
#pragma once

#include "attention.cuh"

namespace tenon {

template <class T, class Combine>
TENON_INLINE T across_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, distance));
  return value;
}

template <class T>
TENON_INLINE T least_of_warp(T value) {
  return across_lanes(value, [](T a, T b) { return least(a, b); });
}

template <class T>
TENON_INLINE T most_of_warp(T value) {
  return across_lanes(value, [](T a, T b) { return most(a, b); });
}

/// The primitive. A warp takes a row, `Width` keys to a lane at a time.
template <class Problem, int Width, class Params>
TENON_INLINE void mask_spans(const Params& p) {
  const Index row = Index(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  const Index keys = Problem::keys(p);
  wait_for_earlier_kernels();
  if (row >= Problem::rows(p)) return;
  Index first = keys, end = 0, count = 0, nans = 0;
  float low = -minus_infinity(), high = minus_infinity();
#pragma unroll 4
  for (Index key = threadIdx.x % 32 * Width; key < keys; key += 32 * Width) {
    const Lanes<float, Width> outside = Problem::read(p, row, key);
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      const bool is_plain = outside[i] == 0;
      first = least(first, is_plain ? key + i : keys);
      end = is_plain ? key + i + 1 : end;
      count += is_plain;
      low = is_plain ? low : fminf(low, outside[i]);
      high = is_plain ? high : fmaxf(high, outside[i]);
      nans += op::is_nan(outside[i]);
    }
  }
  first = least_of_warp(first), end = most_of_warp(end);
  low = least_of_warp(low), high = most_of_warp(high);
  count = across_lanes(count, [](Index a, Index b) { return a + b; });
  const bool is_odd =
      __any_sync(~0u, nans > 0) || low < high || (count > 0 && count != end - first);
  if (threadIdx.x % 32 != 0) return;
  *reinterpret_cast<MaskSpan*>(Problem::spans(p) + 4 * row) = {
      int32(count > 0 ? first : 0x7FFFFFFF), int32(count > 0 ? keys - end : 0),
      is_odd ? __uint_as_float(0x7FC00000) : high, 0};
}

/// The largest magnitudes in q, k and v that one block has found, as the bits of floats. As
/// integers these are in order, with NaN last.
using Magnitudes = Packed<uint32, 4>;

template <class Problem, class Params, class T>
TENON_INLINE uint32 largest_magnitude(const Params& p, const Strided4<T>& x, Index positions,
                                      Index heads, Index features, bool has_length) {
  const Index across = features / per_vector<T>;
  const Index count = Problem::size(p).batches * positions * heads * across;
  uint32 top = 0;
#pragma unroll 4
  for (Index i = thread_number(); i < count; i += Index(gridDim.x) * blockDim.x) {
    const Index row = over(i, across), place = over(row, heads);
    const Index batch = over(place, positions), position = within(place, positions);
    if (has_length && position >= KeyWindow<Problem>::of(p, batch).length) continue;
    const auto words = *reinterpret_cast<const Packed<uint32, 4>*>(
        x.at(batch, position, within(row, heads), 0) + within(i, across) * per_vector<T>);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const uint32 word = words.element[j];
      top = most(most(top, word & 0x7FFFFFFF), is_half<T> ? word << 16 & 0x7FFFFFFF : 0);
    }
  }
  if constexpr (is_half<T>) top = __float_as_uint(unpack(T{uint16(top >> 16)})) & 0x7FFFFFFF;
  return most_of_warp(top);
}

template <class Problem, class Params>
TENON_INLINE void measure_operands(const Params& p) {
  __shared__ uint32 tops[3][32];
  const AttentionSize size = Problem::size(p);
  const Index shared_heads = over(size.heads, size.group);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  wait_for_earlier_kernels();
  if (Problem::measures(p) == 0) return;
  const uint32 found[3] = {largest_magnitude<Problem>(p, Problem::v(p), size.keys, shared_heads,
                                                      size.value_features, Problem::has_lengths),
                           largest_magnitude<Problem>(p, Problem::k(p), size.keys, shared_heads,
                                                      size.key_features, Problem::has_lengths),
                           largest_magnitude<Problem>(p, Problem::q(p), size.queries, size.heads,
                                                      size.key_features, false)};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (lane == 0) tops[i][warp] = found[i];
  }
  __syncthreads();
  if (warp >= 3) return;
  const uint32 top = most_of_warp(lane < blockDim.x / 32 ? tops[warp][lane] : 0);
  if (lane == 0) Problem::scratch(p)[4 * blockIdx.x + warp] = __uint_as_float(top);
}

/// A mask below this leaves a key no weight beside one that is not masked. It is NaN if no mask
/// does. A whole warp must ask.
template <class Problem, class Params>
TENON_INLINE float hiding_level(const Params& p) {
  const float never = __uint_as_float(0x7FC00000);
  if (!Problem::has_spans || Problem::measures(p) == 0) return never;
  uint32 tops[3] = {};
#pragma unroll 4
  for (int block = threadIdx.x % 32; block < Problem::measures(p); block += 32) {
    const Magnitudes found = reinterpret_cast<const Magnitudes*>(Problem::scratch(p))[block];
#pragma unroll
    for (int i = 0; i < 3; ++i) tops[i] = most(tops[i], found.element[i]);
  }
  const auto top = [&](int i) { return __uint_as_float(most_of_warp(tops[i])); };
  const float values = top(0);
  const float sums = top(1) * top(2) * Problem::size(p).key_features * Problem::query_scale(p);
  // The exponential of -104 is 0 in float32. The third `sums` leaves room for rounding.
  const float level = -104 - 3 * sums * fabsf(Problem::scale(p));
  return values < -minus_infinity() ? level : never;
}

/// The keys that the queries from `query` to `last_query` need. A whole warp must ask.
template <class Problem, class Params>
TENON_INLINE KeyRange keys_needed(const Params& p, const KeyWindow<Problem>& window, float level,
                                  Index batch, Index query, Index last_query) {
  // Numbers, not a KeyRange: NVRTC 13.0 can loop forever on a struct that branches assign.
  Index first = window.seen_by(query).first, end = window.seen_by(last_query).end;
  if (Problem::has_spans && level == level) {
    first = window.length, end = 0;
#pragma unroll 1
    for (Index row = query + threadIdx.x % 32; row <= last_query; row += 32) {
      const MaskSpan span = Problem::span(p, batch, row);
      const KeyRange seen = window.seen_by(row), inside = span.inside(Problem::size(p).keys);
      const Index low = most(seen.first, inside.first), high = least(seen.end, inside.end);
      // A row that is wholly masked shares its weights among all keys.
      const bool skips = span.outside < level && low < high;
      first = least(first, skips ? low : seen.first), end = most(end, skips ? high : seen.end);
    }
    first = least_of_warp(first), end = most_of_warp(end);
  }
  return {first, end};
}

}  // namespace tenon

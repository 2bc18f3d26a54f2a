#include "cpu/simd/channels.h"

#include <limits>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/channels.cpp"
#include <hwy/foreach_target.h>
// This must come after it.
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

/// `vectors` vectors of channels of `pixels` pixels. The last vector may have only `count` lanes.
template <Combination combination, int pixels, int vectors, class T>
HWY_INLINE void combine_tile(const RowsOf<T>& windows, std::int64_t taps, const float* weights,
                             std::int64_t channel, std::int64_t count, float* out) {
  constexpr float identity =
      combination == Combination::maximum ? -std::numeric_limits<float>::infinity() : 0;
  Vector totals[pixels * vectors];
  TENON_UNROLL
  for (Vector& total : totals) total = all(identity);
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    TENON_UNROLL
    for (int i = 0; i < pixels * vectors; ++i) {
      const std::int64_t at = channel + i % vectors * lanes;
      const Vector x = load(windows.table[tap * windows.count + i / vectors] + at, count);
      if constexpr (combination == Combination::maximum) totals[i] = larger(totals[i], x);
      if constexpr (combination == Combination::sum) totals[i] = hn::Add(totals[i], x);
      if constexpr (combination == Combination::weighted_sum)
        totals[i] = hn::MulAdd(x, load(weights + tap * windows.length + at, count), totals[i]);
    }
  }
  TENON_UNROLL
  for (int i = 0; i < pixels * vectors; ++i)
    store(totals[i], out + i / vectors * windows.length + channel + i % vectors * lanes, count);
}

/// A few channels of all the pixels, so that what their windows share is in the nearest cache.
template <Combination combination, int vectors, class T>
HWY_INLINE void combine_channels(RowsOf<T> windows, std::int64_t taps, const float* weights,
                                 std::int64_t channel, std::int64_t count, float* out) {
  constexpr int pixels = 4;
  std::int64_t left = windows.count;
  for (; left >= pixels; left -= pixels, windows.table += pixels, out += pixels * windows.length)
    combine_tile<combination, pixels, vectors>(windows, taps, weights, channel, count, out);
  for (; left > 0; --left, ++windows.table, out += windows.length)
    combine_tile<combination, 1, vectors>(windows, taps, weights, channel, count, out);
}

template <Combination combination, class T>
void combine_with(const RowsOf<T>& windows, std::int64_t taps, const float* weights, float* out) {
  const std::int64_t channels = windows.length;
  std::int64_t i = 0;
  for (; i + 2 * lanes <= channels; i += 2 * lanes)
    combine_channels<combination, 2>(windows, taps, weights, i, lanes, out);
  for (; i < channels; i += lanes)
    combine_channels<combination, 1>(windows, taps, weights, i, channels - i, out);
}

template <int taps, int stride, class T>
HWY_INLINE void slide_tile(const Slide<T>& slide, std::int64_t tile, std::int64_t channel,
                           float* out) {
  const std::int64_t channels = slide.windows.length;
  const T* const* segment = slide.windows.table + tile;
  const float* weights = slide.weights + channel;
  Vector sums[slide_pixels];
  TENON_UNROLL
  for (Vector& sum : sums) sum = all(0);
  for (std::int64_t line = 0; line < slide.lines; ++line) {
    Vector factors[taps];
    TENON_UNROLL
    for (int tap = 0; tap < taps; ++tap, weights += channels) factors[tap] = load(weights);
    TENON_UNROLL
    for (int at = 0; at < (slide_pixels - 1) * stride + taps;
         ++at, segment += slide.windows.count) {
      const Vector x = load(*segment + channel);
      TENON_UNROLL
      for (int tap = at % stride; tap < taps; tap += stride) {
        const int pixel = (at - tap) / stride;
        if (pixel >= 0 && pixel < slide_pixels)
          sums[pixel] = hn::MulAdd(x, factors[tap], sums[pixel]);
      }
    }
  }
  const std::int64_t first = tile * slide_pixels;
  out += first * channels + channel;
  TENON_UNROLL
  for (int pixel = 0; pixel < slide_pixels; ++pixel) {
    if (first + pixel < slide.pixels) store(sums[pixel], out + pixel * channels);
  }
}

template <int taps, int stride, class T>
void slide_with(Slide<T> slide, float* out) {
  for (std::int64_t tile = 0; tile < slide.windows.count; ++tile) {
    // The last vector may overlap the one before.
    for (std::int64_t i = 0; i < slide.windows.length; i += lanes)
      slide_tile<taps, stride>(slide, tile, std::min(i, slide.windows.length - lanes), out);
  }
}

template <class T>
void slide_any(const Slide<T>& slide, float* out) {
  static constexpr std::array loops{slide_with<3, 1, T>, slide_with<3, 2, T>, slide_with<5, 1, T>,
                                    slide_with<5, 2, T>, slide_with<7, 1, T>, slide_with<7, 2, T>};
  loops[slide.taps - 3 + slide.stride - 1](slide, out);
}

}  // namespace

void slide_floats(const Slide<float>& slide, float* out) { slide_any(slide, out); }
void slide_bytes(const Slide<std::int8_t>& slide, float* out) { slide_any(slide, out); }

void weigh_taps(const RowsOf<std::int8_t>& windows, std::int64_t taps, const float* weights,
                float* out) {
  combine_with<Combination::weighted_sum>(windows, taps, weights, out);
}

void largest_of_taps(const RowsOf<std::int8_t>& windows, std::int64_t taps, std::int8_t flipped,
                     std::int8_t* out) {
  constexpr hn::ScalableTag<std::int8_t> bytes;
  constexpr std::int64_t width = hn::MaxLanes(bytes);
  const auto flip = hn::Set(bytes, flipped);
  const auto [table, count, channels, offset] = windows;
  for (std::int64_t pixel = 0; pixel < count; ++pixel, out += channels) {
    for (std::int64_t i = 0; i < channels; i += width) {
      auto largest = hn::Set(bytes, std::numeric_limits<std::int8_t>::min());
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const auto x = load_part(bytes, table[tap * count + pixel] + offset + i, channels - i);
        largest = hn::Max(largest, hn::Xor(x, flip));
      }
      store_part(hn::Xor(largest, flip), bytes, out + i, channels - i);
    }
  }
}

void combine_taps(Combination combination, const Rows& windows, std::int64_t taps,
                  const float* weights, float* out) {
  using enum Combination;
  switch (combination) {
    case weighted_sum: return combine_with<weighted_sum>(windows, taps, weights, out);
    case sum: return combine_with<sum>(windows, taps, weights, out);
    case maximum: return combine_with<maximum>(windows, taps, weights, out);
  }
}

void blend_runs(const Blend& blend, const float* from, float* out) {
  auto [offsets, weights, count, width, length] = blend;
  if (length == 1 && width == 1) {
    for (std::int64_t i = 0; i < count; ++i)
      out[i] = weights[i] != 0 ? weights[i] * from[offsets[i]] : 0;
    return;
  }
  for (; count > 0; --count, offsets += width, weights += width, out += length) {
    if (length == 1) {
      float sum = 0;
      for (std::int64_t tap = 0; tap < width; ++tap)
        sum += weights[tap] != 0 ? weights[tap] * from[offsets[tap]] : 0;
      *out = sum;
      continue;
    }
    for (std::int64_t i = 0; i < length; i += lanes) {
      Vector sum = all(0);
      for (std::int64_t tap = 0; tap < width; ++tap) {
        if (weights[tap] != 0)
          sum = hn::MulAdd(all(weights[tap]), load(from + offsets[tap] + i, length - i), sum);
      }
      store(sum, out + i, length - i);
    }
  }
}

void weigh_runs(const Blend& blend, bool maximum, float initial, const float* from, float* out) {
  for (std::int64_t i = 0; i < blend.length; i += lanes) {
    Vector total = all(initial);
    for (std::int64_t tap = 0; tap < blend.width; ++tap) {
      const Vector weight = all(blend.weights[tap]);
      const Vector x = load(from + blend.offsets[tap] + i, blend.length - i);
      total = maximum ? larger(total, hn::Mul(weight, x)) : hn::MulAdd(weight, x, total);
    }
    store(total, out + i, blend.length - i);
  }
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(combine_taps);
HWY_EXPORT(weigh_taps);
HWY_EXPORT(largest_of_taps);
HWY_EXPORT(slide_floats);
HWY_EXPORT(slide_bytes);
HWY_EXPORT(blend_runs);
HWY_EXPORT(weigh_runs);

void weigh_runs(const Blend& blend, bool maximum, float initial, const float* from, float* out) {
  HWY_DYNAMIC_DISPATCH(weigh_runs)(blend, maximum, initial, from, out);
}

void slide_taps(const Slide<float>& slide, float* out) {
  HWY_DYNAMIC_DISPATCH(slide_floats)(slide, out);
}

void slide_taps(const Slide<std::int8_t>& slide, float* out) {
  HWY_DYNAMIC_DISPATCH(slide_bytes)(slide, out);
}

void weigh_taps(const RowsOf<std::int8_t>& windows, std::int64_t taps, const float* weights,
                float* out) {
  HWY_DYNAMIC_DISPATCH(weigh_taps)(windows, taps, weights, out);
}

void largest_of_taps(const RowsOf<std::int8_t>& windows, std::int64_t taps, std::int8_t flipped,
                     std::int8_t* out) {
  HWY_DYNAMIC_DISPATCH(largest_of_taps)(windows, taps, flipped, out);
}

void combine_taps(Combination combination, const Rows& windows, std::int64_t taps,
                  const float* weights, float* out) {
  HWY_DYNAMIC_DISPATCH(combine_taps)(combination, windows, taps, weights, out);
}

void blend_runs(const Blend& blend, const float* from, float* out) {
  HWY_DYNAMIC_DISPATCH(blend_runs)(blend, from, out);
}

}  // namespace tenon::cpu
#endif

// Loops that combine pixels, and treat each channel by itself.
#pragma once

#include <cstdint>

#include "cpu/simd/multiply.h"

namespace tenon::cpu {

enum class Combination { weighted_sum, sum, maximum };

/// Combines the `taps` segments of each row into one pixel of `out`, which is dense. A weighted sum
/// has a pixel of weights for each tap.
void combine_taps(Combination combination, const Rows& windows, std::int64_t taps,
                  const float* weights, float* out);

/// The weighted sum for int8.
void weigh_taps(const RowsOf<std::int8_t>& windows, std::int64_t taps, const float* weights,
                float* out);

/// The maximum for 8-bit integers. Flipping the bits in `flipped` must make them order as int8.
void largest_of_taps(const RowsOf<std::int8_t>& windows, std::int64_t taps, std::int8_t flipped,
                     std::int8_t* out);

/// The neighbouring results that slide_taps() makes from one wide window.
inline constexpr std::int64_t slide_pixels = 8;

/// A depthwise convolution for a run of pixels on one line, which reads each input once for all the
/// taps along that line.
template <class T>
struct Slide {
  /// A row for each `slide_pixels` results, with a segment for each pixel under any of their
  /// windows. There must be a whole vector of channels.
  RowsOf<T> windows;
  std::int64_t pixels, lines;
  /// Along a line: 3, 5 or 7, and 1 or 2.
  std::int64_t taps, stride;
  const float* weights;
};

void slide_taps(const Slide<float>& slide, float* out);
void slide_taps(const Slide<std::int8_t>& slide, float* out);

/// Each of `count` results is the weighted sum of `width` runs of `length` floats, which start at
/// `from` + offset. A run whose weight is 0 is not read.
struct Blend {
  const std::int64_t* offsets;
  const float* weights;
  std::int64_t count, width, length;
};

void blend_runs(const Blend& blend, const float* from, float* out);

/// One result, which is the sum or the maximum of `initial` and of all the weighted runs.
void weigh_runs(const Blend& blend, bool maximum, float initial, const float* from, float* out);

}  // namespace tenon::cpu

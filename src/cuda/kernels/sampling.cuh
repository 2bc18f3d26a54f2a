// Where grid_sample and roi_align read along one axis. ir/primitives/signal/sampling.cpp does the
// same.
#pragma once

#include "scalar.cuh"

namespace tenon {

/// Its source is always in the image, so that the loads of all taps can go out together.
template <class T>
struct Tap {
  Index source;
  T weight;
  /// False over zeros. A weight of 0 would let a NaN through.
  bool counts;
};

/// The settings are the numbers of ir::ResizeMode, ir::SamplePadding and ir::GridCoordinates.
template <class T, int Mode, int Padding, int Coordinates>
struct GridAxis {
  static constexpr bool is_nearest = Mode == 0, is_linear = Mode == 1;
  static constexpr bool pads_with_zeros = Padding == 0, reflects = Padding == 2;
  static constexpr bool spans_centers = Coordinates == 1, spans_edges = Coordinates == 2;

  Index size;
  T fraction;
  int64 low;

  TENON_INLINE GridAxis(T position, Index pixels) : size(pixels) {
    if (spans_centers) position = (position + 1) / 2 * T(size - 1);
    if (spans_edges) position = ((position + 1) * T(size) - 1) / 2;
    // An infinity has no fraction to make weights from.
    const T lowest = reflects ? T(-0x1p60) : T(-3), highest = reflects ? T(0x1p60) : T(size + 2);
    const T near = op::minimum(op::maximum(position, lowest), highest);
    const T whole = is_nearest ? op::round(near) : op::floor(near);
    fraction = reflects ? position - op::floor(position) : near - whole;
    low = whole != whole ? 0 : reflects ? int64(whole) : int64(Index(whole));
  }

  TENON_INLINE Tap<T> tap(int number) const {
    const int step = is_nearest || is_linear ? number : number - 1;
    Index source = Index(low) + step;
    if (reflects) {
      const int repeats_edge = spans_centers ? 0 : 1;
      const int64 period = size == 1 ? 1 : 2 * int64(size - 1 + repeats_edge);
      const int64 phase = ((low + step) % period + period) % period;
      source = Index(phase < size ? phase : period - repeats_edge - phase);
    }
    return {edge_source(source, size), weight(step), !pads_with_zeros || inside(source, size)};
  }

  TENON_INLINE T weight(int step) const {
    if (is_nearest) return 1;
    if (is_linear) return step == 0 ? 1 - fraction : fraction;
    constexpr T a = -0.75;
    const T d = op::absolute(fraction - step);
    return step == 0 || step == 1 ? (d * (a + 2) - (a + 3)) * d * d + 1
                                  : ((d * a - 5 * a) * d + 8 * a) * d - 4 * a;
  }
};

/// One bin of a region. `Mode` is the number of an ir::RegionMode.
template <class T, int Mode, int Ratio, bool Centered>
struct BinAxis {
  static constexpr bool averages = Mode == 0, takes_pixels = Mode == 2;

  Index size;
  T origin = 0, width = 0, first = 0;
  /// The samples, and how many of them have to be visited.
  T count = 0;
  Index steps = 0;

  TENON_INLINE BinAxis(T from, T to, Index bin, Index bins, Index pixels) : size(pixels) {
    if (takes_pixels) {
      from = ::round(from);
      width = fmax(::round(to) - from + 1, T(1)) / T(bins);
      first = fmax(from + op::floor(T(bin) * width), T(0));
      steps = Index(fmax(fmin(from + op::ceil(T(bin + 1) * width), T(size)) - first, T(0)));
      return;
    }
    width = (Centered ? to - from : fmax(to - from, T(1))) / T(bins);
    origin = from - T(Centered ? 0.5 : 0) + T(bin) * width;
    count = Ratio > 0 ? T(Ratio) : fmax(op::ceil(width), T(1));
    steps = Ratio > 0 ? Ratio : !averages || width > 0 ? 1 : 0;
    if (Ratio > 0 || count <= 1) return;
    // Such samples are over half a pixel apart, so few of a huge bin's can be in the image.
    first = fmax(op::floor((-1 - origin) * count / width) - 1, T(0));
    steps = Index(fmin(fmax(count - first, T(0)), 2 * T(size) + 8));
  }

  /// Whether the bin holds a zero that tap() does not show.
  TENON_INLINE bool skips() const { return steps == 0 || T(steps) < count; }

  TENON_INLINE Tap<T> tap(Index step, int number) const {
    if (takes_pixels) return {least(Index(first) + step, size - 1), 1, true};
    const T position = origin + (first + T(step) + T(0.5)) * width / count;
    const T near = fmin(fmax(position, T(0)), T(size - 1));
    const T fraction = near - op::floor(near);
    return {least(Index(near) + number, size - 1), number == 0 ? 1 - fraction : fraction,
            position >= -1 && position <= T(size)};
  }
};

/// The taps of a bin's two samples. Unless the bin is wide they share pixels, which then need to be
/// read only once.
template <class T>
struct MergedTaps {
  Tap<T> taps[4];

  template <class Axis>
  TENON_INLINE explicit MergedTaps(const Axis& axis)
      : taps{axis.tap(0, 0), axis.tap(0, 1), axis.tap(1, 0), axis.tap(1, 1)} {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Tap<T>&first = taps[i % 2], &second = taps[2 + i / 2];
      // A weight of 0 stays apart, since it makes a NaN of an infinity.
      const bool merges = first.source == second.source && first.counts && second.counts &&
                          (first.weight > 0) == (second.weight > 0);
      first.weight += merges ? second.weight : 0;
      second.counts = second.counts && !merges;
    }
  }

  TENON_INLINE bool is_spared(int number) const { return number >= 2 && !taps[number].counts; }
};

}  // namespace tenon

// A depthwise convolution whose inputs are staged in shared memory.
#pragma once

#include "mma.cuh"
#include "operands.cuh"

namespace tenon {

/// A block's tile has `Height` x `Width` results of `Channels`. A thread filters `Lines` x `Pixels`
/// of them at a time, for two channels.
template <class Problem, class Params, int Threads, int Height, int Width, int Channels, int Lines,
          int Pixels>
struct DepthwiseTile {
  using T = typename Problem::Element;
  using Filter = typename Problem::Filter;
  static constexpr int threads = Threads, slice = Channels;
  static constexpr int patch_height = (Height - 1) * Filter::stride_y + Filter::taps_y;
  static constexpr int patch_width = (Width - 1) * Filter::stride_x + Filter::taps_x;
  static constexpr int pairs = Channels / 2, workers = Threads / pairs;
  /// The inputs under the tile, with their padding.
  using Patch = T[patch_height * patch_width][Channels];

  const Params& p;
  Patch& patch;
  const Windows<T> image = Problem::windows(p, 0);
  const Index channels = Problem::columns(p), slices = (channels + Channels - 1) / Channels;
  const Index across = (image.x.output + Width - 1) / Width;
  const Index down = (image.y.output + Height - 1) / Height;
  const Index tile = over(block_number(p), slices), batch = over(tile, across*down);
  const Index first_channel = within(block_number(p), slices) * Channels;
  const Index top = within(over(tile, across), down) * Height, left = within(tile, across) * Width;
  /// The patch's corner in the image.
  const Index patch_y = top * Filter::stride_y - image.y.before;
  const Index patch_x = left * Filter::stride_x - image.x.before;
  const Index channel = first_channel + threadIdx.x % pairs * 2;

  using Taps = Lanes<float, 2>[Filter::taps_y][Filter::taps_x];
  using Sums = Lanes<float, 2>[Lines * Pixels];

  /// Loads each input under the results once.
  TENON_INLINE void filter(const Taps& taps, const T* corner, Sums& sums) const {
#pragma unroll
    for (int y = 0; y < (Lines - 1) * Filter::stride_y + Filter::taps_y; ++y) {
#pragma unroll
      for (int x = 0; x < (Pixels - 1) * Filter::stride_x + Filter::taps_x; ++x) {
        const auto input = load<2>(corner + (y * patch_width + x) * Channels);
#pragma unroll
        for (int i = 0; i < Lines * Pixels; ++i) {
          const int tap_y = y - i / Pixels * Filter::stride_y;
          const int tap_x = x - i % Pixels * Filter::stride_x;
          if (!inside(tap_y, Filter::taps_y) || !inside(tap_x, Filter::taps_x)) continue;
          sums[i] =
              each<float, 2>([&](int j) { return sums[i][j] + input[j] * taps[tap_y][tap_x][j]; });
        }
      }
    }
  }

  TENON_INLINE void write(const Sums& sums, Index y, Index x) const {
    const auto row = [&](int i) {
      return (batch * image.y.output + y + i / Pixels) * image.x.output + x + i % Pixels;
    };
    const auto exists = [&](int i) {
      return (i / Pixels == 0 || image.y.output % Lines == 0 || y + i / Pixels < image.y.output) &&
             (i % Pixels == 0 || image.x.output % Pixels == 0 || x + i % Pixels < image.x.output);
    };
    decltype(Problem::finish(p, 0, 0, sums[0])) results[Lines * Pixels];
#pragma unroll
    for (int i = 0; i < Lines * Pixels; ++i)
      results[i] = Problem::finish(p, exists(i) ? row(i) : row(0), channel, sums[i]);
#pragma unroll
    for (int i = 0; i < Lines * Pixels; ++i) {
      if (exists(i)) store(Problem::output(p, row(i), channel), results[i]);
    }
  }

  TENON_INLINE void read_taps(Taps& taps) const {
#pragma unroll
    for (int i = 0; i < Filter::taps_y * Filter::taps_x; ++i)
      taps[i / Filter::taps_x][i % Filter::taps_x] =
          load<2>(Problem::filter(p) + i * channels + least(channel, channels - 2));
  }

  TENON_INLINE void convolve(const Taps& taps) const {
    if (channel >= channels || threadIdx.x >= workers * pairs) return;
#pragma unroll 1
    for (int i = threadIdx.x / pairs; i < Height / Lines * (Width / Pixels); i += workers) {
      const int y = i / (Width / Pixels) * Lines, x = i % (Width / Pixels) * Pixels;
      if (top + y >= image.y.output || left + x >= image.x.output) continue;
      Sums sums = {};
      filter(taps,
             patch[y * Filter::stride_y * patch_width + x * Filter::stride_x] +
                 (channel - first_channel),
             sums);
      write(sums, top + y, left + x);
    }
  }

  TENON_INLINE void start_patch() const {
    constexpr int length = 16 / sizeof(T), across_pixel = Channels / length;
#pragma unroll 4
    for (int i = threadIdx.x; i < patch_height * patch_width * across_pixel; i += Threads) {
      const int pixel = i / across_pixel, own = i % across_pixel * length;
      const Index y = patch_y + pixel / patch_width, x = patch_x + pixel % patch_width;
      const bool exists =
          inside(y, image.y.input) && inside(x, image.x.input) && first_channel + own < channels;
      const Index offset = exists ? image.part(batch, 0, y, x).offset + first_channel + own : 0;
      copy_async(patch[pixel] + own, image.data + offset, exists);
    }
    commit_copies();
  }
};

template <class Problem, int... Settings, class Params>
TENON_INLINE void staged_depthwise(const Params& p) {
  using Tile = DepthwiseTile<Problem, Params, Settings...>;
  extern __shared__ __align__(16) unsigned char shared[];
  const Tile tile{p, *reinterpret_cast<typename Tile::Patch*>(shared)};
  if (tile.channel < tile.channels) Problem::prefetch_constants(p, tile.channel);
  wait_for_earlier_kernels(p);
  tile.start_patch();
  typename Tile::Taps taps;
  tile.read_taps(taps);
  wait_for_copies<0>();
  __syncthreads();
  tile.convolve(taps);
}

}  // namespace tenon

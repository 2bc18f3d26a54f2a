// A pointwise convolution and the depthwise one after it, as in a MobileNet's blocks.
//
// A block makes a few channels of the pixels under its tile on tensor cores, keeps them in shared
// memory, and filters them there. So the wide tensor between the two never reaches memory.
#pragma once

#include "mma.cuh"
#include "operands.cuh"

namespace tenon {

/// A tile has `Height` x `Width` results of `Channels`. A thread filters `Lines` x `Pixels` of them
/// at a time, for two channels.
template <class Problem, class Params, int Threads, int Height, int Width, int Channels, int Lines,
          int Pixels>
struct ExpandingBlock {
  using T = typename Problem::Element;
  using Expansion = typename Problem::Expansion;
  using Filter = typename Problem::Filter;
  using Vector = Lanes<uint32, 4>;
  static constexpr int patch_height = (Height - 1) * Filter::stride_y + Filter::taps_y;
  static constexpr int patch_width = (Width - 1) * Filter::stride_x + Filter::taps_x;
  /// A quad loads 32 elements of depth. Both operands leave them in that order, which is not mma's.
  static constexpr int chunks = (Expansion::depth + 31) / 32;
  /// A lane gets this many neighbouring channels of two pixels in every 16.
  static constexpr int run = Channels / 4;
  static constexpr int strips_together = chunks > 4 ? 1 : chunks > 1 ? 2 : 4;
  static constexpr int pairs = Channels / 2, workers = Threads / pairs;

  struct Shared {
    Packed<uint32, 4> weights[chunks][Channels / 8][32];
    T patch[patch_height * patch_width][Channels];
  };

  const Params& p;
  Shared& shared;
  const Windows<T> image = Problem::windows(p, 0);
  const Index channels = Problem::columns(p), slices = (channels + Channels - 1) / Channels;
  const Index across = (image.x.output + Width - 1) / Width;
  const Index down = (image.y.output + Height - 1) / Height;
  const Index tile = over(block_number(p), slices), batch = over(tile, across*down);
  const Index first_channel = within(block_number(p), slices) * Channels;
  const Index top = within(over(tile, across), down) * Height, left = within(tile, across) * Width;
  /// The patch's corner in the image, and the part of the patch that is not padding.
  const Index patch_y = top * Filter::stride_y - image.y.before;
  const Index patch_x = left * Filter::stride_x - image.x.before;
  const int skipped_y = patch_y < 0 ? -patch_y : 0, skipped_x = patch_x < 0 ? -patch_x : 0;
  const int real_height = least(Index(patch_height), image.y.input - patch_y) - skipped_y;
  const int real_width = least(Index(patch_width), image.x.input - patch_x) - skipped_x;
  const int real_pixels = real_height > 0 && real_width > 0 ? real_height* real_width : 0;
  const int lane = threadIdx.x % 32;

  TENON_INLINE void start_weights() const {
    const Matrix<T> weights = Expansion::b(p, 0);
    for (int i = threadIdx.x; i < chunks * Channels * 4; i += Threads) {
      const int column = i / 4 % Channels, depth = i / (4 * Channels) * 32 + i % 4 * 8;
      const Index channel = first_channel + column % 8 / 2 * run + column / 8 * 2 + column % 2;
      const bool exists = channel < channels && depth < Expansion::depth;
      copy_async(&shared.weights[0][0][0] + i,
                 exists ? weights.at(weights.row(channel), {depth}) : weights.data, exists);
    }
    commit_copies();
  }

  TENON_INLINE void clear_padding() const {
    if (real_pixels == patch_height * patch_width) return;
    for (int i = threadIdx.x; i < patch_height * patch_width * (Channels / 8); i += Threads)
      reinterpret_cast<Packed<uint32, 4>*>(shared.patch)[i] = {};
  }

  /// One of the pixels that are not padding. Those past the end repeat the last.
  struct Pixel {
    Index row;
    int place;
  };
  TENON_INLINE Pixel pixel_at(int number, uint32 reciprocal) const {
    number = least(number, real_pixels - 1);
    const int line = number * reciprocal >> 20;
    const int y = skipped_y + line, x = skipped_x + number - line * real_width;
    return {(batch * image.y.input + patch_y + y) * image.x.input + patch_x + x,
            y * patch_width + x};
  }

  TENON_INLINE void read(const Pixel& pixel, Vector (&inputs)[chunks]) const {
    const Matrix<T> a = Expansion::a(p, 0);
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const int depth = 32 * chunk + lane % 4 * 8;
      inputs[chunk] = {};
      if (32 * chunk + 32 <= Expansion::depth || depth < Expansion::depth)
        inputs[chunk] = load<4>(reinterpret_cast<const uint32*>(a.at(a.row(pixel.row), {depth})));
    }
  }

  TENON_INLINE void multiply(const Vector (&inputs)[2][chunks], float (&sums)[2 * run]) const {
#pragma unroll
    for (int i = 0; i < chunks * Channels / 8; ++i) {
      const int chunk = i / (Channels / 8), block = i % (Channels / 8);
      const Packed<uint32, 4> b = shared.weights[chunk][block][lane];
      const Vector &upper = inputs[0][chunk], &lower = inputs[1][chunk];
#pragma unroll
      for (int word = 0; word < 4; word += 2) {
        const uint32 a[4] = {upper[word], lower[word], upper[word + 1], lower[word + 1]};
        multiply_add<T>(sums + 4 * block, a, b.element[word], b.element[word + 1]);
      }
    }
  }

  TENON_INLINE void keep(const Pixel& pixel, bool exists, const float* sums) const {
    constexpr int width = Expansion::width;
#pragma unroll
    for (int first = 0; first < run; first += width) {
      const int own = lane % 4 * run + first;
      const auto results = Expansion::finish(
          p, pixel.row, least(first_channel + own, channels - width),
          each<float, width>([&](int i) { return sums[(first + i) / 2 * 4 + i % 2]; }));
      if (exists) store(shared.patch[pixel.place] + own, results);
    }
  }

  /// A warp takes strips of 16 pixels, and loads several before it multiplies any.
  TENON_INLINE void expand() const {
    constexpr int stride = Threads / 2;
    const uint32 reciprocal = real_pixels > 0 ? (1u << 20) / real_width + 1 : 0;
#pragma unroll 1
    for (int first = threadIdx.x / 32 * 16; first < real_pixels;
         first += strips_together * stride) {
      const auto number = [&](int i) { return first + i / 2 * stride + i % 2 * 8 + lane / 4; };
      Pixel pixels[2 * strips_together];
      Vector inputs[strips_together][2][chunks];
#pragma unroll
      for (int i = 0; i < 2 * strips_together; ++i) {
        pixels[i] = pixel_at(number(i), reciprocal);
        if (first + i / 2 * stride < real_pixels) read(pixels[i], inputs[i / 2][i % 2]);
      }
#pragma unroll
      for (int strip = 0; strip < strips_together; ++strip) {
        if (first + strip * stride >= real_pixels) break;
        float sums[2 * run] = {};
        multiply(inputs[strip], sums);
#pragma unroll
        for (int i = 2 * strip; i < 2 * strip + 2; ++i)
          keep(pixels[i], number(i) < real_pixels, sums + i % 2 * 2);
      }
    }
  }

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

  TENON_INLINE void write(const Sums& sums, Index y, Index x, Index channel) const {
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

  TENON_INLINE void convolve(Index channel) const {
    Taps taps;
#pragma unroll
    for (int i = 0; i < Filter::taps_y * Filter::taps_x; ++i)
      taps[i / Filter::taps_x][i % Filter::taps_x] =
          load<2>(Problem::filter(p) + i * channels + least(channel, channels - 2));
    __syncthreads();
    if (channel >= channels || threadIdx.x >= workers * pairs) return;
#pragma unroll 1
    for (int i = threadIdx.x / pairs; i < Height / Lines * (Width / Pixels); i += workers) {
      const int y = i / (Width / Pixels) * Lines, x = i % (Width / Pixels) * Pixels;
      if (top + y >= image.y.output || left + x >= image.x.output) continue;
      Sums sums = {};
      filter(taps,
             shared.patch[y * Filter::stride_y * patch_width + x * Filter::stride_x] +
                 (channel - first_channel),
             sums);
      write(sums, top + y, left + x, channel);
    }
  }

  TENON_INLINE void run_tile() const {
    const Index channel = first_channel + threadIdx.x % pairs * 2;
    start_weights();
    if (channel < channels) {
      Expansion::prefetch_constants(p, channel);
      Problem::prefetch_constants(p, channel);
      for (int i = threadIdx.x / pairs; i < Filter::taps_y * Filter::taps_x; i += workers)
        prefetch(Problem::filter(p) + i * channels + channel);
    }
    clear_padding();
    wait_for_copies<0>();
    __syncthreads();
    wait_for_earlier_kernels(p);
    expand();
    convolve(channel);
  }
};

template <class Problem, int... Settings, class Params>
TENON_INLINE void expanded_depthwise(const Params& p) {
  using Block = ExpandingBlock<Problem, Params, Settings...>;
  extern __shared__ __align__(16) unsigned char shared[];
  Block{p, *reinterpret_cast<typename Block::Shared*>(shared)}.run_tile();
}

}  // namespace tenon

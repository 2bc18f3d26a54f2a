// A pointwise convolution and the depthwise one after it, as in a MobileNet's blocks.
//
// A block makes a few channels of the pixels under its tile on tensor cores, keeps them in shared
// memory, and filters them there. So the wide tensor between the two never reaches memory.
#pragma once

#include "staged_depthwise.cuh"

namespace tenon {

template <class Problem, class Params, class Tile>
struct ExpandingBlock {
  using T = typename Problem::Element;
  using Expansion = typename Problem::Expansion;
  using Filter = typename Problem::Filter;
  using Vector = Lanes<uint32, 4>;
  static constexpr int threads = Tile::threads, slice = Tile::slice;
  static constexpr int patch_height = Tile::patch_height, patch_width = Tile::patch_width;
  /// A quad loads 32 elements of depth. Both operands leave them in that order, which is not mma's.
  static constexpr int chunks = (Expansion::depth + 31) / 32;
  /// A lane gets this many neighbouring channels of two pixels in every 16.
  static constexpr int run = slice / 4;
  static constexpr int strips_together = chunks > 4 ? 1 : chunks > 1 ? 2 : 4;
  using Weights = Packed<uint32, 4>[chunks][slice / 8][32];

  const Params& p;
  Weights& weights;
  const Tile tile;
  /// The part of the patch that is not padding.
  const int skipped_y = tile.patch_y < 0 ? -tile.patch_y : 0,
            skipped_x = tile.patch_x < 0 ? -tile.patch_x : 0;
  const int real_height = least(Index(patch_height), tile.image.y.input - tile.patch_y) - skipped_y;
  const int real_width = least(Index(patch_width), tile.image.x.input - tile.patch_x) - skipped_x;
  const int real_pixels = real_height > 0 && real_width > 0 ? real_height* real_width : 0;
  const int lane = threadIdx.x % 32;

  TENON_INLINE void start_weights() const {
    const Matrix<T> b = Expansion::b(p, 0);
    for (int i = threadIdx.x; i < chunks * slice * 4; i += threads) {
      const int column = i / 4 % slice, depth = i / (4 * slice) * 32 + i % 4 * 8;
      const Index channel = tile.first_channel + column % 8 / 2 * run + column / 8 * 2 + column % 2;
      const bool exists = channel < tile.channels && depth < Expansion::depth;
      copy_async(&weights[0][0][0] + i, exists ? b.at(b.row(channel), {depth}) : b.data, exists);
    }
    commit_copies();
  }

  TENON_INLINE void clear_padding() const {
    if (real_pixels == patch_height * patch_width) return;
    for (int i = threadIdx.x; i < patch_height * patch_width * (slice / 8); i += threads)
      reinterpret_cast<Packed<uint32, 4>*>(tile.patch)[i] = {};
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
    return {(tile.batch * tile.image.y.input + tile.patch_y + y) * tile.image.x.input +
                tile.patch_x + x,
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
    for (int i = 0; i < chunks * slice / 8; ++i) {
      const int chunk = i / (slice / 8), block = i % (slice / 8);
      const Packed<uint32, 4> b = weights[chunk][block][lane];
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
          p, pixel.row, least(tile.first_channel + own, tile.channels - width),
          each<float, width>([&](int i) { return sums[(first + i) / 2 * 4 + i % 2]; }));
      if (exists) store(tile.patch[pixel.place] + own, results);
    }
  }

  /// A warp takes strips of 16 pixels, and loads several before it multiplies any.
  TENON_INLINE void expand() const {
    constexpr int stride = threads / 2;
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

  TENON_INLINE void run_tile() const {
    start_weights();
    if (tile.channel < tile.channels) {
      Expansion::prefetch_constants(p, tile.channel);
      Problem::prefetch_constants(p, tile.channel);
      for (int i = threadIdx.x / Tile::pairs; i < Filter::taps_y * Filter::taps_x;
           i += Tile::workers)
        prefetch(Problem::filter(p) + i * tile.channels + tile.channel);
    }
    clear_padding();
    wait_for_copies<0>();
    __syncthreads();
    wait_for_earlier_kernels(p);
    expand();
    typename Tile::Taps taps;
    tile.read_taps(taps);
    __syncthreads();
    tile.convolve(taps);
  }
};

template <class Problem, int... Settings, class Params>
TENON_INLINE void expanded_depthwise(const Params& p) {
  using Tile = DepthwiseTile<Problem, Params, Settings...>;
  using Block = ExpandingBlock<Problem, Params, Tile>;
  extern __shared__ __align__(16) unsigned char shared[];
  auto& weights = *reinterpret_cast<typename Block::Weights*>(shared);
  auto& patch = *reinterpret_cast<typename Tile::Patch*>(shared + sizeof weights);
  Block{p, weights, {p, patch}}.run_tile();
}

}  // namespace tenon

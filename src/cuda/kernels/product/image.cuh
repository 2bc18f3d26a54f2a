// A convolution of an image, which has too few channels to be read in vectors.
//
// A block brings the pixels under its tile into shared memory, by whatever code makes them. A line
// of a window is one run of words there, so lanes load the operands of mma.sync word by word. The
// filter stays in registers from tile to tile. If a pool follows, the results wait for it in shared
// memory too.
#pragma once

#include "mma.cuh"
#include "operands.cuh"

namespace tenon {

/// A tile has `Height` x `Width` results of the convolution, in one plane. The warps are `Across`
/// strips of `Columns`, by `Down` shares of the tile. A pixel takes `Pitch` elements in the patch.
template <class Problem, class Params, int Height, int Width, int Columns, int Across, int Down,
          int Pitch>
struct ImageBlock {
  using T = typename Problem::Element;
  using Filter = typename Problem::Filter;
  using Pool = typename Problem::Pool;
  using Staged = typename Problem::Staged;
  static constexpr int threads = 32 * Across * Down, per_word = 4 / sizeof(T);
  static constexpr int patch_width = (Width - 1) * Filter::stride_x + Filter::taps_x;
  static constexpr int patch_height = (Height - 1) * Filter::stride_y + Filter::taps_y;
  static constexpr int patch_pixels = Filter::taps_z * patch_height * patch_width;
  static constexpr int row_words = (patch_width * Pitch + per_word - 1) / per_word;
  static constexpr int patch_bytes = (Filter::taps_z * patch_height * row_words + 7) / 4 * 16;
  /// A quad of lanes loads four words of a line, and two such loads are one step of the depth.
  static constexpr int quads = (Filter::taps_x * Pitch + 4 * per_word - 1) / (4 * per_word);
  static constexpr int loads = Filter::taps_z * Filter::taps_y * quads, steps = (loads + 1) / 2;
  static constexpr int run = Columns < 32 ? 4 : 8;
  static constexpr int staged_pitch = Across * Columns + per_vector<Staged>;
  /// The pool's windows in a tile. Without a pool, each is one result.
  static constexpr int pooled_height = (Height - Pool::taps_y) / Pool::stride_y + 1;
  static constexpr int pooled_width = (Width - Pool::taps_x) / Pool::stride_x + 1;

  struct Tile {
    Index plane;
    /// Its first window, and the first result under that.
    Index pooled_y, pooled_x, y, x;
  };

  const Params& p;
  uint32* const patch;
  Staged* const staged = reinterpret_cast<Staged*>(patch + patch_bytes / 4);
  const Windows<T> image = Problem::windows(p, 0);
  const WindowAxis pool_y = Pool::y(p), pool_x = Pool::x(p);
  const Index across = (pool_x.output + pooled_width - 1) / pooled_width;
  const Index down = (pool_y.output + pooled_height - 1) / pooled_height;
  const Index tiles = over(Problem::rows(p), image.y.output* image.x.output) * down * across;
  const Index first_column = blockIdx.y * Across * Columns;
  const int strip = threadIdx.x / 32 % Across, quad_lane = threadIdx.x % 4;
  Lanes<uint32, 4> weights[steps][Columns / 16];

  TENON_INLINE ImageBlock(const Params& params, void* shared)
      : p(params), patch(static_cast<uint32*>(shared)) {
    const uint32* own = Filter::words(p) + (blockIdx.y * Across + strip) * steps * Columns * 8;
#pragma unroll
    for (int i = 0; i < steps * Columns / 16; ++i)
      weights[i / (Columns / 16)][i % (Columns / 16)] =
          load<4>(own + 4 * (32 * i + threadIdx.x % 32));
  }

  TENON_INLINE Tile tile_at(Index turn) const {
    const Index number = in_order(p, turn, tiles);
    const Index y = within(over(number, across), down) * pooled_height;
    const Index x = within(number, across) * pooled_width;
    return {over(number, across * down), y, x, y * Pool::stride_y - pool_y.before,
            x * Pool::stride_x - pool_x.before};
  }

  /// Padding reads the edge instead of branching, so that the loads of several pixels overlap.
  TENON_INLINE Lanes<float, Pitch> pixel_at(const Tile& tile, int number) const {
    const int line = number / patch_width;
    const Index z =
        within(tile.plane, image.z.output) * image.z.stride - image.z.before + line / patch_height;
    const Index y = tile.y * Filter::stride_y - image.y.before + line % patch_height;
    const Index x = tile.x * Filter::stride_x - image.x.before + number % patch_width;
    const bool exists =
        inside(z, image.z.input) && inside(y, image.y.input) && inside(x, image.x.input);
    const auto values =
        Problem::pixel(p, over(tile.plane, image.z.output), edge_source(z, image.z.input),
                       edge_source(y, image.y.input), edge_source(x, image.x.input));
    return each<float, Pitch>(
        [&](int i) { return exists && i < Filter::channels ? values[i % Filter::channels] : 0; });
  }

  TENON_INLINE void keep_pixel(int number, const Lanes<float, Pitch>& values) const {
    constexpr int length = Pitch % 2 == 0 ? per_word : 1;
    T* const to = reinterpret_cast<T*>(patch + number / patch_width * row_words) +
                  number % patch_width * Pitch;
#pragma unroll
    for (int first = 0; first < Pitch; first += length) {
      if constexpr (same<T, float>)
        to[first] = __uint_as_float(to_tf32(values[first]));
      else
        store(to + first, each<float, length>([&](int i) { return values[first + i]; }));
    }
  }

  TENON_INLINE void fill_patch(const Tile& tile) const {
    constexpr int own = (patch_pixels + threads - 1) / threads, most = 16 / Filter::channels;
    constexpr int rounds = (own + most - 1) / most, together = (own + rounds - 1) / rounds;
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
      const auto number = [&](int i) {
        return (round * together + i) * threads + int(threadIdx.x);
      };
      Lanes<float, Pitch> pixels[together];
#pragma unroll
      for (int i = 0; i < together; ++i)
        pixels[i] = pixel_at(tile, least(number(i), patch_pixels - 1));
#pragma unroll
      for (int i = 0; i < together; ++i) {
        if (number(i) < patch_pixels) keep_pixel(number(i), pixels[i]);
      }
    }
  }

  /// What lies past the end of a line becomes 0, since a weight of 0 would let a NaN through.
  TENON_INLINE uint32 operand(const uint32* window, int number) const {
    if (number >= loads) return 0;
    const int line = number / quads, first = number % quads * 4;
    const uint32 word =
        window[(line / Filter::taps_y * patch_height + line % Filter::taps_y) * row_words + first];
    if ((first + 4) * per_word <= Filter::taps_x * Pitch) return word;
    const int left = Filter::taps_x * Pitch - (first + quad_lane) * per_word;
    return word & (left >= per_word ? ~0u : left > 0 ? 0xFFFFu : 0);
  }

  TENON_INLINE void multiply(const int (&pixels)[2], float (&sums)[Columns / 8][4]) const {
    const auto window = [&](int half) {
      const int pixel = least(pixels[half], Height * Width - 1);
      return patch + pixel / Width * Filter::stride_y * row_words +
             pixel % Width * (Filter::stride_x * Pitch / per_word) + quad_lane;
    };
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const uint32 a[4] = {operand(window(0), 2 * step), operand(window(1), 2 * step),
                           operand(window(0), 2 * step + 1), operand(window(1), 2 * step + 1)};
#pragma unroll
      for (int i = 0; i < Columns / 8; ++i)
        multiply_add<T>(sums[i], a, weights[step][i / 2][i % 2 * 2],
                        weights[step][i / 2][i % 2 * 2 + 1]);
    }
  }

  TENON_INLINE void finish(const Tile& tile, int pixel, int half,
                           const float (&sums)[Columns / 8][4]) const {
    const Index y = tile.y + pixel / Width, x = tile.x + pixel % Width;
    if (pixel >= Height * Width || !inside(y, image.y.output) || !inside(x, image.x.output)) return;
    const Index row = (tile.plane * image.y.output + y) * image.x.output + x;
#pragma unroll
    for (int first = 0; first < Columns; first += 4 * run) {
      const int column = strip * Columns + first + quad_lane * run;
      const auto values =
          each<float, run>([&](int i) { return sums[first / 8 + i / 2][2 * half + i % 2]; });
      if constexpr (!Pool::exists)
        write_results<Problem>(p, row, first_column + column, Problem::columns(p), values);
      else if (Problem::columns(p) % (Across * Columns) == 0 ||
               first_column + column < Problem::columns(p))
        store(staged + pixel * staged_pitch + column,
              Problem::finish(p, row, first_column + column, values));
    }
  }

  TENON_INLINE void pool(const Tile& tile) const {
    constexpr int vectors = Across * Columns / Pool::width;
    const auto result_at = [&](Index, Index y, Index x, Index column) {
      return staged + ((y - tile.y) * Width + x - tile.x) * staged_pitch + (column - first_column);
    };
#pragma unroll 1
    for (int i = threadIdx.x; i < pooled_height * pooled_width * vectors; i += threads) {
      const Index y = tile.pooled_y + i / vectors / pooled_width;
      const Index x = tile.pooled_x + i / vectors % pooled_width;
      const Index column = first_column + i % vectors * Pool::width;
      if (y < pool_y.output && x < pool_x.output && column < Problem::columns(p))
        Pool::write(p, tile.plane, y, x, column, result_at);
    }
  }

  TENON_INLINE void run_tiles() const {
    Problem::prefetch_constants(
        p, least(first_column + Index(8 * threadIdx.x), Problem::columns(p) - 1));
    wait_for_earlier_kernels(p);
#pragma unroll 1
    for (Index turn = blockIdx.x; turn < tiles; turn += gridDim.x) {
      const Tile tile = tile_at(turn);
      fill_patch(tile);
      __syncthreads();
#pragma unroll 1
      for (int first = threadIdx.x / 32 / Across * 16; first < Height * Width; first += 16 * Down) {
        const int top = first + threadIdx.x % 32 / 4, pixels[2] = {top, top + 8};
        float sums[Columns / 8][4] = {};
        multiply(pixels, sums);
        finish(tile, pixels[0], 0, sums);
        finish(tile, pixels[1], 1, sums);
      }
      __syncthreads();
      if constexpr (Pool::exists) pool(tile);
    }
  }
};

template <class Problem, int... Settings, class Params>
TENON_INLINE void image_convolution(const Params& p) {
  extern __shared__ __align__(16) unsigned char shared[];
  ImageBlock<Problem, Params, Settings...>(p, shared).run_tiles();
}

}  // namespace tenon

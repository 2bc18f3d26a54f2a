// A convolution of an image, which has too few channels to be read in vectors.
//
// A block brings the pixels under its tile into shared memory, by whatever code makes them. A line
// of a window is one run of words there, so lanes load the tensor cores' left operand word by word.
// The filter stays in shared memory from tile to tile. If a pool follows, the results wait for it
// there too.
#pragma once

#include "hopper.cuh"
#include "mma.cuh"
#include "operands.cuh"

namespace tenon {

/// A tile has `Height` x `Width` results of the convolution, in one plane. A warp takes 16 of them
/// at a time, for each of `Strips` strips of `Columns`. A pixel has `Pitch` elements in the patch.
template <class Problem, class Params, int Threads, int Height, int Width, int Columns, int Strips,
          int Pitch>
struct ImageBlock {
  using T = typename Problem::Element;
  using Filter = typename Problem::Filter;
  using Pool = typename Problem::Pool;
  using Staged = typename Problem::Staged;
  using Sums = float[Columns / 2];
  static constexpr int per_word = 4 / sizeof(T);
  static constexpr int patch_width = (Width - 1) * Filter::stride_x + Filter::taps_x;
  static constexpr int patch_height = (Height - 1) * Filter::stride_y + Filter::taps_y;
  static constexpr int patch_lines = Filter::taps_z * patch_height;
  static constexpr int line_words = (patch_width * Pitch + per_word - 1) / per_word;
  /// A quad of lanes loads four words of a line, and two such loads are one step of the depth.
  static constexpr int quads = (Filter::taps_x * Pitch + 4 * per_word - 1) / (4 * per_word);
  static constexpr int loads = Filter::taps_z * Filter::taps_y * quads, steps = (loads + 1) / 2;
  static constexpr int run = Columns < 32 ? 4 : 8;
  static constexpr int staged_pitch = Strips * Columns + per_vector<Staged>;
  /// The pool's windows in a tile. Without a pool, each is one result.
  static constexpr int pooled_height = (Height - Pool::taps_y) / Pool::stride_y + 1;
  static constexpr int pooled_width = (Width - Pool::taps_x) / Pool::stride_x + 1;

  struct Shared {
    /// Swizzled, as rows of 32 bytes.
    Packed<uint32, 4> filter[Strips * steps][2 * Columns];
    uint32 patch[(patch_lines * line_words + 7) / 4 * 4];
  };

  struct Tile {
    Index plane;
    /// Its first window, and the first result under that.
    Index pooled_y, pooled_x, y, x;
  };

  const Params& p;
  Shared& shared;
  Staged* const staged = reinterpret_cast<Staged*>(&shared + 1);
  const Windows<T> image = Problem::windows(p, 0);
  const WindowAxis pool_y = Pool::y(p), pool_x = Pool::x(p);
  const Index across = (pool_x.output + pooled_width - 1) / pooled_width;
  const Index down = (pool_y.output + pooled_height - 1) / pooled_height;
  const Index tiles = over(Problem::rows(p), image.y.output* image.x.output) * down * across;
  const Index first_column = blockIdx.y * Strips * Columns;
  const int quad_lane = threadIdx.x % 4;

  TENON_INLINE Tile tile_at(Index turn) const {
    const Index number = in_order(p, turn, tiles);
    const Index y = within(over(number, across), down) * pooled_height;
    const Index x = within(number, across) * pooled_width;
    return {over(number, across * down), y, x, y * Pool::stride_y - pool_y.before,
            x * Pool::stride_x - pool_x.before};
  }

  /// Padding reads the edge instead of branching, so that the loads of several pixels overlap.
  TENON_INLINE Lanes<float, Pitch> pixel_at(const Tile& tile, uint32 line, uint32 place) const {
    const Index plane = Filter::taps_z > 1 ? line / patch_height : 0;
    const Index z = within(tile.plane, image.z.output) * image.z.stride - image.z.before + plane;
    const Index y = tile.y * Filter::stride_y - image.y.before + line - plane * patch_height;
    const Index x = tile.x * Filter::stride_x - image.x.before + place;
    const bool exists =
        inside(z, image.z.input) && inside(y, image.y.input) && inside(x, image.x.input);
    const auto values =
        Problem::pixel(p, over(tile.plane, image.z.output), edge_source(z, image.z.input),
                       edge_source(y, image.y.input), edge_source(x, image.x.input));
    return each<float, Pitch>(
        [&](int i) { return exists && i < Filter::channels ? values[i % Filter::channels] : 0; });
  }

  TENON_INLINE void keep_pixel(uint32 line, uint32 place, const Lanes<float, Pitch>& values) const {
    constexpr int length = Pitch % 2 == 0 ? per_word : 1;
    T* const to = reinterpret_cast<T*>(shared.patch + line * line_words) + place * Pitch;
#pragma unroll
    for (int first = 0; first < Pitch; first += length) {
      if constexpr (same<T, float>)
        to[first] = __uint_as_float(to_tf32(values[first]));
      else
        store(to + first, each<float, length>([&](int i) { return values[first + i]; }));
    }
  }

  /// A thread has one place in every `apart`th line.
  TENON_INLINE void fill_patch(const Tile& tile) const {
    constexpr int span = patch_width < Threads ? patch_width : Threads, apart = Threads / span;
    constexpr int own = (patch_lines + apart - 1) / apart, most = 30 / Filter::channels;
    constexpr int rounds = (own + most - 1) / most, together = (own + rounds - 1) / rounds;
    if (threadIdx.x >= span * apart) return;
#pragma unroll(own == 1 ? 4 : 1)
    for (uint32 place = threadIdx.x % span; place < patch_width; place += span) {
#pragma unroll 1
      for (int round = 0; round < rounds; ++round) {
        const auto line = [&](int i) {
          return (round * together + i) * apart + threadIdx.x / span;
        };
        Lanes<float, Pitch> pixels[together];
#pragma unroll
        for (int i = 0; i < together; ++i) pixels[i] = pixel_at(tile, line(i), place);
#pragma unroll
        for (int i = 0; i < together; ++i) {
          if ((rounds == 1 && i + 1 < together) || line(i) < patch_lines)
            keep_pixel(line(i), place, pixels[i]);
        }
      }
    }
  }

  /// What lies past the end of a line becomes 0, since a weight of 0 would let a NaN through.
  TENON_INLINE uint32 operand(uint32 pixel, int number) const {
    if (number >= loads) return 0;
    const int line = number / quads, first = number % quads * 4;
    const uint32* window = shared.patch + pixel / Width * Filter::stride_y * line_words +
                           pixel % Width * (Filter::stride_x * Pitch / per_word) + quad_lane;
    const uint32 word =
        window[(line / Filter::taps_y * patch_height + line % Filter::taps_y) * line_words + first];
    if ((first + 4) * per_word <= Filter::taps_x * Pitch) return word;
    const int left = Filter::taps_x * Pitch - (first + quad_lane) * per_word;
    return word & (left >= per_word ? ~0u : left > 0 ? 0xFFFFu : 0);
  }

  TENON_INLINE void multiply(const uint32 (&pixels)[2], int strip, Sums& sums) const {
    constexpr int rounds = (steps + 5) / 6, together = (steps + rounds - 1) / rounds;
#pragma unroll
    for (int first = 0; first < steps; first += together) {
      uint32 left[together][4];
#pragma unroll
      for (int i = 0; i < 4 * together; ++i)
        left[i / 4][i % 4] = operand(pixels[i % 2], 2 * first + i / 2);
      const auto* const filter = shared.filter + strip * steps + first;
      if constexpr (Problem::has_wgmma) {
#pragma unroll
        for (int step = 0; step < together; ++step) pin(left[step]);
        pin(sums);
        begin_products();
#pragma unroll
        for (int step = 0; step < least(together, steps - first); ++step)
          Problem::multiply_add(sums, left[step],
                                swizzled_tile<32>(shared_address(filter)) + 2 * Columns * step);
        commit_products();
        wait_for_products<0>();
        pin(sums);
      } else {
        const int lane = threadIdx.x % 32,
                  own = 2 * (lane % 8 + lane / 16 * 8) + (lane / 8 ^ lane / 4) % 2;
#pragma unroll
        for (int i = 0; i < least(together, steps - first) * Columns / 16; ++i) {
          const int step = i / (Columns / 16), block = i % (Columns / 16);
          uint32 right[4];
          load_matrices(right, filter[step] + 32 * block + own);
          multiply_add<T>(sums + 8 * block, left[step], right[0], right[1]);
          multiply_add<T>(sums + 8 * block + 4, left[step], right[2], right[3]);
        }
      }
    }
  }

  /// The row of the convolution's result, or -1 if the pixel has none.
  TENON_INLINE Index row_of(const Tile& tile, uint32 pixel) const {
    const Index y = tile.y + pixel / Width, x = tile.x + pixel % Width;
    return pixel < Height * Width && inside(y, image.y.output) && inside(x, image.x.output)
               ? (tile.plane * image.y.output + y) * image.x.output + x
               : -1;
  }

  TENON_INLINE void finish(const Tile& tile, uint32 pixel, int strip, const Sums& sums) const {
    const Index rows[2] = {row_of(tile, pixel), row_of(tile, pixel + 8)}, end = Problem::columns(p);
#pragma unroll
    for (int first = 0; first < Columns; first += 4 * run) {
      const int own = strip * Columns + first + quad_lane * run;
      const Index column = first_column + own;
      const auto values = [&](int half) {
        return each<float, run>(
            [&](int i) { return sums[first / 2 + i / 2 * 4 + 2 * half + i % 2]; });
      };
      if constexpr (Problem::width < run) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if (rows[half] >= 0) write_results<Problem>(p, rows[half], column, end, values(half));
        }
      } else if (end % (Strips * Columns) == 0 || column < end) {
        // Both rows share the epilogue's loads.
        const auto finished = [&](int half) {
          return Problem::finish(p, rows[half] < 0 ? 0 : rows[half], column, values(half));
        };
        const decltype(finished(0)) results[2] = {finished(0), finished(1)};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if constexpr (Pool::exists) {
            if (pixel + 8 * half < Height * Width)
              store(staged + (pixel + 8 * half) * staged_pitch + own, results[half]);
          } else {
            if (rows[half] >= 0) store(Problem::output(p, rows[half], column), results[half]);
          }
        }
      }
    }
  }

  /// The four warps of a warpgroup must take the same turns.
  TENON_INLINE void convolve(const Tile& tile) const {
#pragma unroll 1
    for (int first = uniform_warp() / 4 * 64; first < Height * Width; first += Threads / 2) {
      const uint32 pixel = first + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
      const uint32 last = Height * Width - 1,
                   pixels[2] = {least(pixel, last), least(pixel + 8, last)};
#pragma unroll 1
      for (int strip = 0; strip < Strips; ++strip) {
        Sums sums = {};
        multiply(pixels, strip, sums);
        finish(tile, pixel, strip, sums);
      }
    }
  }

  TENON_INLINE void pool(const Tile& tile) const {
    constexpr int vectors = Strips * Columns / Pool::width;
    const auto result_at = [&](Index, Index y, Index x, Index column) {
      return staged + ((y - tile.y) * Width + x - tile.x) * staged_pitch + (column - first_column);
    };
#pragma unroll 1
    for (uint32 i = threadIdx.x; i < pooled_height * pooled_width * vectors; i += Threads) {
      const Index y = tile.pooled_y + i / vectors / pooled_width;
      const Index x = tile.pooled_x + i / vectors % pooled_width;
      const Index column = first_column + i % vectors * Pool::width;
      if (y < pool_y.output && x < pool_x.output && column < Problem::columns(p))
        Pool::write(p, tile.plane, y, x, column, result_at);
    }
  }

  TENON_INLINE void run_tiles() const {
    constexpr int vectors = sizeof shared.filter / 16;
    for (int i = threadIdx.x; i < vectors; i += Threads)
      copy_async(&shared.filter[0][0] + i, Filter::words(p) + 4 * (blockIdx.y * vectors + i), true);
    commit_copies();
    Problem::prefetch_constants(
        p, least(first_column + Index(8 * threadIdx.x), Problem::columns(p) - 1));
    wait_for_earlier_kernels(p);
    wait_for_copies<0>();
    if constexpr (Problem::has_wgmma) publish_stores();
#pragma unroll 1
    for (Index turn = blockIdx.x; turn < tiles; turn += gridDim.x) {
      const Tile tile = tile_at(turn);
      fill_patch(tile);
      __syncthreads();
      convolve(tile);
      __syncthreads();
      if constexpr (Pool::exists) pool(tile);
    }
  }
};

template <class Problem, int... Settings, class Params>
TENON_INLINE void image_convolution(const Params& p) {
  using Block = ImageBlock<Problem, Params, Settings...>;
  extern __shared__ __align__(1024) unsigned char shared[];
  Block{p, *reinterpret_cast<typename Block::Shared*>(shared)}.run_tiles();
}

}  // namespace tenon

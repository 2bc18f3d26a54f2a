// A convolution with few channels to a group, or few results, on the tensor cores. A block keeps a
// tile of pixels and its halo in shared memory, so each is fetched once and not once for each tap.
//
// A warp computes a *strip* of neighbouring output channels, from the band of input channels that
// its groups cover. Its weights are zeros wherever two groups meet. Those would let a NaN or an
// infinity across, but always as a NaN, so each such result is found again in plain arithmetic.
//
// In a volume, a block may roll through a run of planes. It then holds the sums of one plane for
// each tap along z, so that each plane of inputs too is fetched once.
#pragma once

#include "mma_tiles.cuh"
#include "unaligned.cuh"

namespace tenon {

/// `Problem::Halo` has the numbers that candidates/convolution/halo_tiling.h describes.
template <class Problem, class Params>
struct HaloBlock {
  using H = typename Problem::Halo;
  using T = typename Problem::Element;
  static constexpr int threads = 32 * H::warps_deep * H::warps_down * H::warps_across;
  static constexpr int height = H::folds * H::down * H::warps_down,
                       width = 16 * H::across * H::warps_across;
  /// The tile of inputs. A line holds each phase of the stride apart, so that the pixels under one
  /// tap are neighbours.
  static constexpr int lines = (height / H::folds - 1) * H::stride_y + H::taps_y;
  static constexpr int reach = (width - 1) * H::stride_x + (H::taps_x - 1) * H::dilation_x + 1;
  static constexpr int phase_pixels = (reach + H::stride_x - 1) / H::stride_x;
  static constexpr int pixel_bytes = 16 * (H::slab | 1);
  static constexpr int line_bytes = H::stride_x * phase_pixels * pixel_bytes;
  /// One multiplication takes a pair of a line's chunks, under any of its taps.
  static constexpr int entries = H::taps_x * H::chunks, pairs = (entries + 1) / 2;
  /// Of weights, for each pair. A lane has two words of each.
  static constexpr int fragments = H::planes * H::taps_y * H::blocks;
  static constexpr int pair_weights = fragments * H::slots;
  static constexpr int sums_pitch = (H::block_columns + 7) / 8 * 8 | 8;

  const Params& p;
  const uint32 tile;
  const Windows<T> image = Problem::windows(p, 0);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_y = warp / H::warps_deep % H::warps_down * H::down;
  const int warp_x = warp / H::warps_deep / H::warps_down * H::across * 16;
  int first_strip, strip;
  /// Of the block's first result.
  Index sample, front, top, left;
  /// The one whose sums are complete, counted through the batch.
  Index plane;
  float sums[H::planes][H::down][H::across][H::blocks][4] = {};

  TENON_INLINE HaloBlock(const Params& params, uint32 shared) : p(params), tile(shared) {
    Index rest = block_number(p);
    const auto take = [&](Index count) {
      const Index own = within(rest, count);
      rest = over(rest, count);
      return own;
    };
    first_strip = take((H::strips + H::warps_deep - 1) / H::warps_deep) * H::warps_deep;
    strip = first_strip + warp % H::warps_deep;
    left = take(over(image.x.output + width - 1, width)) * width;
    top = take(H::step_y);
    top += take(over(image.y.output + height * H::step_y - 1, height * H::step_y)) * height *
           H::step_y;
    front = take(step_z());
    front += take(over(image.z.output + run() * step_z() - 1, run() * step_z())) * run() * step_z();
    sample = rest;
  }

  /// The planes of a block, and how far apart they are.
  TENON_INLINE Index run() const { return H::planes > 1 ? Problem::run(p) : 1; }
  TENON_INLINE Index step_z() const { return H::planes > 1 ? image.z.dilation : 1; }

  TENON_INLINE static int first_chunk(int of) {
    return uint32(of) / H::bundle_strips * H::bundle_inputs / 8;
  }
  TENON_INLINE static int first_column(uint32 of) {
    return least<int>(
        of / H::bundle_strips * H::bundle_outputs + of % H::bundle_strips * 8 * H::blocks,
        H::outputs);
  }
  TENON_INLINE static uint32 place_of(uint32 x) {
    return (x % H::stride_x * phase_pixels + x / H::stride_x) * pixel_bytes;
  }

  struct Piece {
    uint32 place;
    Index offset;
    bool exists;
  };

  /// The tile's chunk of this number, if the tile begins at `corner`.
  TENON_INLINE Piece piece(const typename Windows<T>::Part& corner, int channel,
                           uint32 number) const {
    const uint32 chunk = number % H::slab, x = number / H::slab % reach;
    const uint32 line = number / H::slab / reach;
    const Index y = Index(line) * H::dilation_y;
    const bool exists = inside(corner.y + y, image.y.input) &&
                        inside(corner.x + Index(x), image.x.input) &&
                        channel + int(8 * chunk) < H::inputs;
    const Index offset = corner.offset + (y * image.x.input + Index(x)) * image.channels + channel +
                         Index(8 * chunk);
    return {tile + line * line_bytes + place_of(x) + 16 * chunk, exists ? offset : 0, exists};
  }

  /// Where the channels are not whole chunks, a pixel's last chunk runs on into the next pixel.
  TENON_INLINE void fetch(Index z, int stage) const {
    const int channel = 8 * (first_chunk(first_strip) + stage * H::chunks);
    constexpr int count = lines * reach * H::slab, batch = 4;
    const auto corner = image.part(sample, z, top * image.y.stride - image.y.before,
                                   left * H::stride_x - image.x.before);
    if constexpr (H::inputs % 8 == 0) {
#pragma unroll 2
      for (int i = threadIdx.x; i < count; i += threads) {
        const Piece own = piece(corner, channel, i);
        copy_async(chunk_at(own.place), image.data + own.offset, own.exists);
      }
      commit_copies();
    } else {
#pragma unroll 1
      for (int first = threadIdx.x; first < count; first += batch * threads) {
        const auto own = [&](int i) {
          return piece(corner, channel, least(first + i * threads, count - 1));
        };
        UnalignedVectors<batch> vectors;
        vectors.fetch(Problem::a_end(p), [&](int i) { return image.data + own(i).offset; });
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const auto words = vectors[i];
          if (first + i * threads < count)
            store(chunk_at(own(i).place)->element,
                  each<uint32, 4>([&](int word) { return own(i).exists ? words[word] : 0; }));
        }
      }
    }
  }

  TENON_INLINE void prefetch_fragments(const uint2* first) const {
    if (16 * lane < pair_weights) prefetch(first + 16 * lane);
  }

  /// Each line of inputs that it loads serves all the lines of results that lie under it.
  TENON_INLINE void multiply(const uint2* weights) {
    const uint32 own = tile + warp_y * H::stride_y * line_bytes +
                       (warp_x + lane % 16) * pixel_bytes +
                       16 * (first_chunk(strip) - first_chunk(first_strip));
    // Lanes that only ever have zeros share the last slot.
    const int slot =
        H::used_lanes >> lane & 1 ? __popc(H::used_lanes & (1u << lane) - 1) : H::slots - 1;
#pragma unroll 1
    for (int pair = 0; pair < pairs; ++pair) {
      uint2 held[fragments];
#pragma unroll
      for (int i = 0; i < fragments; ++i)
        held[i] = weights[pair * pair_weights + i * H::slots + slot];
      if (pair + 1 < pairs) prefetch_fragments(weights + (pair + 1) * pair_weights);
      const uint32 entry = least(2 * pair + lane / 16, entries - 1);
      const uint32 start =
          own + place_of(entry / H::chunks * H::dilation_x) + entry % H::chunks * 16;
#pragma unroll
      for (int at = 0; at < ((H::down - 1) * H::stride_y + H::taps_y) * H::across; ++at) {
        const int line = at / H::across, x = at % H::across;
        uint32 inputs[4];
        load_matrices(inputs, chunk_at(start + line * line_bytes + x * 16 * pixel_bytes));
#pragma unroll
        for (int i = 0; i < H::planes * H::down * H::blocks; ++i) {
          const int block = i % H::blocks, y = i / H::blocks % H::down, z = i / H::blocks / H::down;
          const int tap = line - y * H::stride_y;
          if (tap < 0 || tap >= H::taps_y) continue;
          const uint2& right = held[(z * H::taps_y + tap) * H::blocks + block];
          multiply_add<T>(sums[z][y][x][block], inputs, right.x, right.y);
        }
      }
    }
  }

  TENON_INLINE float* staged(int pixel) const {
    return reinterpret_cast<float*>(chunk_at(tile + (H::planes > 1 ? lines * line_bytes : 0))) +
           pixel * sums_pitch;
  }

  /// Puts the oldest plane's sums into shared memory, and says whether any of this thread's may be
  /// NaN.
  TENON_INLINE bool stage_sums() const {
    const int in_strip = lane % 4 * 2 % (8 / H::folds), fold = lane % 4 * 2 / (8 / H::folds);
    const int column = first_column(strip) - first_column(first_strip) + in_strip;
    const int room = first_column(strip + 1) - first_column(strip) - in_strip;
    float* const own = staged((warp_y * H::folds + fold) * width + warp_x + lane / 4) + column;
    float total = 0;
#pragma unroll
    for (int i = 0; i < H::down * H::across * H::blocks * 2; ++i) {
      const int half = i % 2, block = i / 2 % H::blocks, x = i / 2 / H::blocks % H::across;
      const int y = i / 2 / H::blocks / H::across;
      const float* const pair = sums[H::planes - 1][y][x][block] + 2 * half;
      const float low = pair[0], high = pair[1];
      float* const to = own + (y * H::folds * width + 16 * x + 8 * half) * sums_pitch + 8 * block;
      total += low + high;
      if constexpr (H::bundle_outputs % 2 == 0 && H::outputs % 2 == 0) {
        if (8 * block < room) store(to, Lanes<float, 2>{{low, high}});
      } else {
        if (8 * block < room) to[0] = low;
        if (8 * block + 1 < room) to[1] = high;
      }
    }
    return total != total;
  }

  struct Pixel {
    Index row;
    bool exists;
  };

  /// One that does not exist gets a row that does, since the epilogue may load there.
  TENON_INLINE Pixel pixel(uint32 number) const {
    const Index y = top + Index(number / width) * H::step_y, x = left + Index(number % width);
    return {(plane * image.y.output + least(y, image.y.output - 1)) * image.x.output +
                least(x, image.x.output - 1),
            number < height * width && y < image.y.output && x < image.x.output};
  }
  TENON_INLINE int columns() const {
    return first_column(first_strip + H::warps_deep) - first_column(first_strip);
  }

  TENON_INLINE void confirm_nans() const {
    const Product size = Problem::product(p);
#pragma unroll 1
    for (uint32 i = threadIdx.x; i < height * width * H::block_columns; i += threads) {
      const uint32 number = i / H::block_columns, own = i % H::block_columns;
      float& found = staged(number)[own];
      if (own >= columns() || !pixel(number).exists || found == found) continue;
      const Index column = first_column(first_strip) + own;
      const Windows<T> group = Problem::windows(p, over(column, size.columns));
      const T* const weights = Problem::b(p, 0).data + column * size.depth;
      const auto origin = group.row(pixel(number).row);
      float sum = 0;
#pragma unroll 1
      for (Index at = 0; at < size.depth && sum == sum; ++at) {
        if (group.holds(origin, group.depth(at)))
          sum += unpack(*group.at(origin, group.depth(at))) * unpack(weights[at]);
      }
      found = sum;
    }
    __syncthreads();
  }

  /// In the order of memory. A thread keeps to its columns, which share their biases.
  TENON_INLINE void write() const {
    constexpr int length = Problem::width, vectors = H::block_columns / length;
    constexpr int across = vectors < threads ? vectors : threads, apart = threads / across;
    constexpr int batch = length > 2 ? 4 : 8;
    if (threadIdx.x >= across * apart) return;
#pragma unroll 1
    for (int own = threadIdx.x % across * length; own < columns(); own += across * length) {
      const Index column = first_column(first_strip) + own;
#pragma unroll 1
      for (uint32 first = threadIdx.x / across; first < height * width; first += batch * apart) {
        // All of the epilogue's loads come before the first store, which they could not pass.
        decltype(Problem::finish(p, 0, 0, Lanes<float, length>{})) results[batch];
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const uint32 number = first + i * apart;
          const bool is_staged = height * width % (batch * apart) == 0 || number < height * width;
          results[i] = Problem::finish(p, pixel(number).row, column,
                                       load<length>(staged(is_staged ? number : 0) + own));
        }
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const Pixel to = pixel(first + i * apart);
          if (to.exists) store(Problem::output(p, to.row, column), results[i]);
        }
      }
    }
  }

  /// Adds the inputs that `round` brings to the sums. A rolling block has asked for its first
  /// stage.
  TENON_INLINE void take_round(Index round) {
    const Index stages = image.z.taps / H::planes * H::stages;
    const uint2* const weights = Problem::fragments(p) + strip * stages * pairs * pair_weights;
#pragma unroll 1
    for (Index stage = 0; stage < stages; ++stage) {
      const Index z = input_plane(round + over(stage, H::stages));
      if (!inside(z, image.z.input)) continue;
      if (strip < H::strips) prefetch_fragments(weights + stage * pairs * pair_weights);
      if (H::planes == 1 || stage > 0) fetch(z, within(stage, H::stages));
      wait_for_copies<0>();
      __syncthreads();
      if (strip < H::strips) multiply(weights + stage * pairs * pair_weights);
      __syncthreads();
    }
  }

  TENON_INLINE Index input_plane(Index number) const {
    return front * image.z.stride - image.z.before + number * image.z.dilation;
  }

  TENON_INLINE void roll() {
    constexpr int count = H::down * H::across * H::blocks * 4;
#pragma unroll
    for (int i = H::planes * count - 1; i >= 0; --i)
      (&sums[0][0][0][0][0])[i] = i < count ? 0 : (&sums[0][0][0][0][0])[i - count];
  }

  TENON_INLINE void compute() {
    wait_for_earlier_kernels(p);
    if (top >= image.y.output || (H::planes > 1 && front >= image.z.output)) return;
    const Index rounds =
        H::planes == 1
            ? 1
            : least(run(), over(image.z.output - front + step_z() - 1, step_z())) + H::planes - 1;
#pragma unroll 1
    for (Index round = H::planes > 1 ? -1 : 0; round < rounds; ++round) {
      if (H::planes == 1 || round >= 0) take_round(round);
      // The next plane is on its way while this one's results are written.
      if (H::planes > 1 && round + 1 < rounds && inside(input_plane(round + 1), image.z.input))
        fetch(input_plane(round + 1), 0);
      if (round >= H::planes - 1) {
        plane = sample * image.z.output + front + (round - H::planes + 1) * step_z();
        // Only a plane of padding has not waited for those who read the sums before.
        if (H::planes > 1 && !inside(input_plane(round), image.z.input)) __syncthreads();
        if (__syncthreads_or(stage_sums())) confirm_nans();
        write();
      }
      if (H::planes > 1) roll();
    }
  }
};

template <class Problem, class Params>
TENON_INLINE void halo(const Params& p) {
  extern __shared__ __align__(16) unsigned char shared[];
  HaloBlock<Problem, Params>(p, shared_address(shared)).compute();
}

}  // namespace tenon

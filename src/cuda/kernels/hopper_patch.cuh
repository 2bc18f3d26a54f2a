// A convolution of stride 1 on Hopper, for filters that fit in shared memory.
//
// Copying each tap's pixels separately reads the image once for every tap, and with few output
// channels that traffic is all of the time. Here a block keeps its filters, and copies each patch
// of the image once, with its border. A tap is then only another start address for wgmma, because
// the swizzle depends on the address alone. Each warpgroup takes its own patches, with its own ring
// and its own feeding thread, so that one multiplies while another stores.
#pragma once

#include "hopper_sums.cuh"
#include "operands.cuh"

namespace tenon {

/// A patch is `Tiles` squares of 8x8 output pixels, side by side.
template <class Problem, int Tiles, int Columns, int Depth, int Groups, int Stages, int TapsY,
          int TapsX, class Params>
struct HopperPatch {
  static constexpr int pixel_bytes = Depth * sizeof(typename Problem::Element);
  static constexpr int line_bytes = (8 * Tiles + TapsX - 1) * pixel_bytes;
  static constexpr int patch_bytes = (8 + TapsY - 1) * line_bytes;
  static constexpr int stage_bytes = (patch_bytes + 1023) / 1024 * 1024;
  static constexpr int tap_bytes = Columns * pixel_bytes;
  static constexpr int chunks = (Problem::channels + Depth - 1) / Depth;
  /// One step for each chunk of channels in each plane of the window.
  static constexpr int steps = Problem::taps / (TapsY * TapsX) * chunks;
  static constexpr int filter_bytes = steps * TapsY * TapsX * tap_bytes;
  using Sums = GroupSums<Problem, Tiles, Columns>;

  struct Patch {
    Index plane, y, x;
  };

  const Params& p;
  uint32 filters;
  int group;
  const decltype(Problem::windows(p, 0)) image = Problem::windows(p, 0);
  const Index column_tiles = (Problem::columns(p) + Columns - 1) / Columns;
  const Index column = within(blockIdx.x, column_tiles) * Columns;
  const Index across = (image.x.output + 8 * Tiles - 1) / (8 * Tiles);
  const Index down = (image.y.output + 7) / 8;
  const Index patches = over(Problem::rows(p), image.y.output* image.x.output) * down * across;
  const Index blocks = over(gridDim.x, column_tiles);
  const Index first_patch = group * blocks + over(blockIdx.x, column_tiles);

  TENON_INLINE uint32 stage(int number) const {
    return filters + filter_bytes + (group * Stages + number) * stage_bytes;
  }
  TENON_INLINE Barrier barrier(int number) const {
    return {filters + filter_bytes + Groups * Stages * stage_bytes + 8 * number};
  }
  TENON_INLINE Barrier filters_filled() const { return barrier(2 * Groups * Stages); }
  TENON_INLINE Barrier filled(int number) const { return barrier(2 * (group * Stages + number)); }
  TENON_INLINE Barrier emptied(int number) const {
    return barrier(2 * (group * Stages + number) + 1);
  }

  TENON_INLINE Patch patch(Index turn) const {
    const Index number = in_order(p, turn, patches);
    return {over(number, across * down), within(over(number, across), down) * 8,
            within(number, across) * 8 * Tiles};
  }

  TENON_INLINE void start_filters(const TmaDescriptor& b) const {
    filters_filled().expect(filter_bytes);
#pragma unroll 1
    for (int i = 0; i < steps * TapsY * TapsX; ++i) {
      const int step = i / (TapsY * TapsX);
      copy_box(filters + i * tap_bytes, b, filters_filled(), step % chunks * Depth,
               step / chunks * TapsY * TapsX + i % (TapsY * TapsX), column);
    }
  }

  TENON_INLINE void produce(const TmaDescriptor& a) const {
    prefetch_descriptor(a);
    wait_for_earlier_kernels(p);
    RingCursor<Stages> cursor;
    for (Index number = first_patch; number < patches; number += Groups * blocks) {
      const Patch at = patch(number);
#pragma unroll 1
      for (int step = 0; step < steps; ++step, cursor.advance()) {
        emptied(cursor.stage).wait(cursor.parity ^ 1);
        filled(cursor.stage).expect(patch_bytes);
        copy_box(stage(cursor.stage), a, filled(cursor.stage), step % chunks * Depth,
                 at.x - image.x.before, at.y - image.y.before,
                 within(at.plane, image.z.output) - image.z.before + step / chunks,
                 over(at.plane, image.z.output));
      }
    }
  }

  TENON_INLINE void multiply(Sums& sums, int step, int number) const {
    const uint64 a = swizzled_tile<pixel_bytes>(stage(number), line_bytes);
    const uint64 b = swizzled_tile<pixel_bytes>(filters + step * TapsY * TapsX * tap_bytes);
    sums.pin();
    begin_products();
#pragma unroll
    for (int tap = 0; tap < TapsY * TapsX; ++tap) {
#pragma unroll
      for (int depth = 0; depth < pixel_bytes; depth += 32) {
#pragma unroll
        for (int i = 0; i < Tiles; ++i) {
          const int shift = tap / TapsX * line_bytes + (tap % TapsX + 8 * i) * pixel_bytes;
          Problem::multiply_add(sums.tile[i], a + (shift + depth) / 16,
                                b + (tap * tap_bytes + depth) / 16,
                                step > 0 || tap > 0 || depth > 0);
        }
      }
    }
    commit_products();
    wait_for_products<0>();
    sums.pin();
  }

  TENON_INLINE void consume(int warp) const {
    if (threadIdx.x < Columns / 8)
      Problem::prefetch_constants(p,
                                  least(column + Index(8 * threadIdx.x), Problem::columns(p) - 1));
    wait_for_earlier_kernels(p);
    filters_filled().wait(0);
    RingCursor<Stages> cursor;
    Sums sums;
    for (Index number = first_patch; number < patches; number += Groups * blocks) {
#pragma unroll 1
      for (int step = 0; step < steps; ++step, cursor.advance()) {
        filled(cursor.stage).wait(cursor.parity);
        multiply(sums, step, cursor.stage);
        if (threadIdx.x % 32 == 0) emptied(cursor.stage).arrive();
      }
      const Patch at = patch(number);
      sums.template write<Tiles * Columns >= 128 ? 16 : 32>(p, column, [&](int run) {
        const Index y = at.y + 2 * warp + run % 2;
        const Index x = at.x + run / 2 % Tiles * 8 + threadIdx.x % 32 / 4;
        return y < image.y.output && x < image.x.output
                   ? (at.plane * image.y.output + y) * image.x.output + x
                   : Index(-1);
      });
    }
  }
};

template <class Problem, int Tiles, int Columns, int Depth, int Groups, int Stages, int TapsY,
          int TapsX, class Params>
TENON_INLINE void hopper_patch(const Params& p, const TmaDescriptor& a, const TmaDescriptor& b) {
  extern __shared__ __align__(1024) unsigned char shared[];
  const int warp = uniform_warp();
  const bool multiplies = warp < 4 * Groups;
  const HopperPatch<Problem, Tiles, Columns, Depth, Groups, Stages, TapsY, TapsX, Params> block{
      p, uint32(__cvta_generic_to_shared(shared)), multiplies ? warp / 4 : warp - 4 * Groups};
  if (threadIdx.x == 128 * Groups) {
    prefetch_descriptor(b);
    for (int number = 0; number <= 2 * Groups * Stages; ++number)
      block.barrier(number).initialize(number % 2 == 0 ? 1 : 4);
    publish_barriers();
  }
  __syncthreads();
  if (multiplies) return block.consume(warp % 4);
  if (threadIdx.x == 128 * Groups) block.start_filters(b);
  if (threadIdx.x % 32 == 0) block.produce(a);
}

}  // namespace tenon

// How kernels/product/halo.cuh cuts up a convolution. A chunk is 8 channels of one pixel.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/driver/gpu.h"

namespace tenon::cuda {

struct HaloProblem {
  /// The channels of each group.
  int groups, inputs, outputs;
  int taps_z, taps_y, taps_x;
  /// A tile's lines of results are `step_y` apart, and its lines of inputs `dilation_y`. Within it
  /// there is then no dilation along y, and the stride is `stride_y`.
  int step_y, stride_y, dilation_y;
  int stride_x, dilation_x;
  /// With 2, a block of 8 columns holds the results of two lines, 4 of each. The taps and the
  /// stride along y are then those of the pair.
  int folds = 1;
  int stride_z, dilation_z;
  /// Of the result.
  std::int64_t batch, depth, height, width;
};

struct HaloTiling {
  /// A warp's lines, its runs of 16 pixels in each, and the blocks of 8 columns in its strip.
  int down, across, blocks;
  /// How a block's warps share its lines, its pixels and its strips.
  int warps_down, warps_across, warps_deep;
  /// Of a strip's band, in each stage.
  int chunks;
  /// Whose sums a warp holds: 1, or as many as there are taps along z if a block rolls.
  int planes = 1;

  std::string name() const;
  int threads() const { return 32 * warps_down * warps_across * warps_deep; }
  int height() const { return down * warps_down; }
  int width() const { return 16 * across * warps_across; }
};

/// A bundle is as many groups as fit in a strip, or else one group, which has several strips.
struct HaloStrips {
  HaloStrips(const HaloProblem& problem, int blocks);

  int first_chunk(int strip) const { return strip / bundle_strips * bundle_inputs / 8; }
  int first_column(int strip) const;

  int columns, all_outputs;
  int bundle_inputs, bundle_outputs, bundle_strips;
  int count;
  /// The most chunks that a strip reads.
  int band = 0;
  /// The lanes of a warp that can have a weight other than zero, and the slots of a stored
  /// fragment: one for each of those, and one for all others.
  std::uint32_t used_lanes = ~0U;
  int slots = 32;
};

/// What follows from a tiling.
struct HaloLayout {
  HaloLayout(const HaloProblem& problem, const HaloTiling& tiling);

  int blocks_per_sm(const Architecture& architecture) const;

  HaloStrips strips;
  /// For each tap along z.
  int stages;
  /// A stage's multiplications for each line of taps, and the chunks that it fetches of each pixel.
  int pairs, slab = 0;
  /// The most that a block has, and the widest vectors that never straddle two blocks.
  int block_columns = 0, width = 8;
  /// Of a tile of inputs.
  std::int64_t lines, reach;
  std::int64_t shared_bytes, registers;
};

struct HaloGrid {
  /// The planes of results that one block computes.
  std::int64_t run, blocks;
};

HaloGrid halo_grid(const HaloProblem& problem, const HaloTiling& tiling, const HaloLayout& layout,
                   const Gpu& gpu);

struct RankedHalo {
  HaloTiling tiling;
  /// Of one SM, roughly.
  double cycles;
};

/// The likeliest first. Each differs from those before it in its warps' work.
std::vector<RankedHalo> rank_halo_tilings(const HaloProblem& problem, const Gpu& gpu);

}  // namespace tenon::cuda

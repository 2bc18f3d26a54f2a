// How kernels/hopper_product.cuh can cut up a product, and which ways are likeliest to be fast.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/checked.h"
#include "cuda/candidates/product_problem.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {

struct HopperTile {
  int rows, columns;
  /// Warpgroups that multiply.
  int groups;
  /// Blocks that share an SM, so that one multiplies while another finishes a tile.
  int blocks;
  /// Whether each of two warpgroups has tiles of its own.
  bool takes_turns = false;

  /// A block that has its SM to itself gives the producer's registers to the other warpgroups.
  bool is_lone() const { return blocks == 1; }
};

/// The problem's depth is `taps` runs of `channels`, each taken `depth` at a time.
struct HopperShape {
  ProductSize size;
  std::int64_t channels, taps;
  int depth, row_bytes;
  /// Empty if the input is a plain matrix.
  std::vector<ir::WindowAxis> axes;
  /// One that TMA can bring, and the size of its elements.
  std::optional<ir::Value> residual = {};
  int residual_bytes = 0;
  /// Those of the product that gives the residual, in a joint.
  std::int64_t addend_steps = 0;

  std::int64_t steps() const { return addend_steps + taps * ceil_divide(channels, depth); }
};

/// Nothing if the kernel cannot take the step.
std::optional<HopperShape> hopper_shape(const StepContext& step);

struct HopperTiling {
  HopperTile tile;
  int splits;
  /// 2 if two blocks share their weights.
  int pair = 1;
  /// Whether a block takes the whole of its SM's shared memory, for more stages.
  bool is_deep = false;
  bool is_joint = false;

  std::string name() const;
  int blocks() const { return is_deep ? 1 : tile.blocks; }
  int threads() const { return 128 * tile.groups + (tile.is_lone() ? 128 : 32); }
  int sums_per_thread() const {
    return tile.rows * tile.columns / (tile.takes_turns ? 128 : 128 * tile.groups);
  }
  /// Those that a thread has besides its sums. Each of an SM's four register files has whole warps.
  int spare_registers() const;
  /// 16 results of a byte fill a store. In other tiles, their scales and biases spill registers.
  int run(const StepContext& step) const;
  std::int64_t tile_count(const HopperShape& shape) const {
    return pair * ceil_divide(shape.size.rows, std::int64_t{pair} * tile.rows) *
           ceil_divide(shape.size.columns, tile.columns);
  }
  int stage_bytes(const HopperShape& shape) const {
    return (tile.rows + tile.columns) * shape.row_bytes;
  }
  int exchange_bytes() const {
    return splits == 1 ? 0
                       : static_cast<int>(round_up(tile.rows * tile.columns / 256, splits)) * 1024;
  }

  /// A large tile's sums would leave no room for stages, so they take their place in the end.
  bool exchanges_in_ring() const { return splits > 1 && tile.is_lone(); }

  /// The length of a row in a box of the residual, or 0 if the epilogue loads that itself.
  int box_bytes(const StepContext& step, const HopperShape& shape) const;

  int stages(const HopperShape& shape, const Gpu& gpu) const;

  int shared_bytes(const HopperShape& shape, const Gpu& gpu) const {
    const int count = stages(shape, gpu), ring = count * stage_bytes(shape);
    return (exchanges_in_ring() ? std::max(ring, exchange_bytes()) : ring + exchange_bytes()) +
           16 * count + 8;
  }

  /// Cycles on the busiest SM, roughly: it only has to put good tilings near the front.
  double cost(const HopperShape& shape, const Gpu& gpu) const;
};

/// Best first.
std::vector<HopperTiling> ranked_tilings(const HopperShape& shape, const Gpu& gpu, bool is_long);

/// Where no SM gets a second block, nothing else hides the wait for each stage's copies.
void add_deep_tiling(std::vector<HopperTiling>& ranked, const HopperShape& shape, const Gpu& gpu);
/// Small tiles are bound by reading the cache. Where large ones are too few to fill the GPU, a deep
/// product can split those.
void add_large_splits(std::vector<HopperTiling>& ranked, const HopperShape& shape, const Gpu& gpu);
/// Turns hide the epilogue where each warpgroup gets a tile. A residual cannot come through their
/// ring, which only a deep product makes up for.
void add_turns(std::vector<HopperTiling>& ranked, const HopperShape& shape, const Gpu& gpu);

}  // namespace tenon::cuda

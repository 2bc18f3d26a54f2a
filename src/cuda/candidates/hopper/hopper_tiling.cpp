#include "cuda/candidates/hopper/hopper_tiling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/elements.h"
#include "cuda/candidates/hopper/hopper.h"
#include "cuda/codegen/epilogue.h"
#include "cuda/driver/tma_descriptor.h"

namespace tenon::cuda {
namespace {

constexpr std::array tiles = std::to_array<HopperTile>({
    {64, 32, 1, 2},
    {64, 64, 1, 2},
    {64, 96, 1, 2},
    {64, 128, 1, 2},
    {128, 32, 2, 3},
    {128, 64, 2, 2},
    {128, 96, 2, 2},
    {128, 128, 2, 2},
    {128, 128, 1, 2},
    {128, 192, 2, 1},
    {128, 256, 2, 1},
    {256, 32, 2, 2},
    {256, 64, 2, 2},
    {256, 128, 2, 1},
});

/// For long products only. They fill the last wave where the others would not.
constexpr std::array long_tiles =
    std::to_array<HopperTile>({{128, 160, 2, 1}, {256, 160, 2, 1}, {192, 192, 3, 1}});

}  // namespace

std::optional<HopperShape> hopper_shape(const StepContext& step) {
  const ProductSize size = product_size(step);
  if (!suits_hopper(step) || size.batches != 1) return std::nullopt;
  const std::int64_t channels = weight_channels(step);
  const int depth = depth_for(step);
  HopperShape shape{size, channels, size.depth / channels, depth, depth * step.element_bytes(), {}};
  if (const std::optional<ir::Value> residual = find_residual(step)) {
    const DType dtype = step.graph().dtype(*residual);
    const auto bytes = static_cast<int>(size_of(dtype));
    if ((is_half(dtype) || dtype == DType::float32 || dtype == DType::int8) &&
        size.columns * bytes % 16 == 0)
      shape.residual = residual, shape.residual_bytes = bytes;
  }
  if (const auto strides = matrix_strides(step, 0))
    return strides->row >= channels || size.rows == 1 ? std::optional(shape) : std::nullopt;
  if (step.anchor().op != ir::Op::convolution) return std::nullopt;
  shape.axes = ir::window_axes(step.sizing.call(step.anchor()));
  return can_copy_windows(shape.axes) ? std::optional(shape) : std::nullopt;
}

std::string HopperTiling::name() const {
  return fmt::format("{}hopper {}x{}{}{} g{}{}", is_joint ? "joint " : "", tile.rows, tile.columns,
                     pair > 1 ? '*' : '/', splits * pair, tile.groups,
                     is_deep            ? " deep"
                     : tile.takes_turns ? " turns"
                                        : "");
}

int HopperTiling::spare_registers() const {
  constexpr int per_lane_of_file = 512;
  const int lone_registers = tile.groups == 2 ? 232 : 160;
  return (tile.is_lone() ? lone_registers
                         : per_lane_of_file / ((threads() / 32 * blocks() + 3) / 4)) -
         sums_per_thread();
}

int HopperTiling::run(const StepContext& step) const {
  const bool fills_stores = size_of(step.graph().dtype(step.group.output())) == 1 && splits == 1 &&
                            (tile.columns == 64 || (tile.is_lone() && tile.columns % 64 == 0)) &&
                            product_width(step, 16) == 16;
  return fills_stores ? 16 : splits > 1 ? 8 : usual_run(step);
}

int HopperTiling::box_bytes(const StepContext& step, const HopperShape& shape) const {
  if (!shape.residual || splits > 1 || tile.takes_turns || is_joint) return 0;
  const int run_bytes = run(step) * shape.residual_bytes;
  const unsigned most =
      std::min({128, tile.columns * shape.residual_bytes, stage_bytes(shape) / tile.rows});
  const auto bytes = static_cast<int>(std::bit_floor(most));
  return run_bytes <= 16 && 4 * run_bytes <= bytes && product_width(step, run(step)) == run(step)
             ? bytes
             : 0;
}

int HopperTiling::stages(const HopperShape& shape, const Gpu& gpu) const {
  const int sm_bytes = gpu.architecture.shared_bytes_per_sm;
  const int reserved = 3 * 1024 + (exchanges_in_ring() ? 0 : exchange_bytes());
  const int room = (sm_bytes / blocks() - reserved) / stage_bytes(shape);
  return static_cast<int>(
      std::min<std::int64_t>({room, 12,
                              splits > 1 ? ceil_divide(shape.steps(), splits)
                                         : 4 * shape.steps() + (shape.residual ? 8 : 0)}));
}

double HopperTiling::cost(const HopperShape& shape, const Gpu& gpu) const {
  const double area = tile.rows * tile.columns;
  const double read_bytes =
      (tile.rows + static_cast<double>(tile.columns) / pair) * shape.row_bytes;
  const double per_step = std::max({area * shape.row_bytes / 4096, read_bytes / 40, 100.0});
  const double exchanging = splits == 1 ? 0 : 900 + (exchanges_in_ring() ? area / 6 : 0);
  const double finishing = area / (tile.blocks > 1 ? 24 : 12) + exchanging;
  const auto waves = static_cast<double>(ceil_divide(tile_count(shape) * splits, gpu.sm_count));
  if (pair > 1 && waves <= tile.blocks) return std::numeric_limits<double>::infinity();
  return waves * (static_cast<double>(ceil_divide(shape.steps(), splits)) * per_step + finishing);
}

std::vector<HopperTiling> ranked_tilings(const HopperShape& shape, const Gpu& gpu, bool is_long) {
  std::vector<HopperTile> all(tiles.begin(), tiles.end());
  if (is_long) all.insert(all.end(), long_tiles.begin(), long_tiles.end());
  std::vector<HopperTiling> tilings;
  for (const HopperTile& tile : all) {
    tilings.push_back({tile, 1});
    // Measured: a pair pays only on plain matrices, and only if each block takes several tiles.
    if (shape.axes.empty() && tile.rows >= 128 && tile.columns >= 128)
      tilings.push_back({tile, 1, 2});
    for (const int splits : {2, 3, 4, 8}) {
      if (tile.rows * tile.columns <= 8192 && shape.steps() >= std::int64_t{2} * splits)
        tilings.push_back({tile, splits});
    }
  }
  std::ranges::stable_sort(tilings, {},
                           [&](const HopperTiling& tiling) { return tiling.cost(shape, gpu); });
  return tilings;
}

void add_deep_tiling(std::vector<HopperTiling>& ranked, const HopperShape& shape, const Gpu& gpu) {
  constexpr int least_steps = 16;
  const auto best = std::ranges::find(ranked, 1, &HopperTiling::splits);
  if (best->tile.blocks == 1 || best->tile_count(shape) > gpu.sm_count ||
      shape.steps() < least_steps)
    return;
  ranked.insert(ranked.begin() + 1, HopperTiling{best->tile, 1, best->pair, true});
}

void add_large_splits(std::vector<HopperTiling>& ranked, const HopperShape& shape, const Gpu& gpu) {
  constexpr std::int64_t least_steps = 12;
  constexpr std::ptrdiff_t most_timed = 2;
  std::vector<HopperTiling> splittings;
  for (const HopperTiling& whole : ranked) {
    for (const int splits : {2, 3, 4, 5, 6, 8}) {
      // A cluster must lie within one part of the chip, which leaves some SMs over.
      const int sms = splits > 2 ? gpu.sm_count * 17 / 20 : gpu.sm_count;
      if (whole.tile.is_lone() && whole.pair == 1 && whole.tile_count(shape) * splits <= sms &&
          shape.steps() >= least_steps * splits)
        splittings.push_back({whole.tile, splits});
    }
  }
  const auto cost = [&](const HopperTiling& tiling) { return tiling.cost(shape, gpu); };
  std::ranges::stable_sort(splittings, {}, cost);
  const auto promising = std::ranges::count_if(
      splittings, [&](const HopperTiling& tiling) { return cost(tiling) < cost(ranked.front()); });
  const auto rest = splittings.begin() + std::min(promising, most_timed);
  ranked.insert(ranked.begin() + 1, splittings.begin(), rest);
  ranked.insert(ranked.end(), rest, splittings.end());
}

void add_turns(std::vector<HopperTiling>& ranked, const HopperShape& shape, const Gpu& gpu) {
  const HopperTiling turns{{128, 128, 2, 1, true}, 1, shape.axes.empty() ? 2 : 1};
  if (turns.tile_count(shape) >= std::int64_t{2} * gpu.sm_count &&
      shape.steps() >= (shape.residual && shape.addend_steps == 0 ? 12 : 4))
    ranked.insert(ranked.begin() + 1, turns);
}

}  // namespace tenon::cuda

// Packed weights for more rows than `gemv` suits, but too few to repay writing the weights out.
#include <algorithm>
#include <map>

#include "base/checked.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/packed/packed.h"
#include "cuda/candidates/split_depth.h"

namespace tenon::cuda {
namespace {

struct PackedTiling {
  static constexpr int stages = 2;

  int rows, warps;
  /// Whether several blocks share the depth of a tile.
  bool is_split = false;

  std::string name() const {
    return fmt::format("packed {}{}x{}", is_split ? "split " : "", rows, 32 * warps);
  }
  int shared_bytes(int depth) const { return stages * rows * (2 * depth + 64); }
  int blocks_per_sm() const { return (rows <= 32 ? 16 : rows <= 64 ? 12 : 8) / warps; }
  std::int64_t tiles(const ProductSize& size) const {
    return ceil_divide(size.rows, rows) * ceil_divide(size.columns, std::int64_t{32} * warps);
  }
  std::int64_t parts(const ProductSize& size, int depth, const Gpu& gpu) const {
    return is_split ? depth_parts(tiles(size), size.depth / depth,
                                  std::int64_t{gpu.sm_count} * blocks_per_sm())
                    : 1;
  }

  /// Cycles on the busiest SM, roughly: it only has to put good tilings near the front.
  double cost(const ProductSize& size, int depth, const Gpu& gpu) const {
    const std::int64_t splits = parts(size, depth, gpu);
    const std::int64_t blocks = ceil_divide(tiles(size) * splits, gpu.sm_count);
    const auto steps = static_cast<double>(ceil_divide(size.depth / depth, splits));
    const double per_step = warps * depth * (rows / 36.0 + 0.5) + rows * depth / 10.0;
    const auto waves = static_cast<double>(ceil_divide(blocks, blocks_per_sm()));
    const double adding =
        3000 + static_cast<double>(size.results() * splits) / (3.0 * gpu.sm_count);
    return steps * (static_cast<double>(blocks) * per_step + waves * 700) + (is_split ? adding : 0);
  }
};

Offers<PackedTiling> list_packed_tiles(const StepContext& step) {
  constexpr std::int64_t fewest_rows = 9, most_rows = 384;
  constexpr std::size_t timed = 3;
  const std::optional<int> depth = packed_step(step);
  const ProductSize size = product_size(step);
  if (!depth || size.rows < fewest_rows || size.rows > most_rows) return {};
  std::multimap<double, PackedTiling> ranked;
  for (const int rows : {16, 32, 48, 64, 96, 128}) {
    for (const PackedTiling& tiling :
         {PackedTiling{rows, 4}, {rows, 8}, {rows, 4, true}, {rows, 8, true}}) {
      if (tiling.is_split == (tiling.parts(size, *depth, step.gpu()) > 1))
        ranked.emplace(tiling.cost(size, *depth, step.gpu()), tiling);
    }
  }
  Offers<PackedTiling> offers;
  for (const auto& [cost, tiling] : ranked) offers.push_back({tiling, offers.size() >= timed});
  return offers;
}

std::optional<Launches> build_packed_tiles(StepContext& step, const PackedTiling& tiling) {
  const std::optional<int> depth = packed_step(step);
  if (!depth) return std::nullopt;
  const ProductSize size = product_size(step);
  const int width = product_width(step, 4);
  const LaunchShape shape{{tiling.tiles(size), tiling.parts(size, *depth, step.gpu())},
                          {32 * tiling.warps, 1},
                          tiling.shared_bytes(*depth)};
  std::optional<Launches> launches = one_kernel(step, tiling.name(), shape, [&] {
    KernelWriter writer(step);
    write_split(writer, tiling.is_split);
    write_product_problem(writer, width, false);
    write_streamed_weights(writer);
    return writer.finish({"packed_tiles.cuh",
                          "packed_tiles",
                          {tiling.rows, tiling.warps, PackedTiling::stages},
                          32 * tiling.warps,
                          tiling.blocks_per_sm()});
  });
  if (launches && tiling.is_split) add_partial_sums(step, width, *launches);
  return launches;
}

}  // namespace

extern const Family packed_tiles_family{
    .takes = StepKind::product,
    .list = listed_by<list_packed_tiles>,
    .build = built_by<build_packed_tiles>,
};

}  // namespace tenon::cuda

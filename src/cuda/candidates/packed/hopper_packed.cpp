// Packed weights for tens to hundreds of rows on Hopper: kernels/product/hopper_packed.cuh.
#include <algorithm>
#include <map>

#include "base/checked.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/hopper/hopper.h"
#include "cuda/candidates/packed/packed.h"
#include "cuda/candidates/split_depth.h"
#include "cuda/driver/tma_descriptor.h"

namespace tenon::cuda {
namespace {

struct WarpgroupTiling {
  int rows, groups;
  /// Whether several blocks share the depth of a tile.
  bool is_split = false;

  std::string name() const {
    return fmt::format("packed wgmma {}{}x{}", is_split ? "split " : "", rows, 64 * groups);
  }
  int registers() const { return rows / 2 + 80; }
  int blocks_per_sm() const { return 512 / registers() / groups; }
  int stages(int depth, const Gpu& gpu) const {
    const int room =
        gpu.architecture.shared_bytes_per_sm / blocks_per_sm() - 3 * static_shared_bytes;
    return std::min(room / (2 * rows * depth), 6);
  }
  std::int64_t tiles(const ProductSize& size) const {
    return ceil_divide(size.rows, rows) * ceil_divide(size.columns, std::int64_t{64} * groups);
  }
  std::int64_t parts(const ProductSize& size, int depth, const Gpu& gpu) const {
    const std::int64_t room = std::int64_t{gpu.sm_count} * blocks_per_sm();
    return is_split ? depth_parts(tiles(size), size.depth / depth, room) : 1;
  }

  /// Cycles on the busiest SM, roughly: it only has to put good tilings near the front.
  double cost(const ProductSize& size, int depth, const Gpu& gpu) const {
    const std::int64_t splits = parts(size, depth, gpu);
    const std::int64_t blocks = ceil_divide(tiles(size) * splits, gpu.sm_count);
    const auto waves = static_cast<double>(ceil_divide(blocks, blocks_per_sm()));
    const double multiplying = rows * depth / 32.0;
    const double per_block = std::max(groups * std::max(multiplying, 250.0), rows * depth / 16.0);
    const double per_step =
        std::max(static_cast<double>(blocks) * per_block, waves * (multiplying + 500));
    const double adding =
        3000 + static_cast<double>(size.results() * splits) / (2.0 * gpu.sm_count);
    return static_cast<double>(ceil_divide(size.depth / depth, splits)) * per_step +
           waves * (2500 + 5 * rows * groups) + (is_split ? adding : 0);
  }
};

Offers<WarpgroupTiling> list_hopper_packed(const StepContext& step) {
  constexpr std::int64_t fewest_rows = 17, most_rows = 1024;
  constexpr std::size_t timed = 4;
  const std::optional<int> depth = step.is_hopper() ? packed_step(step) : std::nullopt;
  if (!depth) return {};
  const ProductSize size = product_size(step);
  if (size.rows < fewest_rows || size.rows > most_rows) return {};
  std::multimap<double, WarpgroupTiling> ranked;
  for (const int rows : {32, 48, 64, 96, 128, 176, 256}) {
    for (const int groups : {2, 3, 4}) {
      for (const WarpgroupTiling& tiling : {WarpgroupTiling{rows, groups}, {rows, groups, true}}) {
        if (tiling.blocks_per_sm() > 0 &&
            tiling.is_split == (tiling.parts(size, *depth, step.gpu()) > 1))
          ranked.emplace(tiling.cost(size, *depth, step.gpu()), tiling);
      }
    }
  }
  Offers<WarpgroupTiling> offers;
  for (const auto& [cost, tiling] : ranked) offers.push_back({tiling, offers.size() >= timed});
  return offers;
}

/// Its first word is the copy that it makes.
Launch ordering_launch(StepContext& step) {
  constexpr int threads = 128, per_thread = 32;
  const ProductSize size = product_size(step);
  const auto generate = [&] {
    KernelWriter writer(step);
    writer.member("uint32*", "ordered",
                  writer.pointer("uint32", [](StepContext&) { return Word(); }));
    write_product_problem(writer, product_width(step, 2), false);
    write_streamed_weights(writer);
    return writer.finish({"hopper_packed.cuh", "order_input", {}, threads});
  };
  Launch launch =
      step.launch("order input", generate,
                  {{ceil_divide(size.rows * size.depth / per_thread, threads), 1}, {threads, 1}});
  launch.words[0] = step.scratch(size.rows * size.depth * step.element_bytes());
  return launch;
}

std::optional<Launches> build_hopper_packed(StepContext& step, const WarpgroupTiling& tiling) {
  const std::optional<int> depth = packed_step(step);
  if (!depth) return std::nullopt;
  const ProductSize size = product_size(step);
  const int width = product_width(step, 2), stages = tiling.stages(*depth, step.gpu());
  const auto generate = [&] {
    KernelWriter writer(step);
    write_split(writer, tiling.is_split);
    write_product_problem(writer, width, false);
    write_streamed_weights(writer);
    write_register_product(writer, "multiply_add", tiling.rows, false);
    return writer.finish({"hopper_packed.cuh",
                          "hopper_packed",
                          {tiling.rows, tiling.groups, stages},
                          128 * tiling.groups,
                          tiling.blocks_per_sm(),
                          1});
  };
  Launches launches{ordering_launch(step)};
  launches.push_back(step.launch(tiling.name(), generate,
                                 {{tiling.tiles(size), tiling.parts(size, *depth, step.gpu())},
                                  {128 * tiling.groups, 1},
                                  stages * (2 * tiling.rows * *depth + 16)}));
  launches[1].descriptors = {box_descriptor(step.gpu(), launches[0].words[0], step.element(),
                                            {size.depth, size.rows}, {size.depth},
                                            {64, tiling.rows})};
  if (tiling.is_split) add_partial_sums(step, width, launches);
  return launches;
}

}  // namespace

extern const Family hopper_packed_family{
    .takes = StepKind::product,
    .list = listed_by<list_hopper_packed>,
    .build = built_by<build_hopper_packed>,
};

}  // namespace tenon::cuda

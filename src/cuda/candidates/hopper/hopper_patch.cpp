#include <algorithm>
#include <array>

#include "base/checked.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/hopper/hopper.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/driver/tma_descriptor.h"

namespace tenon::cuda {
namespace {

struct Tiling {
  /// Squares of 8x8 pixels in a patch.
  int tiles;
  int columns;
  /// Warpgroups, each with its own patches.
  int groups;

  std::string name() const { return fmt::format("patch {}x{} g{}", 64 * tiles, columns, groups); }
  int run(const StepContext& step) const { return std::min(usual_run(step), columns / 4); }
};

constexpr std::array tilings = std::to_array<Tiling>({{2, 16, 3},
                                                      {1, 16, 4},
                                                      {2, 64, 3},
                                                      {1, 64, 3},
                                                      {2, 64, 2},
                                                      {1, 128, 2},
                                                      {1, 64, 2},
                                                      {2, 32, 3},
                                                      {1, 32, 4},
                                                      {4, 32, 2},
                                                      {1, 32, 2}});

struct Geometry {
  /// [batch, z, y, x, channels], with a z of 1 for an image.
  Dims input;
  int taps_y, taps_x;
  int depth, element_bytes;
  std::int64_t filter_depth;
  /// Of the output.
  std::int64_t planes, height, width, columns;

  int stage_bytes(const Tiling& tiling) const {
    return static_cast<int>(
        round_up((8 + taps_y - 1) * (8 * tiling.tiles + taps_x - 1) * depth * element_bytes, 1024));
  }
  std::int64_t filter_bytes(const Tiling& tiling) const {
    return filter_depth * tiling.columns * element_bytes;
  }
  std::int64_t patches(const Tiling& tiling) const {
    return planes * ceil_divide(height, 8) * ceil_divide(width, std::int64_t{8} * tiling.tiles);
  }
};

std::optional<Geometry> geometry_of(const StepContext& step) {
  constexpr std::int64_t most_taps = 7;
  const ir::Node& node = step.anchor();
  if (node.op != ir::Op::convolution || !suits_hopper(step) ||
      node.attributes.integer("groups") != 1)
    return std::nullopt;
  const std::vector<ir::WindowAxis> axes = ir::window_axes(step.sizing.call(node));
  const auto is_dense = [](const ir::WindowAxis& axis) {
    return axis.stride == 1 && axis.dilation == 1 && axis.taps.number() <= most_taps;
  };
  if (axes.size() < 2 || !std::ranges::all_of(axes, is_dense) || matrix_strides(step, 0))
    return std::nullopt;
  Dims input = step.sizing.dims(node.inputs[0]);
  if (axes.size() == 2) input.insert(input.begin() + 1, 1);
  const ProductSize size = product_size(step);
  const std::int64_t channels = input.back();
  const int depth = depth_for(step);
  const ir::WindowAxis& y = axes[axes.size() - 2];
  const ir::WindowAxis& x = axes.back();
  return Geometry{input,
                  static_cast<int>(y.taps.number()),
                  static_cast<int>(x.taps.number()),
                  depth,
                  step.element_bytes(),
                  size.depth / channels * ceil_divide(channels, depth) * depth,
                  size.rows / (y.output * x.output).number(),
                  y.output.number(),
                  x.output.number(),
                  size.columns};
}

/// Fewer than two means that the tiling does not fit.
int stages_for(const Geometry& geometry, const Tiling& tiling, const Gpu& gpu) {
  const std::int64_t room =
      gpu.shared_bytes_per_block - 2 * static_shared_bytes - geometry.filter_bytes(tiling);
  return static_cast<int>(
      std::min<std::int64_t>(room / (tiling.groups * geometry.stage_bytes(tiling)), 4));
}

Launch launch_of(StepContext& step, const Geometry& geometry, const Tiling& tiling) {
  const int stages = stages_for(geometry, tiling, step.gpu());
  const int threads = 160 * tiling.groups;
  const std::int64_t column_tiles = ceil_divide(geometry.columns, tiling.columns);
  const std::int64_t blocks =
      std::clamp<std::int64_t>(step.gpu().sm_count / column_tiles, 1, geometry.patches(tiling));
  const auto shared_bytes = static_cast<int>(geometry.filter_bytes(tiling)) +
                            tiling.groups * stages * (geometry.stage_bytes(tiling) + 16) + 8;
  const auto generate = [&] {
    KernelWriter writer(step);
    writer.has_spare_registers = tiling.tiles * tiling.columns <= 64 || tiling.groups <= 2;
    write_hopper_problem(writer, tiling.columns, tiling.run(step));
    return writer.finish({"hopper_patch.cuh",
                          "hopper_patch",
                          {tiling.tiles, tiling.columns, geometry.depth, tiling.groups, stages,
                           geometry.taps_y, geometry.taps_x},
                          threads,
                          1,
                          2});
  };
  Launch launch = step.launch(tiling.name(), generate,
                              {{blocks * column_tiles, 1}, {threads, 1}, shared_bytes});
  launch.descriptors = {
      image_descriptor(
          step.gpu(), step.view_address(0), step.element(), geometry.input, pixel_pitch(step),
          {geometry.depth, 8 * tiling.tiles + geometry.taps_x - 1, 8 + geometry.taps_y - 1, 1, 1}),
      weight_descriptor(step, geometry.depth, tiling.columns, tiling.run(step))};
  return launch;
}

Offers<Tiling> list(const StepContext& step) {
  constexpr int timed = 4;
  const std::optional<Geometry> geometry = geometry_of(step);
  if (!geometry) return {};
  Offers<Tiling> offers;
  int promising = 0;
  for (const Tiling& tiling : tilings) {
    const bool is_too_narrow = tiling.columns < 32 && tiling.columns < geometry->columns;
    if (is_too_narrow || stages_for(*geometry, tiling, step.gpu()) < 2) continue;
    const bool is_promising =
        tiling.columns < geometry->columns + 32 &&
        geometry->patches(tiling) * ceil_divide(geometry->columns, tiling.columns) >=
            step.gpu().sm_count / 3;
    offers.push_back({tiling, !is_promising || promising++ >= timed});
  }
  return offers;
}

std::optional<Launches> build(StepContext& step, const Tiling& tiling) {
  const std::optional<Geometry> geometry = geometry_of(step);
  if (!geometry) return std::nullopt;
  return Launches{launch_of(step, *geometry, tiling)};
}

}  // namespace

extern const Family patch_family{
    .takes = StepKind::product,
    .list = listed_by<list>,
    .build = built_by<build>,
};

}  // namespace tenon::cuda

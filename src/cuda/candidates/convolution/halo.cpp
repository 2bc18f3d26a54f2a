// Convolutions with few channels to a group, or few results, on the tensor cores.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/convolution/depthwise_tile.h"
#include "cuda/candidates/convolution/halo_tiling.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/epilogue.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {
namespace {

std::optional<HaloProblem> halo_problem(const StepContext& step) {
  constexpr std::int64_t most_stride = 4, most_reach = 1 << 10, most_weights = 1 << 23;
  const ir::Node& node = step.anchor();
  if (node.op != ir::Op::convolution || !is_half(step.element()) || !step.has_tensor_cores() ||
      !step.graph().is_constant(node.inputs[1]) || step.sizing.count(node.inputs[1]) > most_weights)
    return std::nullopt;
  std::vector<ir::WindowAxis> axes = ir::window_axes(step.sizing.call(node));
  const auto is_near = [](const ir::WindowAxis& axis) {
    return axis.stride <= most_stride && axis.taps.number() * axis.dilation <= most_reach;
  };
  if (!std::ranges::all_of(axes, is_near)) return std::nullopt;
  axes.insert(axes.begin(), 3 - axes.size(), {1, 1, 1, 0, 0, 1, 1});
  const ir::WindowAxis &y = axes[1], &x = axes[2];
  const std::int64_t dilation = y.taps == 1 ? y.stride : y.dilation;
  const std::int64_t common = std::gcd(y.stride, dilation);
  const ProductSize size = product_size(step);
  const int folds =
      size.batches == 1 && size.columns <= 4 && y.taps.number() >= 4 * y.stride ? 2 : 1;
  const auto small = [](const ir::Size& number) { return static_cast<int>(number.number()); };
  return HaloProblem{.groups = small(size.batches),
                     .inputs = small(step.sizing.dims(node.inputs[1]).back()),
                     .outputs = small(size.columns),
                     .taps_z = small(axes[0].taps),
                     .taps_y = small(y.taps + (folds - 1) * y.stride / common),
                     .taps_x = small(x.taps),
                     .step_y = small(dilation / common),
                     .stride_y = small(folds * y.stride / common),
                     .dilation_y = small(dilation),
                     .stride_x = small(x.stride),
                     .dilation_x = small(x.dilation),
                     .folds = folds,
                     .stride_z = small(axes[0].stride),
                     .dilation_z = small(axes[0].dilation),
                     .batch = step.sizing.dims(node.output()).front(),
                     .depth = axes[0].output.number(),
                     .height = y.output.number(),
                     .width = x.output.number()};
}

/// The filter of a pair of lines, as if it had 8 outputs.
Tensor folded_filter(const Tensor& filter, const HaloProblem& problem) {
  const int shift = problem.stride_y / 2, line = problem.taps_x * problem.inputs;
  const int plane = (problem.taps_y - shift) * line;
  Tensor result(filter.dtype(), {8, problem.taps_z, problem.taps_y, line});
  std::fill_n(result.data<std::uint16_t>(), result.size(), 0);
  for (const int fold : {0, 1}) {
    for (int i = 0; i < problem.outputs * problem.taps_z; ++i) {
      const std::int64_t first = (4 * fold * problem.taps_z + i) * problem.taps_y + fold * shift;
      std::copy_n(filter.data<std::uint16_t>() + std::int64_t{i} * plane, plane,
                  result.data<std::uint16_t>() + first * line);
    }
  }
  return result;
}

/// The weights as mma.sync wants them in each lane, in the order in which a strip takes them.
Tensor halo_fragments(const Tensor& filter, const HaloProblem& problem, const HaloTiling& tiling) {
  if (problem.folds > 1) {
    HaloProblem pairs = problem;
    pairs.outputs = 8;
    pairs.folds = 1;
    return halo_fragments(folded_filter(filter, problem), pairs, tiling);
  }
  const HaloLayout layout(problem, tiling);
  const HaloStrips& strips = layout.strips;
  const int fragment = 4 * strips.slots, rounds = problem.taps_z / tiling.planes;
  Tensor result(filter.dtype(), {strips.count, rounds, layout.stages, layout.pairs, tiling.planes,
                                 problem.taps_y, tiling.blocks, fragment});
  auto* const to = result.data<std::uint16_t>();
  std::fill_n(to, result.size(), 0);
  const auto* from = filter.data<std::uint16_t>();
  for (int strip = 0; strip < strips.count; ++strip) {
    const int first = strips.first_column(strip);
    for (int column = 0; column < strips.first_column(strip + 1) - first; ++column) {
      const int edge =
          (first + column) / problem.outputs * problem.inputs - 8 * strips.first_chunk(strip);
      for (int tap = 0; tap < problem.taps_z * problem.taps_y * problem.taps_x; ++tap) {
        const int x = tap % problem.taps_x, y = tap / problem.taps_x % problem.taps_y;
        const int z = tap / problem.taps_x / problem.taps_y;
        const std::int64_t plane = std::int64_t{strip} * rounds + z / tiling.planes;
        for (int channel = edge; channel < edge + problem.inputs; ++channel) {
          const int entry = x * tiling.chunks + channel / 8 % tiling.chunks;
          const std::int64_t pair =
              (plane * layout.stages + channel / 8 / tiling.chunks) * layout.pairs + entry / 2;
          const int lane = column % 8 * 4 + channel % 8 / 2;
          const int slot = std::popcount(strips.used_lanes & ((1U << lane) - 1));
          const std::int64_t line = (pair * tiling.planes + z % tiling.planes) * problem.taps_y + y;
          to[(line * tiling.blocks + column / 8) * fragment + 4 * slot + entry % 2 * 2 +
             channel % 2] = *from++;
        }
      }
    }
  }
  return result;
}

Kernel write_halo(const StepContext& step, const HaloProblem& problem, const HaloTiling& tiling) {
  const HaloLayout layout(problem, tiling);
  const HaloStrips& strips = layout.strips;
  KernelWriter writer(step);
  writer.member("auto", "fragments", writer.pointer("uint2", [](StepContext&) { return Word(); }));
  writer.member("Index", "run", writer.size(std::nullopt, [](const StepContext&) { return 0; }));
  write_product_problem(writer, epilogue_width(step, layout.width));
  write_operand_end(writer, 0);
  const std::vector<std::pair<std::string_view, int>> numbers{
      {"inputs", problem.groups * problem.inputs},
      {"outputs", strips.all_outputs},
      {"taps_y", problem.taps_y},
      {"taps_x", problem.taps_x},
      {"step_y", problem.step_y},
      {"stride_y", problem.stride_y},
      {"dilation_y", problem.dilation_y},
      {"stride_x", problem.stride_x},
      {"dilation_x", problem.dilation_x},
      {"down", tiling.down},
      {"across", tiling.across},
      {"blocks", tiling.blocks},
      {"warps_down", tiling.warps_down},
      {"warps_across", tiling.warps_across},
      {"warps_deep", tiling.warps_deep},
      {"chunks", tiling.chunks},
      {"folds", problem.folds},
      {"planes", tiling.planes},
      {"slots", strips.slots},
      {"strips", strips.count},
      {"bundle_inputs", strips.bundle_inputs},
      {"bundle_outputs", strips.bundle_outputs},
      {"bundle_strips", strips.bundle_strips},
      {"stages", layout.stages},
      {"slab", layout.slab},
      {"block_columns", layout.block_columns}};
  writer.line("struct Halo {{");
  for (const auto& [name, number] : numbers)
    writer.line("static constexpr int {} = {};", name, number);
  writer.line("static constexpr uint32 used_lanes = {}u; }};", strips.used_lanes);
  return writer.finish(
      {"halo.cuh", "halo", {}, tiling.threads(), layout.blocks_per_sm(step.gpu().architecture)});
}

/// Whether the other families leave enough to gain that it is worth compiling.
bool is_promising(const HaloProblem& problem, const StepContext& step) {
  constexpr int few_outputs = 48;
  constexpr std::size_t most_patch_filter = 5 << 10;
  // Nothing else reads such groups on the tensor cores.
  if (problem.groups > 1 && problem.inputs > 8 && problem.inputs % 8 != 0) return true;
  const int taps = problem.taps_z * problem.taps_y * problem.taps_x;
  const std::int64_t moved =
      step.sizing.count(step.anchor().inputs[0]) + step.sizing.count(step.anchor().output());
  const std::int64_t products =
      step.sizing.count(step.anchor().output()) / 256 * taps * problem.inputs;
  if (std::max(moved, products) < std::int64_t{step.gpu().sm_count} * 16384) return false;
  if (problem.groups > 1) return taps * problem.inputs > 9 && !depthwise_shape(step);
  const bool suits_patches =
      step.is_hopper() && problem.height > 1 &&
      std::max({problem.stride_x, problem.dilation_x, problem.stride_y, problem.step_y}) == 1 &&
      std::max(problem.taps_x, problem.taps_y) <= 7 &&
      step.sizing.bytes(step.anchor().inputs[1]) / problem.outputs <= most_patch_filter;
  return taps > 1 && problem.outputs <= few_outputs && !suits_patches;
}

Offers<HaloTiling> list_halo(const StepContext& step) {
  constexpr std::size_t timed = 3;
  const std::optional<HaloProblem> problem = halo_problem(step);
  if (!problem) return {};
  if (!is_promising(*problem, step) && !step.store.filter.prefers("halo rolling")) return {};
  Offers<HaloTiling> offers;
  for (const auto& [tiling, cycles] : rank_halo_tilings(*problem, step.gpu()))
    offers.push_back({tiling, offers.size() >= timed});
  return offers;
}

std::optional<Launches> build_halo(StepContext& step, const HaloTiling& tiling) {
  const std::optional<HaloProblem> problem = halo_problem(step);
  if (!problem) return std::nullopt;
  const HaloLayout layout(*problem, tiling);
  const HaloGrid grid = halo_grid(*problem, tiling, layout, step.gpu());
  Launch launch =
      step.launch(tiling.name(), [&] { return write_halo(step, *problem, tiling); },
                  {{grid.blocks, 1}, {tiling.threads(), 1}, static_cast<int>(layout.shared_bytes)});
  launch.words[1] = Word::number(grid.run);
  launch.words[0] =
      step.weights(step.anchor().inputs[1],
                   fmt::format("halo {} {} {} {} {} {}", problem->groups, problem->taps_y,
                               problem->folds, tiling.planes, tiling.blocks, tiling.chunks),
                   [&](const Tensor& filter) { return halo_fragments(filter, *problem, tiling); });
  return Launches{std::move(launch)};
}

}  // namespace

extern const Family halo_family{
    .takes = StepKind::product,
    .list = listed_by<list_halo>,
    .build = built_by<build_halo>,
};

}  // namespace tenon::cuda

#include "cuda/candidates/convolution/halo_tiling.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <optional>

#include "base/checked.h"
#include "cuda/launch.h"

namespace tenon::cuda {
namespace {

int whole_parts(int count, int part) { return (count + part - 1) / part; }

/// The cycles of an SM that one block takes of each of its units.
struct HaloLoad {
  double multiplying, in_shared_memory, fetching, issuing;
};

HaloLoad load_of(const HaloProblem& problem, const HaloTiling& tiling, const HaloLayout& layout) {
  const int slabs = problem.taps_z / tiling.planes;
  const double warps = tiling.threads() / 32.0, stages = slabs * layout.stages;
  const double rounds = warps * stages * layout.pairs,
               fragments = tiling.planes * problem.taps_y * tiling.blocks;
  const double products = rounds * fragments * tiling.down * tiling.across;
  const double loads =
      rounds * tiling.across * ((tiling.down - 1) * problem.stride_y + problem.taps_y);
  const auto pixels = static_cast<double>(layout.lines * layout.reach);
  const double chunks = stages * pixels * layout.slab;
  const double results =
      1.0 * problem.folds * tiling.height() * tiling.width() * layout.block_columns;
  const int inputs = problem.groups * problem.inputs;
  const bool is_aligned = inputs % 8 == 0;
  // A part of a pixel wastes some of the sectors at its ends.
  const auto with_waste = [](double bytes, double whole) { return std::min(bytes + 24, whole); };
  const double bytes =
      stages * pixels * with_waste(16.0 * layout.slab, 2.0 * inputs) +
      results / layout.block_columns *
          with_waste(2.0 * layout.block_columns, 2.0 * layout.strips.all_outputs) +
      8 * layout.strips.slots * fragments * stages * layout.pairs * tiling.warps_deep;
  return {1.6 * products,
          4 * loads + 2 * rounds * fragments + chunks / (is_aligned ? 4 : 2) + results / 12,
          bytes / 22,
          (products + loads + rounds * (fragments + 20) + 250 * warps) / 4 +
              (chunks * (is_aligned ? 25 : 50) + results * (8 + 30.0 / layout.width)) / 128};
}

double cycles_of(const HaloProblem& problem, const HaloTiling& tiling, const HaloLayout& layout,
                 const Gpu& gpu) {
  const auto [multiplying, in_shared_memory, fetching, issuing] = load_of(problem, tiling, layout);
  const double all = multiplying + in_shared_memory + fetching + issuing;
  const double busiest = std::max({multiplying, in_shared_memory, fetching, issuing});
  // A block does one thing after another, so only other blocks can hide its waits.
  const int stages = problem.taps_z / tiling.planes * layout.stages;
  const double alone = all + 1500 + stages * (1200 + 150.0 * layout.pairs);
  const HaloGrid grid = halo_grid(problem, tiling, layout, gpu);
  const std::int64_t blocks = ceil_divide(grid.blocks, gpu.sm_count);
  const std::int64_t waves = ceil_divide(blocks, layout.blocks_per_sm(gpu.architecture));
  // A round that only fills the sums has nothing to write.
  return (static_cast<double>(grid.run) + 0.7 * (tiling.planes - 1)) *
         (static_cast<double>(blocks) * busiest + static_cast<double>(waves) * alone);
}

/// The best way to make blocks of warps that each do this much.
std::optional<RankedHalo> best_block(const HaloProblem& problem, HaloTiling tiling,
                                     const Gpu& gpu) {
  constexpr std::array<std::array<int, 2>, 8> places{
      {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {1, 8}}};
  constexpr int most_chunks = 8;
  const HaloStrips strips(problem, tiling.blocks);
  std::optional<RankedHalo> best;
  for (const auto& [down, across] : places) {
    tiling.warps_down = down;
    tiling.warps_across = across;
    for (tiling.warps_deep = 1; tiling.warps_deep <= strips.count && tiling.threads() <= 256;
         ++tiling.warps_deep) {
      for (tiling.chunks = 1; tiling.chunks <= std::min(strips.band, most_chunks);
           ++tiling.chunks) {
        if (tiling.threads() < 96) continue;
        const HaloLayout layout(problem, tiling);
        if (layout.blocks_per_sm(gpu.architecture) == 0) continue;
        const double cycles = cycles_of(problem, tiling, layout, gpu);
        if (!best || cycles < best->cycles) best = {tiling, cycles};
      }
    }
  }
  return best;
}

}  // namespace

std::string HaloTiling::name() const {
  return fmt::format("halo {}{}x{}x{} w{}x{}x{} /{}", planes > 1 ? "rolling " : "", down,
                     16 * across, 8 * blocks, warps_down, warps_across, warps_deep, 8 * chunks);
}

HaloStrips::HaloStrips(const HaloProblem& problem, int blocks)
    : columns(8 * blocks), all_outputs(problem.groups * problem.outputs) {
  const int groups = std::clamp(columns / problem.outputs, 1, problem.groups);
  const int bundles = whole_parts(problem.groups, groups);
  bundle_inputs = groups * problem.inputs;
  bundle_outputs = groups * problem.outputs;
  bundle_strips = whole_parts(bundle_outputs, columns);
  count = bundles * bundle_strips;
  for (int bundle = 0; bundle < std::min(bundles, 8); ++bundle)
    band = std::max(band, whole_parts(bundle * bundle_inputs % 8 + bundle_inputs, 8));
  if (blocks > 1 || bundle_inputs != 8 || bundle_outputs != 8 || groups == 1) return;
  used_lanes = 0;
  for (int column = 0; column < 8; ++column) {
    const int first = column / problem.outputs * problem.inputs;
    for (int channel = first; channel < first + problem.inputs; ++channel)
      used_lanes |= 1U << (4 * column + channel / 2);
  }
  slots = std::popcount(used_lanes) + 1;
}

int HaloStrips::first_column(int strip) const {
  return std::min(strip / bundle_strips * bundle_outputs + strip % bundle_strips * columns,
                  all_outputs);
}

HaloLayout::HaloLayout(const HaloProblem& problem, const HaloTiling& tiling)
    : strips(problem, tiling.blocks),
      stages(whole_parts(strips.band, tiling.chunks)),
      pairs(whole_parts(problem.taps_x * tiling.chunks, 2)),
      width(std::gcd(8, strips.all_outputs)),
      lines((tiling.height() - 1) * problem.stride_y + problem.taps_y),
      reach((tiling.width() - 1) * problem.stride_x + (problem.taps_x - 1) * problem.dilation_x +
            1) {
  const int deep = tiling.warps_deep;
  // After so many strips, the blocks lie among the chunks as the first ones did.
  const int period = std::min(strips.count, 8 * strips.bundle_strips * deep);
  for (int first = 0; first < period; first += deep) {
    const int last = std::min(first + deep, strips.count) - 1;
    slab = std::max(slab, strips.first_chunk(last) - strips.first_chunk(first) + tiling.chunks);
    block_columns =
        std::max(block_columns, strips.first_column(last + 1) - strips.first_column(first));
    width = std::gcd(width, strips.first_column(first));
  }
  const std::int64_t inputs =
      lines * ceil_divide(reach, problem.stride_x) * problem.stride_x * 16 * (slab | 1);
  const std::int64_t sums = std::int64_t{4} * problem.folds * tiling.height() * tiling.width() *
                            (whole_parts(block_columns, 8) * 8 | 8);
  shared_bytes = tiling.planes > 1 ? inputs + sums : std::max(inputs, sums);
  const int fetching = problem.groups * problem.inputs % 8 == 0 ? 0 : 32;
  registers = std::int64_t{tiling.threads()} *
              (4 * tiling.planes * tiling.down * tiling.across * tiling.blocks +
               std::max(2 * tiling.planes * problem.taps_y * tiling.blocks, fetching) +
               (tiling.planes > 1 ? 52 : 40));
}

int HaloLayout::blocks_per_sm(const Architecture& architecture) const {
  if (shared_bytes + static_shared_bytes > architecture.shared_bytes_per_block) return 0;
  const int reserved = architecture.shared_bytes_per_sm - architecture.shared_bytes_per_block;
  return static_cast<int>(
      std::min<std::int64_t>({architecture.shared_bytes_per_sm / (shared_bytes + reserved),
                              architecture.registers_per_sm / registers, 8}));
}

HaloGrid halo_grid(const HaloProblem& problem, const HaloTiling& tiling, const HaloLayout& layout,
                   const Gpu& gpu) {
  constexpr std::int64_t most_runs = 32;
  const std::int64_t tiles =
      problem.batch * problem.step_y *
      ceil_divide(problem.height, std::int64_t{tiling.height()} * problem.folds * problem.step_y) *
      ceil_divide(problem.width, tiling.width()) *
      whole_parts(layout.strips.count, tiling.warps_deep);
  if (tiling.planes == 1) return {1, tiles * problem.depth};
  const std::int64_t length = ceil_divide(problem.depth, problem.dilation_z);
  const std::int64_t room = std::int64_t{gpu.sm_count} * layout.blocks_per_sm(gpu.architecture);
  const auto with_runs = [&](std::int64_t runs) {
    const std::int64_t run = ceil_divide(length, runs);
    return HaloGrid{run, tiles * problem.dilation_z * ceil_divide(length, run)};
  };
  const auto rounds = [&](const HaloGrid& grid) {
    return ceil_divide(grid.blocks, room) * (grid.run + tiling.planes - 1);
  };
  HaloGrid best = with_runs(1);
  for (std::int64_t runs = 2; runs <= std::min(length, most_runs); ++runs) {
    if (rounds(with_runs(runs)) < rounds(best)) best = with_runs(runs);
  }
  return best;
}

std::vector<RankedHalo> rank_halo_tilings(const HaloProblem& problem, const Gpu& gpu) {
  constexpr int most_sums = 96, most_fragments = 32;
  const int most_planes = problem.stride_z == 1 ? problem.taps_z : 1;
  std::vector<RankedHalo> ranked;
  for (const int blocks : {1, 2, 3, 4, 5, 6}) {
    for (const int runs : {2, 4, 8, 16}) {
      const int down = problem.height == 1 ? 1 : std::min(runs, 8);
      for (int planes = 1; planes <= most_planes; planes += std::max(most_planes - 1, 1)) {
        if (4 * planes * runs * blocks > most_sums ||
            planes * problem.taps_y * blocks > most_fragments ||
            8 * blocks >= problem.groups * problem.outputs + 8)
          continue;
        if (const auto best =
                best_block(problem, {down, runs / down, blocks, 1, 1, 1, 1, planes}, gpu))
          ranked.push_back(*best);
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, &RankedHalo::cycles);
  return ranked;
}

}  // namespace tenon::cuda

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/split_depth.h"

namespace tenon::cuda {
namespace {

/// How the kernel gets the tiles of an operand.
enum class Loading {
  direct,      ///< Its depth is in aligned vectors.
  transposed,  ///< Its rows are, and ldmatrix turns them.
  packed,      ///< From a copy that a kernel before it makes.
};

struct MmaOperand {
  Loading loading;
  /// Whether those vectors are not aligned after all, and are cut out of two that are.
  bool is_shifted = false;

  int number() const { return 2 * static_cast<int>(loading) + (is_shifted ? 1 : 0); }
};

struct MmaProblem {
  /// With its depth in 16-bit elements.
  ProductSize size;
  std::array<MmaOperand, 2> operands;
};

struct MmaTiling {
  /// The depth is for 16-bit elements; TF32 gets half as many, and 8-bit types twice.
  int rows, columns, depth;
  int warps_down, warps_across, warps_deep;
  /// Whether several blocks share the depth of a tile.
  bool is_split = false;
  /// Whether operands that are not aligned are read where they are.
  bool shifts = false;

  std::string name() const {
    return fmt::format("mma {}{}{}x{}x{}", shifts ? "shifted " : "", is_split ? "split " : "", rows,
                       columns, depth);
  }
  bool copies_async(const Architecture& architecture) const {
    return !shifts && architecture.has(Architecture::async_copies);
  }
  int threads() const { return 32 * warps_down * warps_across * warps_deep; }
  int stage_bytes() const { return (rows + columns) * depth * 2; }
  std::int64_t steps(const ProductSize& size) const { return ceil_divide(size.depth, depth); }
  std::int64_t tiles(const ProductSize& size) const {
    return size.batches * ceil_divide(size.rows, rows) * ceil_divide(size.columns, columns);
  }

  /// The blocks for which an SM has registers.
  int blocks_by_registers(const Architecture& architecture) const {
    const int sums = rows * columns * warps_deep / threads();
    const int fragments = (rows / warps_down + columns / warps_across) / 2;
    const int held =
        copies_async(architecture) ? 0 : (shifts ? 3 : 1) * stage_bytes() / 4 / threads();
    return std::clamp(architecture.registers_per_sm / (threads() * (sums + fragments + held + 56)),
                      1, 4);
  }

  static int shared_bytes_for(int blocks, const Architecture& architecture) {
    return (architecture.shared_bytes_per_sm / blocks) -
           (architecture.shared_bytes_per_sm - architecture.shared_bytes_per_block);
  }

  int blocks_per_sm(const Architecture& architecture) const {
    const int fewest_stages = copies_async(architecture) ? 3 : 2;
    int blocks = blocks_by_registers(architecture);
    while (blocks > 1 && shared_bytes_for(blocks, architecture) < fewest_stages * stage_bytes())
      --blocks;
    return blocks;
  }

  /// Without asynchronous copies, registers are the third stage.
  int stages(const Architecture& architecture) const {
    if (!copies_async(architecture)) return 2;
    const int room = shared_bytes_for(blocks_per_sm(architecture), architecture);
    return std::clamp(room / stage_bytes(), 3, 5);
  }

  std::int64_t parts(const ProductSize& size, const Gpu& gpu) const {
    const std::int64_t room = gpu.sm_count * std::min(blocks_per_sm(gpu.architecture), 2);
    return is_split ? depth_parts(tiles(size), steps(size), room) : 1;
  }

  int shared_bytes(const ProductSize& size, const Gpu& gpu) const {
    const std::int64_t used = std::min<std::int64_t>(stages(gpu.architecture), steps(size));
    return std::max(static_cast<int>(used) * stage_bytes(), (warps_deep - 1) * rows * columns * 4);
  }

  bool fits(const MmaProblem& problem, const Gpu& gpu) const {
    const auto can_load = [&](std::size_t operand, unsigned length) {
      return problem.operands.at(operand).loading != Loading::transposed ||
             std::has_single_bit(length);
    };
    return can_load(0, rows) && can_load(1, columns) &&
           stages(gpu.architecture) * stage_bytes() + static_shared_bytes <=
               gpu.shared_bytes_per_block;
  }

  /// Cycles on the busiest SM, roughly: it only has to put good tilings near the front.
  double cost(const ProductSize& size, const Gpu& gpu) const {
    const std::int64_t splits = parts(size, gpu);
    if (is_split && splits == 1) return std::numeric_limits<double>::infinity();
    const auto own_steps = static_cast<double>(ceil_divide(steps(size), splits));
    const std::int64_t blocks = ceil_divide(tiles(size) * splits, gpu.sm_count);
    const double multiplying = rows * columns * depth / 1400.0;
    const double in_shared_memory =
        (stage_bytes() + 2.0 * depth * (rows * warps_across + columns * warps_down)) / 128;
    const double per_step = std::max({multiplying, in_shared_memory, stage_bytes() / 48.0}) + 20;
    const double busy =
        static_cast<double>(blocks) * (own_steps * per_step + rows * columns / 12.0);
    // A block that no other overlaps waits for memory, or else at its barrier.
    const double lone_step = std::max(700.0 / (stages(gpu.architecture) - 1), per_step + 200);
    const double waiting =
        static_cast<double>(ceil_divide(blocks, blocks_per_sm(gpu.architecture))) *
        (own_steps * lone_step + 1500 + rows * columns / 12.0);
    const double adding =
        3000 + static_cast<double>(size.results() * splits) / (3.0 * gpu.sm_count);
    return std::hypot(busy, waiting) / 1.2 + (is_split ? adding : 0);
  }
};

constexpr std::array mma_tilings = std::to_array<MmaTiling>({
    {128, 256, 32, 2, 4, 1},
    {128, 128, 32, 2, 2, 1},
    {128, 96, 32, 2, 2, 1},
    {256, 64, 32, 4, 1, 1},
    {128, 64, 32, 2, 2, 1},
    {128, 48, 32, 4, 1, 1},
    {128, 32, 32, 4, 1, 1},
    {128, 16, 32, 4, 1, 1},
    {64, 128, 32, 2, 2, 1},
    {64, 64, 64, 2, 2, 1},
    {64, 32, 64, 2, 1, 2},
    {32, 32, 128, 1, 2, 4},
    {16, 32, 256, 1, 1, 8},
    {128, 128, 32, 2, 2, 1, true},
    {64, 64, 64, 2, 2, 1, true},
    {32, 32, 128, 1, 2, 4, true},
});

/// For large products with few rows or columns, whose time is that of reading the other operand.
constexpr std::array narrow_mma_tilings = std::to_array<MmaTiling>({
    {16, 128, 32, 1, 4, 1},
    {32, 128, 32, 1, 4, 1},
    {64, 16, 64, 4, 1, 1},
    {16, 64, 64, 1, 4, 1},
    {64, 16, 64, 4, 1, 1, true},
    {16, 64, 64, 1, 4, 1, true},
});

std::optional<MmaOperand> mma_operand(const StepContext& step, std::size_t operand, bool shifts) {
  const int vector = 16 / step.element_bytes();
  const bool can_turn = is_half(step.element()) && step.has_tensor_cores();
  if (step.is_vectorizable(operand, vector)) return {{Loading::direct}};
  if (can_turn && has_row_vectors(step, operand, vector)) return {{Loading::transposed}};
  if (step.anchor().op != ir::Op::matmul && !matrix_strides(step, 0)) return std::nullopt;
  if (shifts) {
    if (step.view(operand).strides.back() == 1) return {{Loading::direct, true}};
    if (can_turn && has_row_vectors(step, operand, 1)) return {{Loading::transposed, true}};
    return std::nullopt;
  }
  // A copy must be read several times to be worth making.
  const ProductSize size = product_size(step);
  if (size.depth >= 16 && (operand == 0 ? size.columns : size.rows) >= 8)
    return {{Loading::packed}};
  return std::nullopt;
}

std::optional<MmaProblem> mma_problem(const StepContext& step, bool shifts) {
  return step.once(shifts ? 1 : 0, [&]() -> std::optional<MmaProblem> {
    if (!has_mma(step)) return std::nullopt;
    const auto left = mma_operand(step, 0, shifts), right = mma_operand(step, 1, shifts);
    if (!left || !right || shifts != (left->is_shifted || right->is_shifted)) return std::nullopt;
    ProductSize size = product_size(step);
    size.depth = ceil_divide(size.depth * step.element_bytes(), 2);
    return MmaProblem{size, {*left, *right}};
  });
}

/// Whether a pass over its tensors takes long enough to repay compiling a few more kernels.
bool moves_much(const StepContext& step) {
  const auto [batches, rows, columns, depth] = product_size(step);
  return step.anchor().op != ir::Op::packed_matmul &&
         static_cast<double>(batches) *
                 static_cast<double>(rows * columns + (rows + columns) * depth) >
             16384.0 * step.gpu().sm_count;
}

void add_mma_offers(const StepContext& step, bool shifts, Offers<MmaTiling>& offers) {
  const std::optional<MmaProblem> problem = mma_problem(step, shifts);
  if (!problem) return;
  const ProductSize& size = problem->size;
  std::vector<MmaTiling> tilings(mma_tilings.begin(), mma_tilings.end());
  const bool is_narrow = size.rows <= 32 || size.columns <= 16;
  const bool has_weights = step.graph().is_constant(step.group.views[1].base);
  if (is_narrow && (shifts || (!has_weights && moves_much(step))))
    tilings.insert(tilings.end(), narrow_mma_tilings.begin(), narrow_mma_tilings.end());
  std::multimap<double, MmaTiling> ranked;
  for (MmaTiling tiling : tilings) {
    tiling.shifts = shifts;
    // Volta's operands, and shifted ones, leave no registers for 64 x 64 sums in a warp.
    if ((shifts || !step.has_tensor_cores()) &&
        tiling.rows * tiling.columns >= 128 * tiling.threads())
      tiling.warps_across *= 2;
    if (tiling.threads() <= 256 && tiling.fits(*problem, step.gpu()))
      ranked.emplace(tiling.cost(size, step.gpu()), tiling);
  }
  int left = shifts ? 3 : 4;
  for (const auto& [cost, tiling] : ranked)
    offers.push_back({tiling, left-- <= 0 || cost > 1.5 * ranked.begin()->first});
}

Offers<MmaTiling> list_mma(const StepContext& step) {
  Offers<MmaTiling> offers;
  add_mma_offers(step, false, offers);
  // Where both operands are read many times, a copy costs less than shifting each time.
  const ProductSize size = product_size(step);
  const bool may_gain = offers.empty() || std::min(size.rows, size.columns) <= 128;
  if ((may_gain && moves_much(step)) || step.store.filter.prefers("mma shifted"))
    add_mma_offers(step, true, offers);
  return offers;
}

/// Writes the operand to scratch memory, which is the launch's first word.
Launch pack_launch(StepContext& step, std::size_t operand) {
  constexpr int threads = 128;
  const ProductSize size = product_size(step);
  const std::int64_t chunks = product(Dims{size.batches, operand == 0 ? size.rows : size.columns,
                                           ceil_divide(size.depth * step.element_bytes(), 16)});
  const auto generate = [&] {
    KernelWriter writer(step);
    writer.member("Chunk*", "packed", writer.pointer("Chunk", [](StepContext&) { return Word(); }));
    write_product_problem(writer, product_width(step, 2));
    writer.member("Index", "packed_rows", operand == 0 ? "product(p).rows" : "product(p).columns");
    writer.member("auto", "unpacked", operand == 0 ? "a(p, batch)" : "b(p, batch)", "Index batch");
    return writer.finish({"mma_tiles.cuh", "pack_operand", {}, threads});
  };
  Launch launch = step.launch(fmt::format("pack {}", operand), generate,
                              {{ceil_divide(chunks, threads), 1}, {threads, 1}});
  launch.words[0] = step.scratch(16 * chunks);
  return launch;
}

/// The addresses of packed operands are the arguments after that of the partial sums.
Kernel write_mma(const StepContext& step, const MmaProblem& problem, const MmaTiling& tiling,
                 int width) {
  KernelWriter writer(step);
  write_split(writer, tiling.is_split);
  std::array<std::string, 2> operands{"a(p, batch)", "b(p, batch)"};
  for (const std::size_t i : {0, 1}) {
    if (problem.operands.at(i).loading == Loading::packed)
      operands.at(i) = fmt::format("packed_matrix({}, batch, product(p).{}, product(p).depth)",
                                   writer.pointer("Element", [](StepContext&) { return Word(); }),
                                   i == 0 ? "rows" : "columns");
  }
  write_product_problem(writer, width);
  writer.member("auto", "left", operands[0], "Index batch");
  writer.member("auto", "right", operands[1], "Index batch");
  writer.line(
      "static constexpr bool transposes_left = {}, transposes_right = {}, loads_weights_early = "
      "has_constant_weights && {};",
      problem.operands[0].loading == Loading::transposed,
      problem.operands[1].loading == Loading::transposed,
      problem.operands[1].loading != Loading::packed);
  writer.line("static constexpr bool shifts_left = {}, shifts_right = {};",
              problem.operands[0].is_shifted, problem.operands[1].is_shifted);
  for (const std::size_t i : {0, 1}) {
    if (problem.operands.at(i).is_shifted) write_operand_end(writer, i);
  }
  const Architecture& architecture = step.gpu().architecture;
  return writer.finish(
      {"mma_product.cuh",
       "mma_product",
       {tiling.rows, tiling.columns, tiling.depth * 2 / step.element_bytes(), tiling.warps_down,
        tiling.warps_across, tiling.warps_deep, tiling.stages(architecture)},
       tiling.threads(),
       tiling.blocks_per_sm(architecture)});
}

std::optional<Launches> build_mma(StepContext& step, const MmaTiling& tiling) {
  const std::optional<MmaProblem> problem = mma_problem(step, tiling.shifts);
  if (!problem || !tiling.fits(*problem, step.gpu())) return std::nullopt;
  const auto& [size, operands] = *problem;
  const int run = operands[1].loading == Loading::transposed       ? 2
                  : tiling.columns / tiling.warps_across % 32 == 0 ? 8
                                                                   : 4;
  const int width = product_width(step, run);
  Launch multiplying = step.launch(
      fmt::format("{} {} {}", tiling.name(), operands[0].number(), operands[1].number()),
      [&] { return write_mma(step, *problem, tiling, width); },
      {{tiling.tiles(size), tiling.parts(size, step.gpu())},
       {tiling.threads(), 1},
       tiling.shared_bytes(size, step.gpu())});
  Launches launches;
  std::size_t word = tiling.is_split ? 1 : 0;
  for (const std::size_t operand : {0, 1}) {
    if (operands.at(operand).loading == Loading::packed)
      multiplying.words[word++] = launches.emplace_back(pack_launch(step, operand)).words[0];
  }
  launches.push_back(std::move(multiplying));
  if (tiling.is_split) add_partial_sums(step, product_width(step, 4), launches);
  return launches;
}

}  // namespace

extern const Family mma_family{
    .takes = StepKind::product,
    .list = listed_by<list_mma>,
    .build = built_by<build_mma>,
    .timed_behind_others = 1,
};

}  // namespace tenon::cuda

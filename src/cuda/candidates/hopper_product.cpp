#include <algorithm>
#include <array>
#include <bit>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/hopper.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/epilogue.h"
#include "cuda/driver/tma_descriptor.h"

namespace tenon::cuda {
namespace {

struct Tile {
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

constexpr std::array tiles = std::to_array<Tile>({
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
constexpr std::array long_tiles = std::to_array<Tile>({{128, 160, 2, 1}, {256, 160, 2, 1}});

/// The problem's depth is `taps` runs of `channels`, each taken `depth` at a time.
struct Shape {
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

/// Enough for an epilogue to keep its scales and biases.
constexpr int ample_registers = 64;

struct Tiling {
  Tile tile;
  int splits;
  /// 2 if two blocks share their weights.
  int pair = 1;
  /// Whether a block takes the whole of its SM's shared memory, for more stages.
  bool is_deep = false;
  bool is_joint = false;

  std::string name() const {
    return fmt::format("{}hopper {}x{}{}{} g{}{}", is_joint ? "joint " : "", tile.rows,
                       tile.columns, pair > 1 ? '*' : '/', splits * pair, tile.groups,
                       is_deep            ? " deep"
                       : tile.takes_turns ? " turns"
                                          : "");
  }
  int blocks() const { return is_deep ? 1 : tile.blocks; }
  int threads() const { return 128 * tile.groups + (tile.is_lone() ? 128 : 32); }
  int sums_per_thread() const {
    return tile.rows * tile.columns / (tile.takes_turns ? 128 : 128 * tile.groups);
  }
  /// Those that a thread has besides its sums. Each of an SM's four register files has whole warps.
  int spare_registers() const {
    constexpr int lone_registers = 232, per_lane_of_file = 512;
    return (tile.is_lone() ? lone_registers
                           : per_lane_of_file / ((threads() / 32 * blocks() + 3) / 4)) -
           sums_per_thread();
  }
  /// 16 results of a byte fill a store. In other tiles, their scales and biases spill registers.
  int run(const StepContext& step) const {
    const bool fills_stores = size_of(step.graph().dtype(step.group.output())) == 1 &&
                              splits == 1 &&
                              (tile.columns == 64 || (tile.is_lone() && tile.columns % 64 == 0)) &&
                              product_width(step, 16) == 16;
    return fills_stores ? 16 : splits > 1 ? 8 : usual_run(step);
  }
  std::int64_t tile_count(const Shape& shape) const {
    return pair * ceil_divide(shape.size.rows, std::int64_t{pair} * tile.rows) *
           ceil_divide(shape.size.columns, tile.columns);
  }
  int stage_bytes(const Shape& shape) const { return (tile.rows + tile.columns) * shape.row_bytes; }
  int exchange_bytes() const {
    return splits == 1 ? 0
                       : static_cast<int>(round_up(tile.rows * tile.columns / 256, splits)) * 1024;
  }

  /// The length of a row in a box of the residual, or 0 if the epilogue loads that itself.
  int box_bytes(const StepContext& step, const Shape& shape) const {
    if (!shape.residual || splits > 1 || tile.takes_turns || is_joint) return 0;
    const int run_bytes = run(step) * shape.residual_bytes;
    const unsigned most =
        std::min({128, tile.columns * shape.residual_bytes, stage_bytes(shape) / tile.rows});
    const auto bytes = static_cast<int>(std::bit_floor(most));
    return run_bytes <= 16 && 4 * run_bytes <= bytes && product_width(step, run(step)) == run(step)
               ? bytes
               : 0;
  }

  int stages(const Shape& shape, const Gpu& gpu) const {
    const int sm_bytes = gpu.architecture.shared_bytes_per_sm;
    const int room = (sm_bytes / blocks() - 3 * 1024 - exchange_bytes()) / stage_bytes(shape);
    return static_cast<int>(
        std::min<std::int64_t>({room, 12,
                                splits > 1 ? ceil_divide(shape.steps(), splits)
                                           : 4 * shape.steps() + (shape.residual ? 8 : 0)}));
  }

  int shared_bytes(const Shape& shape, const Gpu& gpu) const {
    return stages(shape, gpu) * (stage_bytes(shape) + 16) + exchange_bytes();
  }

  /// Cycles on the busiest SM, roughly: it only has to put good tilings near the front.
  double cost(const Shape& shape, const Gpu& gpu) const {
    const double area = tile.rows * tile.columns;
    const double read_bytes =
        (tile.rows + static_cast<double>(tile.columns) / pair) * shape.row_bytes;
    const double per_step = std::max({area * shape.row_bytes / 4096, read_bytes / 40, 100.0});
    const double finishing = area / (tile.blocks > 1 ? 24 : 12) + (splits > 1 ? 900 : 0);
    const auto waves = static_cast<double>(ceil_divide(tile_count(shape) * splits, gpu.sm_count));
    if (pair > 1 && waves <= tile.blocks) return std::numeric_limits<double>::infinity();
    return waves * (static_cast<double>(ceil_divide(shape.steps(), splits)) * per_step + finishing);
  }
};

std::optional<Shape> shape_of(const StepContext& step) {
  const ProductSize size = product_size(step);
  if (!suits_hopper(step) || size.batches != 1) return std::nullopt;
  const std::int64_t channels = weight_channels(step);
  const int depth = depth_for(step);
  Shape shape{size, channels, size.depth / channels, depth, depth * step.element_bytes(), {}};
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

/// Shows `visit` the address of one element in each operand of the epilogue that is as large as the
/// result.
void write_residuals(KernelWriter& writer) {
  const StepContext& step = writer.step();
  const ir::Shape& shape = step.graph().shape(step.anchor().output());
  writer.line("template <class Visit>");
  writer.open_member("void", "residuals", "Index row, Index column, Visit visit");
  for (const ir::Value input : step.group.inputs) {
    if (step.graph().shape(input) == shape && input != step.group.views[0].base)
      writer.line("visit({} + (row * columns(p) + column));", writer.pointer(input));
  }
  writer.close();
}

Kernel finish_kernel(KernelWriter& writer, const Shape& shape, const Tiling& tiling,
                     int descriptors) {
  const Tile& tile = tiling.tile;
  return writer.finish({"hopper_product.cuh",
                        "hopper_product",
                        {tile.rows, tile.columns, shape.depth, tile.groups,
                         tiling.stages(shape, writer.step().gpu()), tiling.splits, tiling.pair,
                         tile.is_lone(), tile.takes_turns},
                        tiling.threads(),
                        tiling.blocks(),
                        descriptors});
}

/// Few rows read their weights only a few times, and a model's weights seldom fit in the cache.
ir::Size streams_weights(const StepContext& step) {
  const std::int64_t most_rows = getenv("STREAM") ? atoi(getenv("STREAM")) : 256;
  return step.anchor().op != ir::Op::packed_matmul && product_size(step).rows <= most_rows ? 1 : 0;
}

/// Gives the bytes in a row of the residual's boxes.
int write_product(KernelWriter& writer, const Shape& shape, const Tiling& tiling) {
  const StepContext& step = writer.step();
  write_hopper_problem(writer, tiling.tile.columns, tiling.run(step));
  write_residuals(writer);
  writer.member("bool", "streams_weights", writer.size(std::nullopt, streams_weights));
  const int box_bytes = tiling.box_bytes(step, shape);
  const bool holds_residual = box_bytes > 0 || tiling.is_joint;
  writer.line("static constexpr int axes = {}, box_bytes = {};", shape.axes.size(), box_bytes);
  writer.line("using Residual = {};",
              holds_residual ? storage_type(step.graph().dtype(shape.residual.value())) : "float");
  if (holds_residual) write_finish(writer, tiling.run(step), shape.residual);
  return box_bytes;
}

LaunchShape launch_shape(const Gpu& gpu, const Shape& shape, const Tiling& tiling) {
  const std::int64_t blocks =
      tiling.splits > 1 ? tiling.tile_count(shape) * tiling.splits
                        : std::min<std::int64_t>(tiling.tile_count(shape),
                                                 std::int64_t{gpu.sm_count} * tiling.blocks() /
                                                     tiling.pair * tiling.pair);
  return {{blocks, 1},
          {tiling.threads(), 1},
          tiling.shared_bytes(shape, gpu),
          tiling.splits * tiling.pair};
}

void describe_operands(StepContext& step, const Shape& shape, const Tiling& tiling, int run,
                       Launch& launch) {
  const Gpu& gpu = step.gpu();
  const Tile& tile = tiling.tile;
  if (shape.axes.empty()) {
    const std::int64_t pitch =
        shape.size.rows == 1 ? shape.channels : matrix_strides(step, 0).value().row;
    launch.descriptors.push_back(box_descriptor(gpu, step.view_address(0), step.element(),
                                                {shape.channels, shape.size.rows}, {pitch},
                                                {shape.depth, tile.rows}));
  } else {
    launch.descriptors.push_back(window_descriptor(
        gpu, step.view_address(0), step.element(), step.sizing.dims(step.anchor().inputs[0]),
        pixel_pitch(step), shape.axes, tile.rows, shape.depth));
  }
  launch.descriptors.push_back(
      weight_descriptor(step, shape.depth, tile.columns / tiling.pair, run));
}

Launch launch_of(StepContext& step, const Shape& shape, const Tiling& tiling) {
  const auto generate = [&] {
    KernelWriter writer(step);
    writer.has_spare_registers = tiling.spare_registers() >= ample_registers;
    writer.line("using Addend = Problem;");
    return finish_kernel(writer, shape, tiling, write_product(writer, shape, tiling) > 0 ? 3 : 2);
  };
  Launch launch = step.launch(tiling.name(), generate, launch_shape(step.gpu(), shape, tiling));
  describe_operands(step, shape, tiling, tiling.run(step), launch);
  if (const int box_bytes = tiling.box_bytes(step, shape); box_bytes > 0) {
    // As bytes, since TMA would round floats to TF32.
    const ResidualRows rows = residual_rows(step, *shape.residual);
    launch.descriptors.push_back(
        box_descriptor(step.gpu(), rows.first, DType::uint8,
                       {shape.size.columns * shape.residual_bytes, shape.size.rows},
                       {rows.pitch_bytes}, {box_bytes, tiling.tile.rows}));
  }
  return launch;
}

std::vector<Tiling> ranked_tilings(const Shape& shape, const Gpu& gpu, bool is_long) {
  std::vector<Tile> all(tiles.begin(), tiles.end());
  if (is_long) all.insert(all.end(), long_tiles.begin(), long_tiles.end());
  std::vector<Tiling> tilings;
  for (const Tile& tile : all) {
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
                           [&](const Tiling& tiling) { return tiling.cost(shape, gpu); });
  return tilings;
}

/// Where no SM gets a second block, nothing else hides the wait for each stage's copies.
void add_deep_tiling(std::vector<Tiling>& ranked, const Shape& shape, const Gpu& gpu) {
  constexpr int least_steps = 16;
  const auto best = std::ranges::find(ranked, 1, &Tiling::splits);
  if (best->tile.blocks == 1 || best->tile_count(shape) > gpu.sm_count ||
      shape.steps() < least_steps)
    return;
  ranked.insert(ranked.begin() + 1, Tiling{best->tile, 1, best->pair, true});
}

/// Turns hide the epilogue where each warpgroup gets a tile. A residual cannot come through their
/// ring, which only a deep product makes up for.
void add_turns(std::vector<Tiling>& ranked, const Shape& shape, const Gpu& gpu) {
  const Tiling turns{{128, 128, 2, 1, true}, 1, shape.axes.empty() ? 2 : 1};
  if (turns.tile_count(shape) >= std::int64_t{2} * gpu.sm_count &&
      shape.steps() >= (shape.residual && shape.addend_steps == 0 ? 12 : 4))
    ranked.insert(ranked.begin() + 1, turns);
}

Offers<Tiling> list(const StepContext& step) {
  const std::optional<Shape> shape = shape_of(step);
  if (!shape) return {};
  // Each one timed costs a compilation, which only a long step repays.
  const bool is_long =
      shape->size.rows * shape->size.columns > (std::int64_t{1} << 30) / shape->size.depth;
  std::vector<Tiling> tilings = ranked_tilings(*shape, step.gpu(), is_long);
  if (is_long) add_deep_tiling(tilings, *shape, step.gpu());
  if (is_long) add_turns(tilings, *shape, step.gpu());
  Offers<Tiling> offers;
  for (const Tiling& tiling : tilings)
    offers.push_back({tiling, offers.size() >= (is_long ? 8U : 6U)});
  return offers;
}

std::optional<Launches> build(StepContext& step, const Tiling& tiling) {
  const std::optional<Shape> shape = shape_of(step);
  if (!shape || (tiling.pair > 1 && !shape->axes.empty()) ||
      (tiling.splits > 1 && shape->steps() < std::int64_t{2} * tiling.splits))
    return std::nullopt;
  return Launches{launch_of(step, *shape, tiling)};
}

/// The two products of a joint, with one depth for their steps.
struct ProductPair {
  Shape addend, last;
};

std::optional<ProductPair> pair_of(const StepContext& step) {
  const auto is_product = [](const StepContext& part) { return part.group.anchor != nullptr; };
  if (step.parts.size() != 2 || !std::ranges::all_of(step.parts, is_product)) return std::nullopt;
  const StepContext &first = step.parts[0], &second = step.parts[1];
  std::optional<Shape> addend = shape_of(first), last = shape_of(second);
  if (!addend || !last || last->residual != first.group.output() ||
      first.element() != second.element() || !stores_in_order(first) ||
      addend->size.columns != last->size.columns)
    return std::nullopt;
  addend->depth = last->depth = std::min(addend->depth, last->depth);
  last->row_bytes = last->depth * second.element_bytes();
  last->addend_steps = addend->steps();
  return ProductPair{*addend, *last};
}

Offers<Tiling> list_pairs(const StepContext& step) {
  // A smaller addend runs beside other steps, which a trial does not show.
  constexpr std::int64_t least_results = 1'000'000;
  constexpr std::size_t most_timed = 4;
  constexpr int least_registers = 36;
  const std::optional<ProductPair> pair = pair_of(step);
  if (!pair) return {};
  std::vector<Tiling> tilings = ranked_tilings(pair->last, step.gpu(), false);
  add_deep_tiling(tilings, pair->last, step.gpu());
  add_turns(tilings, pair->last, step.gpu());
  Offers<Tiling> offers;
  for (Tiling& tiling : tilings) {
    tiling.is_joint = true;
    const int held = tiling.sums_per_thread() * pair->last.residual_bytes / 4;
    if (tiling.splits == 1 && tiling.spare_registers() >= held + least_registers)
      offers.push_back(
          {tiling, offers.size() >= most_timed || pair->last.size.results() < least_results});
  }
  return offers;
}

std::optional<Launches> build_pair(StepContext& step, const Tiling& tiling) {
  const std::optional<ProductPair> pair = pair_of(step);
  const int run = tiling.run(step.parts.back());
  const auto fits_run = [&](const StepContext& part) { return product_width(part, run) == run; };
  if (!pair || !std::ranges::all_of(step.parts, fits_run)) return std::nullopt;
  const auto generate = [&] {
    KernelWriter writer(step);
    writer.has_spare_registers = tiling.spare_registers() >= ample_registers;
    writer.line("struct Addend {{\nstatic constexpr int axes = {};", pair->addend.axes.size());
    writer.in_part(0, [&] { write_hopper_problem(writer, tiling.tile.columns, run); });
    writer.line("}};");
    writer.in_part(1, [&] { write_product(writer, pair->last, tiling); });
    return finish_kernel(writer, pair->last, tiling, 4);
  };
  Launch launch =
      step.launch(tiling.name(), generate, launch_shape(step.gpu(), pair->last, tiling));
  describe_operands(step.parts[1], pair->last, tiling, run, launch);
  describe_operands(step.parts[0], pair->addend, tiling, run, launch);
  return Launches{launch};
}

}  // namespace

extern const Family hopper_pair_family{
    .takes = StepKind::joint,
    .list = listed_by<list_pairs>,
    .build = built_by<build_pair>,
};

extern const Family hopper_family{
    .takes = StepKind::product,
    .list = listed_by<list>,
    .build = built_by<build>,
    .checks_settings = true,
};

}  // namespace tenon::cuda

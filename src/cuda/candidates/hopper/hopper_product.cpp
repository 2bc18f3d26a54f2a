#include <algorithm>

#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/hopper/hopper.h"
#include "cuda/candidates/hopper/hopper_tiling.h"
#include "cuda/codegen/epilogue.h"
#include "cuda/driver/tma_descriptor.h"

namespace tenon::cuda {
namespace {

/// Enough for an epilogue to keep its scales and biases.
constexpr int ample_registers = 64;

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

Kernel finish_kernel(KernelWriter& writer, const HopperShape& shape, const HopperTiling& tiling,
                     int descriptors) {
  const HopperTile& tile = tiling.tile;
  return writer.finish({"hopper_product.cuh",
                        "hopper_product",
                        {tile.rows, tile.columns, shape.depth, tile.groups,
                         tiling.stages(shape, writer.step().gpu()), tiling.splits, tiling.pair,
                         tile.is_lone(), tile.takes_turns},
                        tiling.threads(),
                        tiling.blocks(),
                        descriptors});
}

/// Gives the bytes in a row of the residual's boxes.
int write_product(KernelWriter& writer, const HopperShape& shape, const HopperTiling& tiling) {
  const StepContext& step = writer.step();
  write_hopper_problem(writer, tiling.tile.columns, tiling.run(step));
  write_residuals(writer);
  const int box_bytes = tiling.box_bytes(step, shape);
  const bool holds_residual = box_bytes > 0 || tiling.is_joint;
  writer.line("static constexpr int axes = {}, box_bytes = {};", shape.axes.size(), box_bytes);
  writer.line("using Sequel = NoSequel;\nusing Residual = {};",
              holds_residual ? storage_type(step.graph().dtype(shape.residual.value())) : "float");
  if (holds_residual) write_finish(writer, tiling.run(step), shape.residual);
  return box_bytes;
}

LaunchShape launch_shape(const Gpu& gpu, const HopperShape& shape, const HopperTiling& tiling) {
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

void describe_operands(StepContext& step, const HopperShape& shape, const HopperTiling& tiling,
                       int run, Launch& launch) {
  const Gpu& gpu = step.gpu();
  const HopperTile& tile = tiling.tile;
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

Launch launch_of(StepContext& step, const HopperShape& shape, const HopperTiling& tiling) {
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

Offers<HopperTiling> list_products(const StepContext& step) {
  const std::optional<HopperShape> shape = hopper_shape(step);
  if (!shape) return {};
  // Each one timed costs a compilation, which only a long step repays.
  const bool is_long =
      shape->size.rows * shape->size.columns > (std::int64_t{1} << 30) / shape->size.depth;
  std::vector<HopperTiling> tilings = ranked_tilings(*shape, step.gpu(), is_long);
  if (is_long) {
    add_deep_tiling(tilings, *shape, step.gpu());
    add_large_splits(tilings, *shape, step.gpu());
    add_turns(tilings, *shape, step.gpu());
  }
  Offers<HopperTiling> offers;
  const std::size_t timed = is_long ? 8 : 6;
  for (const HopperTiling& tiling : tilings) offers.push_back({tiling, offers.size() >= timed});
  return offers;
}

std::optional<Launches> build_product(StepContext& step, const HopperTiling& tiling) {
  const std::optional<HopperShape> shape = hopper_shape(step);
  if (!shape || (tiling.pair > 1 && !shape->axes.empty()) ||
      (tiling.splits > 1 && shape->steps() < std::int64_t{2} * tiling.splits))
    return std::nullopt;
  return Launches{launch_of(step, *shape, tiling)};
}

/// The two products of a joint, with one depth for their steps.
struct ProductPair {
  HopperShape addend, last;
};

std::optional<ProductPair> pair_of(const StepContext& step) {
  const auto is_product = [](const StepContext& part) { return part.group.anchor != nullptr; };
  if (step.parts.size() != 2 || !std::ranges::all_of(step.parts, is_product)) return std::nullopt;
  const StepContext &first = step.parts[0], &second = step.parts[1];
  std::optional<HopperShape> addend = hopper_shape(first), last = hopper_shape(second);
  if (!addend || !last || last->residual != first.group.output() ||
      first.element() != second.element() || !stores_in_order(first) ||
      addend->size.columns != last->size.columns)
    return std::nullopt;
  addend->depth = last->depth = std::min(addend->depth, last->depth);
  last->row_bytes = last->depth * second.element_bytes();
  last->addend_steps = addend->steps();
  return ProductPair{*addend, *last};
}

Offers<HopperTiling> list_pairs(const StepContext& step) {
  // A smaller addend runs beside other steps, which a trial does not show.
  constexpr std::int64_t least_results = 1'000'000;
  constexpr std::size_t most_timed = 4;
  constexpr int least_registers = 36;
  const std::optional<ProductPair> pair = pair_of(step);
  if (!pair) return {};
  std::vector<HopperTiling> tilings = ranked_tilings(pair->last, step.gpu(), false);
  add_deep_tiling(tilings, pair->last, step.gpu());
  add_turns(tilings, pair->last, step.gpu());
  Offers<HopperTiling> offers;
  for (HopperTiling& tiling : tilings) {
    tiling.is_joint = true;
    const int held = tiling.sums_per_thread() * pair->last.residual_bytes / 4;
    if (tiling.splits == 1 && tiling.spare_registers() >= held + least_registers)
      offers.push_back(
          {tiling, offers.size() >= most_timed || pair->last.size.results() < least_results});
  }
  return offers;
}

std::optional<Launches> build_pair(StepContext& step, const HopperTiling& tiling) {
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
    .list = listed_by<list_products>,
    .build = built_by<build_product>,
    .checks_settings = true,
};

}  // namespace tenon::cuda

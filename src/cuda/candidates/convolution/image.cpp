// Convolutions of images, alone or as a joint with the conversion before and the pool after them.
#include "cuda/candidates/convolution/image.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/convolution/image_tiling.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/hopper/hopper.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/emitter.h"
#include "cuda/codegen/epilogue.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

constexpr std::int64_t most_filter_bytes = 32 << 10;

struct ImageTiling {
  /// The most results in a tile.
  int pixels, warpgroups;
  bool is_joint;

  std::string name() const {
    return fmt::format("{}image {} g{}", is_joint ? "joint " : "", pixels, warpgroups);
  }
};

/// A step or a joint, by its parts. Those are numbered as KernelWriter::in_part() wants.
struct ImageStep {
  const StepContext* convolution = nullptr;
  std::optional<std::size_t> source, product, pool;

  explicit ImageStep(const StepContext& step) : convolution(&step) {
    for (std::size_t i = 0; i < step.parts.size(); ++i) {
      if (step.parts[i].group.anchor != nullptr)
        product = i;
      else
        (product ? pool : source) = i;
    }
    if (product) convolution = &step.parts[*product];
  }
};

const ir::Node& pool_node(const StepContext& step) {
  return *step.parts.back().group.nodes.front();
}

/// Without a pool, each result of the convolution is a window.
std::array<ir::WindowAxis, 3> pool_axes(const StepContext& step, bool on_numbers) {
  const ImageStep parts(step);
  const ir::Node& node = parts.pool ? pool_node(step) : parts.convolution->anchor();
  auto axes = three_axes(on_numbers ? step.sizing.call(node) : step.graph().call(node));
  for (ir::WindowAxis& axis : axes) {
    if (!parts.pool) axis = {axis.output, axis.output, 1, 0, 0, 1, 1};
  }
  return axes;
}

/// A tap in the padding reads the nearest result instead, which must then be in its own window.
bool can_pool(const StepContext& step, int run) {
  const StepContext& convolution = *ImageStep(step).convolution;
  const auto stays_near = [](const ir::WindowAxis& axis) {
    return axis.dilation == 1 && axis.before.number() >= 0 &&
           axis.before.number() < axis.taps.number() &&
           ((axis.output - 1) * axis.stride - axis.before).number() < axis.input.number();
  };
  return stores_in_order(convolution) && product_width(convolution, run) == run &&
         step.graph().shape(convolution.group.output()) ==
             step.graph().shape(convolution.anchor().output()) &&
         std::ranges::all_of(pool_axes(step, true), stays_near);
}

struct ImageLayout {
  ImageTile tile = {};
  int columns = 64, strips = 0, blocks_per_sm = 0;
  /// Of blocks, across the columns.
  std::int64_t bands = 0;

  int run() const { return columns < 32 ? 4 : 8; }
};

std::optional<ImageLayout> lay_out_image(const StepContext& step, const ImageTiling& tiling) {
  constexpr std::int64_t most_strips = 4, usual_warpgroups = 6;
  const ImageStep parts(step);
  const ImageFilter filter(step.graph(), parts.convolution->anchor());
  ImageLayout layout;
  while (layout.columns > 16 && (layout.columns >= 2 * filter.outputs ||
                                 filter.strip_bytes(layout.columns) > most_filter_bytes))
    layout.columns /= 2;
  const std::int64_t strips = ceil_divide(filter.outputs, layout.columns);
  layout.bands = ceil_divide(
      strips, std::min(most_filter_bytes / filter.strip_bytes(layout.columns), most_strips));
  layout.strips = static_cast<int>(ceil_divide(strips, layout.bands));
  const std::int64_t filter_bytes = layout.strips * filter.strip_bytes(layout.columns);
  const auto staged =
      static_cast<std::int64_t>(size_of(step.graph().dtype(parts.convolution->group.output())));
  const std::int64_t room = step.gpu().architecture.shared_bytes_per_sm,
                     reserve = filter_bytes + 2 * static_shared_bytes;
  const ImageLimits limits{tiling.pixels, std::int64_t{64} * tiling.warpgroups,
                           parts.pool ? staged * layout.strips * layout.columns + 16 : 0,
                           std::max(room / 2, 2 * filter_bytes) - reserve};
  const std::optional<ImageTile> tile = best_image_tile(filter, pool_axes(step, false), limits);
  if (!tile) return std::nullopt;
  layout.tile = *tile;
  layout.tile.shared_bytes += filter_bytes;
  const std::int64_t warpgroups = usual_warpgroups + (layout.columns < 64 ? 2 : 0);
  layout.blocks_per_sm = static_cast<int>(
      std::min(warpgroups / tiling.warpgroups, room / (tile->shared_bytes + reserve)));
  return layout;
}

void write_image_filter(KernelWriter& writer, const ImageLayout& layout) {
  const ir::Node& node = writer.step().anchor();
  const ImageFilter filter(writer.graph(), node);
  const auto& [z, y, x] = filter.axes;
  writer.line("struct Filter {{");
  writer.line(
      "static constexpr int taps_z = {}, taps_y = {}, taps_x = {}, stride_y = {}, stride_x = {}, "
      "channels = {};",
      z.taps.number(), y.taps.number(), x.taps.number(), y.stride, x.stride, filter.channels);
  const auto strips = [=, &node](StepContext& step) {
    const std::string form =
        fmt::format("image {} {} {}", layout.columns, layout.strips, filter.pitch);
    return step.weights(node.inputs[1], form, [&](const Tensor& weights) {
      return filter.in_strips(weights, layout.columns, layout.bands * layout.strips);
    });
  };
  writer.member("const uint32*", "words", writer.pointer("uint32", strips));
  writer.line("}};");
}

/// The channels of one pixel, from memory or as the step that is being written makes them.
void write_image_pixel(KernelWriter& writer, const ir::Node& convolution) {
  const ir::Value image = convolution.inputs[0];
  const std::int64_t channels = writer.graph().shape(convolution.inputs[1]).back().number();
  writer.open_member("auto", "pixel", "Index image, Index z, Index y, Index x");
  Emitter emitter(writer);
  std::vector<std::string> coordinates{"image", "z", "y", "x", ""};
  coordinates.erase(coordinates.begin() + 1, coordinates.end() + 1 - writer.graph().rank(image));
  std::string values;
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    coordinates.back() = std::to_string(channel);
    values += emitter.emit(image, {coordinates}) + "[0], ";
  }
  writer.line("return Lanes<float, {}>{{{{{}}}}};", channels, values);
  writer.close();
}

void write_pooling(KernelWriter& writer) {
  const ir::Node& pool = *writer.step().group.nodes.front();
  const ir::Value result = passes::computed_by(writer.step().group);
  const auto most = static_cast<int>(16 / size_of(writer.graph().dtype(pool.inputs[0])));
  const int width = width_dividing(writer.graph().shape(result).back(), most);
  writer.line("static constexpr int width = {};", width);
  writer.member("WindowAxis", "y", window_axis_text(writer, pool, 0));
  writer.member("WindowAxis", "x", window_axis_text(writer, pool, 1));
  writer.line("template <class At>");
  writer.open_member("void", "write", "Index image, Index y, Index x, Index column, At result_at");
  Emitter emitter(writer);
  emitter.relocate(pool.inputs[0], "result_at");
  const Position position{{"image", "y", "x", "column"}, width, 3};
  const std::string lanes =
      emitter.lanes(writer.graph().dtype(result), width, emitter.emit(result, position) + "[i]");
  writer.line("store({}, {});", output_address(emitter, position), lanes);
  writer.close();
}

void write_image_pool(KernelWriter& writer, const ImageStep& parts) {
  const auto [z, y, x] = pool_axes(writer.step(), false);
  writer.line("using Staged = {};\nstruct Pool {{",
              storage_type(writer.graph().dtype(parts.convolution->group.output())));
  writer.line(
      "static constexpr int exists = {}, taps_y = {}, taps_x = {}, stride_y = {}, stride_x = {};",
      parts.pool.has_value(), y.taps.number(), x.taps.number(), y.stride, x.stride);
  if (parts.pool) {
    writer.in_part(parts.pool, [&] { write_pooling(writer); });
  } else {
    for (const char* axis : {"y", "x"})
      writer.member("WindowAxis", axis, fmt::format("{{0, windows(p, 0).{}.output}}", axis));
  }
  writer.line("}};");
}

Kernel write_image(const StepContext& step, const ImageTiling& tiling, const ImageLayout& layout) {
  const ImageStep parts(step);
  const ir::Node& node = parts.convolution->anchor();
  KernelWriter writer(step);
  writer.has_spare_registers = layout.blocks_per_sm * tiling.warpgroups <= 4;
  writer.in_part(parts.product, [&] {
    write_product_problem(writer, product_width(writer.step(), layout.run()), false);
    write_image_filter(writer, layout);
    writer.line("static constexpr bool has_wgmma = {};", step.is_hopper());
    if (step.is_hopper()) write_register_product(writer, "multiply_add", layout.columns, false);
  });
  writer.in_part(parts.source ? parts.source : parts.product,
                 [&] { write_image_pixel(writer, node); });
  write_image_pool(writer, parts);
  return writer.finish({"image.cuh",
                        "image_convolution",
                        {128 * tiling.warpgroups, layout.tile.height, layout.tile.width,
                         layout.columns, layout.strips, ImageFilter(step.graph(), node).pitch},
                        128 * tiling.warpgroups,
                        layout.blocks_per_sm});
}

std::optional<Launches> build_image(StepContext& step, const ImageTiling& tiling) {
  const ImageStep parts(step);
  const std::optional<ImageLayout>& layout = step.once_for_all_shapes(
      tiling.pixels + tiling.warpgroups, [&] { return lay_out_image(step, tiling); });
  if (!layout || (parts.pool && !can_pool(step, layout->run()))) return std::nullopt;
  const auto [z, y, x] = pool_axes(step, true);
  const std::int64_t tiles = step.sizing.dims(parts.convolution->anchor().output())[0] *
                             z.output.number() *
                             ceil_divide(y.output.number(), layout->tile.pooled_height) *
                             ceil_divide(x.output.number(), layout->tile.pooled_width);
  const std::int64_t room =
      ceil_divide(std::int64_t{step.gpu().sm_count} * layout->blocks_per_sm, layout->bands);
  return one_kernel(step, tiling.name(),
                    {{ceil_divide(tiles, ceil_divide(tiles, room)), layout->bands},
                     {128 * tiling.warpgroups, 1},
                     static_cast<int>(layout->tile.shared_bytes)},
                    [&] { return write_image(step, tiling, *layout); });
}

Offers<ImageTiling> list_image(const StepContext& step) {
  const StepContext& convolution = *ImageStep(step).convolution;
  const auto has_anchor = [](const StepContext& part) { return part.group.anchor != nullptr; };
  if (std::ranges::count_if(step.parts, has_anchor) > 1 ||
      !reads_image_in_place(step.graph(), convolution.anchor(), step.gpu().architecture,
                            step.store.precision))
    return {};
  const std::int64_t share = product_size(convolution).rows / step.gpu().sm_count;
  const int most = share >= 2048 ? 512 : share >= 512 ? 256 : 128;
  Offers<ImageTiling> offers;
  for (const auto& [pixels, warpgroups] :
       {std::pair{512, 2}, {256, 2}, {256, 1}, {128, 1}, {64, 1}})
    offers.push_back(
        {{pixels, warpgroups, !step.parts.empty()}, pixels > most || 2 * pixels < most});
  return offers;
}

}  // namespace

bool is_image_convolution(const ir::Graph& graph, const ir::Node& node) {
  if (node.op != ir::Op::convolution || node.attributes.integer("groups") != 1 ||
      node.attributes.flag("seldom") || !graph.is_constant(node.inputs[1]) ||
      graph.type(node.inputs[1]).count() == 0)
    return false;
  const DType dtype = graph.dtype(node.inputs[1]);
  const ImageFilter filter(graph, node);
  const auto is_dense = [](const ir::WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride <= axis.taps.number();
  };
  return (is_half(dtype) || dtype == DType::float32) &&
         filter.channels * filter.element_bytes < 16 && filter.axes[2].taps != 1 &&
         std::ranges::all_of(filter.axes, is_dense) &&
         filter.strip_bytes(64) <= 3 * most_filter_bytes / 2;
}

bool reads_image_in_place(const ir::Graph& graph, const ir::Node& node,
                          const Architecture& architecture, Precision precision) {
  return is_image_convolution(graph, node) &&
         has_tensor_cores(graph, node, architecture, precision);
}

extern const Family image_family{
    .takes = StepKind::product,
    .list = listed_by<list_image>,
    .build = built_by<build_image>,
};

extern const Family joint_image_family{
    .takes = StepKind::joint,
    .list = listed_by<list_image>,
    .build = built_by<build_image>,
};

}  // namespace tenon::cuda

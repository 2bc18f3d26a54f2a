// The joint of a pointwise convolution and the depthwise one after it.
#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/convolution/depthwise.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/epilogue.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {
namespace {

struct ExpandedAxis {
  int input, output, taps, stride;

  int reach(int results) const { return (results - 1) * stride + taps; }
};

struct Expansion {
  std::int64_t images, channels;
  int depth;
  ExpandedAxis y, x;

  int chunks() const { return (depth + 31) / 32; }
};

/// Whether a warp can hold the depth of a strip of pixels in its registers.
bool is_shallow_expansion(const StepContext& step) {
  constexpr std::int64_t most_depth = 384;
  if (step.group.anchor == nullptr ||
      (step.anchor().op != ir::Op::convolution && step.anchor().op != ir::Op::matmul))
    return false;
  const ProductSize size = product_size(step);
  return is_half(step.element()) && step.has_tensor_cores() && size.batches == 1 &&
         size.depth > 0 && size.depth <= most_depth && matrix_strides(step, 0) &&
         has_depth_vectors(step, 8) && stores_in_order(step) && product_width(step, 8) == 8;
}

std::optional<ExpandedAxis> expanded_axis(const ir::WindowAxis& axis) {
  constexpr std::int64_t most_taps = 7, most_pixels = 1 << 20;
  if (axis.taps.number() > most_taps || axis.stride > axis.taps.number() || axis.dilation != 1 ||
      std::max(axis.input.number(), axis.output.number()) > most_pixels)
    return std::nullopt;
  return ExpandedAxis{static_cast<int>(axis.input.number()), static_cast<int>(axis.output.number()),
                      static_cast<int>(axis.taps.number()), static_cast<int>(axis.stride)};
}

std::optional<Expansion> expansion_of(const StepContext& step) {
  if (step.parts.size() != 2 || !is_shallow_expansion(step.parts[0])) return std::nullopt;
  const StepContext &first = step.parts[0], &second = step.parts[1];
  if (second.group.anchor == nullptr || second.anchor().op != ir::Op::convolution ||
      second.anchor().inputs[0] != first.group.output() || second.element() != first.element() ||
      epilogue_width(second, 2) != 2)
    return std::nullopt;
  const ProductSize product = product_size(first), filter = product_size(second);
  const Dims image = second.sizing.dims(second.anchor().inputs[0]);
  if (image.size() != 4 || image[3] != product.columns || filter.batches != product.columns ||
      filter.columns != 1)
    return std::nullopt;
  const std::vector<ir::WindowAxis> axes = ir::window_axes(second.sizing.call(second.anchor()));
  const std::optional<ExpandedAxis> y = expanded_axis(axes[0]), x = expanded_axis(axes[1]);
  if (!y || !x) return std::nullopt;
  return Expansion{image[0], image[3], static_cast<int>(product.depth), *y, *x};
}

struct ExpandedTile {
  int height, width, channels;
  /// What a thread filters at a time, and how often.
  int lines, pixels, rounds;

  std::string name() const {
    return fmt::format("joint depthwise {}x{}x{} {}x{}/{}", height, width, channels, lines, pixels,
                       rounds);
  }
  int pieces() const { return height / lines * (width / pixels); }
  int warps() const { return static_cast<int>(ceil_divide(pieces() / rounds * channels / 2, 32)); }
  /// As many as leave each thread 128 registers.
  int blocks_per_sm() const { return 16 / warps(); }
  int shared_bytes(const Expansion& shape) const {
    return 2 * channels * (32 * shape.chunks() + shape.y.reach(height) * shape.x.reach(width));
  }
  std::int64_t blocks(const Expansion& shape) const {
    return shape.images * ceil_divide(shape.y.output, height) * ceil_divide(shape.x.output, width) *
           ceil_divide(shape.channels, channels);
  }

  /// Cycles on the busiest SM, roughly: it only has to put good tiles near the front.
  double cost(const Expansion& shape, const Gpu& gpu) const {
    const int taps = shape.y.taps * shape.x.taps;
    const double strips =
        static_cast<double>(ceil_divide(std::min(shape.y.reach(height), shape.y.input) *
                                            std::min(shape.x.reach(width), shape.x.input),
                                        16));
    const double strip = 40 + shape.chunks() * (24 + channels) + 7 * channels;
    const double piece =
        3 * shape.y.reach(lines) * shape.x.reach(pixels) + 2 * lines * pixels * (taps + 10);
    const double warp = 150 + 4 * taps + rounds * piece;
    const auto count = static_cast<double>(ceil_divide(blocks(shape), gpu.sm_count));
    const int resident =
        std::clamp(gpu.shared_bytes_per_block / shared_bytes(shape), 1, blocks_per_sm());
    const double latency = 1200 + warp + std::ceil(strips / warps()) * strip;
    return count * (warps() * warp + strips * strip) / 5.5 + std::ceil(count / resident) * latency;
  }
};

std::vector<ExpandedTile> all_expanded_tiles() {
  std::vector<ExpandedTile> tiles;
  for (const auto& [width, pixels] :
       {std::pair{7, 7}, {14, 7}, {28, 7}, {8, 8}, {16, 8}, {8, 4}, {16, 4}, {8, 2}}) {
    for (const int height : {2, 4, 7, 8, 14, 16}) {
      for (const int channels : {16, 32, 48}) {
        for (const auto& [lines, rounds] : {std::pair{1, 1}, {1, 2}, {2, 1}, {2, 2}}) {
          const ExpandedTile tile{height, width, channels, lines, pixels, rounds};
          if (height % lines == 0 && tile.pieces() % rounds == 0 && tile.warps() >= 2 &&
              tile.warps() <= 8)
            tiles.push_back(tile);
        }
      }
    }
  }
  return tiles;
}

Offers<ExpandedTile> list_expansions(const StepContext& step) {
  constexpr int most_bytes = 60 << 10;
  constexpr std::size_t most_timed = 3;
  const std::optional<Expansion> shape = expansion_of(step);
  if (!shape) return {};
  std::vector<ExpandedTile> tiles = all_expanded_tiles();
  std::erase_if(tiles, [&](const auto& tile) { return tile.shared_bytes(*shape) > most_bytes; });
  std::ranges::stable_sort(tiles, {},
                           [&](const ExpandedTile& tile) { return tile.cost(*shape, step.gpu()); });
  Offers<ExpandedTile> offers;
  for (const ExpandedTile& tile : tiles) offers.push_back({tile, offers.size() >= most_timed});
  return offers;
}

Kernel write_expansion(const StepContext& step, const Expansion& shape, const ExpandedTile& tile) {
  KernelWriter writer(step);
  writer.has_spare_registers = true;
  writer.line("struct Expansion {{\nstatic constexpr int depth = {};", shape.depth);
  writer.in_part(0, [&] { write_product_problem(writer, tile.channels == 32 ? 8 : 4); });
  writer.line("}};");
  writer.line(
      "struct Filter {{ static constexpr int taps_y = {}, taps_x = {}, stride_y = {}, stride_x = "
      "{}; }};",
      shape.y.taps, shape.x.taps, shape.y.stride, shape.x.stride);
  writer.in_part(1, [&] {
    writer.member("const auto*", "filter",
                  writer.pointer(storage_type(step.element()), channels_last_filter));
    write_product_problem(writer, 2, false);
  });
  const int threads = 32 * tile.warps();
  return writer.finish({"expanded_depthwise.cuh",
                        "expanded_depthwise",
                        {threads, tile.height, tile.width, tile.channels, tile.lines, tile.pixels},
                        threads,
                        tile.blocks_per_sm()});
}

std::optional<Launches> build_expansion(StepContext& step, const ExpandedTile& tile) {
  const std::optional<Expansion> shape = expansion_of(step);
  if (!shape) return std::nullopt;
  return one_kernel(step, tile.name(),
                    {{tile.blocks(*shape), 1}, {32 * tile.warps(), 1}, tile.shared_bytes(*shape)},
                    [&] { return write_expansion(step, *shape, tile); });
}

}  // namespace

extern const Family expanded_depthwise_family{
    .takes = StepKind::joint,
    .list = listed_by<list_expansions>,
    .build = built_by<build_expansion>,
};

}  // namespace tenon::cuda

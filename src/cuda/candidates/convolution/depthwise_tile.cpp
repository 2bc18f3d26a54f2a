#include "cuda/candidates/convolution/depthwise_tile.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/convolution/depthwise.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/epilogue.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {
namespace {

std::optional<DepthwiseAxis> depthwise_axis(const ir::WindowAxis& axis) {
  constexpr std::int64_t most_taps = 7, most_pixels = 1 << 20;
  if (axis.taps.number() > most_taps || axis.stride > axis.taps.number() || axis.dilation != 1 ||
      std::max(axis.input.number(), axis.output.number()) > most_pixels)
    return std::nullopt;
  return DepthwiseAxis{static_cast<int>(axis.input.number()),
                       static_cast<int>(axis.output.number()), static_cast<int>(axis.taps.number()),
                       static_cast<int>(axis.stride)};
}

int pieces_of(const DepthwiseTile& tile) {
  return tile.height / tile.lines * (tile.width / tile.pixels);
}

int warps_of(const DepthwiseTile& tile) {
  return static_cast<int>(ceil_divide(pieces_of(tile) / tile.rounds * tile.channels / 2, 32));
}

/// As many as leave each thread 128 registers, or 168 where the taps take most of those.
int blocks_per_sm(const DepthwiseTile& tile, const DepthwiseShape& shape) {
  return (shape.taps() > 35 ? 12 : 16) / warps_of(tile);
}

int shared_bytes(const DepthwiseTile& tile, const DepthwiseShape& shape) {
  return shape.element_bytes * tile.channels *
         (32 * shape.chunks() + shape.y.reach(tile.height) * shape.x.reach(tile.width));
}

std::int64_t blocks_of(const DepthwiseTile& tile, const DepthwiseShape& shape) {
  return shape.images * ceil_divide(shape.y.output, tile.height) *
         ceil_divide(shape.x.output, tile.width) * ceil_divide(shape.channels, tile.channels);
}

/// Cycles on the busiest SM, roughly: it only has to put good tiles near the front.
double cost(const DepthwiseTile& tile, const DepthwiseShape& shape, const Gpu& gpu) {
  const auto& [height, width, channels, lines, pixels, rounds] = tile;
  const int warps = warps_of(tile);
  // A warp fills the patch in strips of 16 pixels.
  const double strips = std::ceil(std::min(shape.y.reach(height), shape.y.input) *
                                  std::min(shape.x.reach(width), shape.x.input) / 16.0);
  // Copies of less than 64 bytes to a pixel are slow.
  const int copying = shape.element_bytes * channels < 64 ? 160 : shape.element_bytes * channels;
  const int strip =
      shape.chunks() > 0 ? 40 + shape.chunks() * (24 + channels) + 7 * channels : copying;
  const int piece =
      3 * shape.y.reach(lines) * shape.x.reach(pixels) + 2 * lines * pixels * (shape.taps() + 10);
  const double warp = 150 + 4 * shape.taps() + rounds * piece;
  const auto count = static_cast<double>(ceil_divide(blocks_of(tile, shape), gpu.sm_count));
  const int resident = std::clamp(gpu.shared_bytes_per_block / shared_bytes(tile, shape), 1,
                                  blocks_per_sm(tile, shape));
  const double latency = 1200 + warp + std::ceil(strips / warps) * strip;
  return count * (warps * warp + strips * strip) / 5.5 + std::ceil(count / resident) * latency;
}

std::vector<DepthwiseTile> all_depthwise_tiles() {
  std::vector<DepthwiseTile> tiles;
  for (const auto& [width, pixels] :
       {std::pair{7, 7}, {14, 7}, {28, 7}, {8, 8}, {16, 8}, {8, 4}, {16, 4}, {8, 2}}) {
    for (const int height : {2, 4, 7, 8, 14, 16}) {
      for (const int channels : {16, 32, 48}) {
        for (const auto& [lines, rounds] : {std::pair{1, 1}, {1, 2}, {2, 1}, {2, 2}}) {
          const DepthwiseTile tile{height, width, channels, lines, pixels, rounds};
          if (height % lines == 0 && pieces_of(tile) % rounds == 0 && warps_of(tile) >= 2 &&
              warps_of(tile) <= 8)
            tiles.push_back(tile);
        }
      }
    }
  }
  return tiles;
}

}  // namespace

std::optional<DepthwiseShape> depthwise_shape(const StepContext& step) {
  if (step.group.anchor == nullptr || step.anchor().op != ir::Op::convolution ||
      !step.graph().is_constant(step.anchor().inputs[1]) ||
      (!is_half(step.element()) && step.element() != DType::float32) ||
      epilogue_width(step, 2) != 2)
    return std::nullopt;
  const ProductSize size = product_size(step);
  const Dims image = step.sizing.dims(step.anchor().inputs[0]);
  if (image.size() != 4 || image[3] != size.batches || size.columns != 1 ||
      image[3] * step.element_bytes() % 16 != 0)
    return std::nullopt;
  const std::vector<ir::WindowAxis> axes = ir::window_axes(step.sizing.call(step.anchor()));
  const std::optional<DepthwiseAxis> y = depthwise_axis(axes[0]), x = depthwise_axis(axes[1]);
  if (!y || !x) return std::nullopt;
  return DepthwiseShape{image[0], image[3], step.element_bytes(), *y, *x};
}

std::string DepthwiseTile::sizes() const {
  return fmt::format("{}x{}x{} {}x{}/{}", height, width, channels, lines, pixels, rounds);
}

LaunchShape DepthwiseTile::grid(const DepthwiseShape& shape) const {
  return {{blocks_of(*this, shape), 1}, {32 * warps_of(*this), 1}, shared_bytes(*this, shape)};
}

KernelWriter::Entry DepthwiseTile::entry(const std::string& function,
                                         const DepthwiseShape& shape) const {
  const int threads = 32 * warps_of(*this);
  return {function + ".cuh",
          function,
          {threads, height, width, channels, lines, pixels},
          threads,
          blocks_per_sm(*this, shape)};
}

std::vector<DepthwiseTile> depthwise_tiles(const DepthwiseShape& shape, const Gpu& gpu) {
  constexpr int most_bytes = 60 << 10;
  std::vector<DepthwiseTile> tiles = all_depthwise_tiles();
  std::erase_if(tiles, [&](const auto& tile) { return shared_bytes(tile, shape) > most_bytes; });
  std::ranges::stable_sort(tiles, {}, [&](const auto& tile) { return cost(tile, shape, gpu); });
  return tiles;
}

void write_depthwise_problem(KernelWriter& writer, const DepthwiseShape& shape) {
  writer.line(
      "struct Filter {{ static constexpr int taps_y = {}, taps_x = {}, stride_y = {}, stride_x = "
      "{}; }};",
      shape.y.taps, shape.x.taps, shape.y.stride, shape.x.stride);
  writer.member("const auto*", "filter",
                writer.pointer(storage_type(writer.step().element()), channels_last_filter));
  write_product_problem(writer, 2, false);
}

}  // namespace tenon::cuda

#include "cuda/candidates/convolution/image_tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/checked.h"
#include "base/elements.h"

namespace tenon::cuda {
namespace {

std::int64_t extent_of(const ir::WindowAxis& axis, std::int64_t windows) {
  return (windows - 1) * axis.stride + axis.taps.number();
}

/// As cvt.rna does. Tensor cores would drop the low bits instead.
void round_to_tf32(Tensor& floats) {
  for (float& value : std::span(floats.data<float>(), floats.size())) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    value = std::bit_cast<float>(std::isnan(value) ? 0x7FC00000U : (bits + 0x1000) & ~0x1FFFU);
  }
}

}  // namespace

std::array<ir::WindowAxis, 3> three_axes(const ir::Call& call) {
  std::vector<ir::WindowAxis> axes = ir::window_axes(call);
  axes.insert(axes.begin(), 3 - axes.size(), {1, 1, 1, 0, 0, 1, 1});
  return {axes[0], axes[1], axes[2]};
}

ImageFilter::ImageFilter(const ir::Graph& graph, const ir::Node& convolution)
    : axes(three_axes(graph.call(convolution))),
      outputs(graph.shape(convolution.inputs[1]).front().number()),
      channels(graph.shape(convolution.inputs[1]).back().number()),
      element_bytes(static_cast<std::int64_t>(size_of(graph.dtype(convolution.inputs[1])))),
      pitch(channels + (axes[2].stride * channels * element_bytes % 4 != 0 ? 1 : 0)) {}

std::int64_t ImageFilter::quads() const {
  return ceil_divide(axes[2].taps.number() * pitch * element_bytes, 16);
}

std::int64_t ImageFilter::steps() const {
  return ceil_divide((axes[0].taps * axes[1].taps).number() * quads(), 2);
}

Tensor ImageFilter::in_strips(const Tensor& weights, int columns, std::int64_t strips) const {
  const std::int64_t per_vector = 16 / element_bytes, run = columns < 32 ? 4 : 8;
  const std::int64_t taps = axes[2].taps.number(), count = weights.size() / outputs;
  Tensor result(weights.dtype(), {strips, steps(), columns, 2, per_vector});
  std::memset(result.data(), 0, result.bytes());
  for (std::int64_t from = 0; from < weights.size(); ++from) {
    const std::int64_t output = from / count, column = output % columns;
    // A lane's sums are those of `run` neighbouring columns.
    const std::int64_t row =
        column - column % (4 * run) + column % run / 2 * 8 + column / run % 4 * 2 + column % 2;
    const std::int64_t tap = from % count / channels,
                       element = tap % taps * pitch + from % channels;
    const std::int64_t load = tap / taps * quads() + element / per_vector;
    const std::int64_t step = output / columns * steps() + load / 2;
    const std::int64_t to =
        ((step * columns + row) * 2 + (load + row / 4) % 2) * per_vector + element % per_vector;
    std::memcpy(result.data<char>() + to * element_bytes,
                weights.data<char>() + from * element_bytes, element_bytes);
  }
  if (weights.dtype() == DType::float32) round_to_tf32(result);
  return result;
}

std::optional<ImageTile> best_image_tile(const ImageFilter& filter,
                                         const std::array<ir::WindowAxis, 3>& pool,
                                         const ImageLimits& limits) {
  // Each line of a patch also fetches the sectors at its ends.
  constexpr std::int64_t typical_side = 1000, pixels_per_line = 8, pixels_per_tile = 32;
  const auto side = [&](const ir::WindowAxis& axis) {
    return axis.output.is_number() ? axis.output.number() : typical_side;
  };
  const auto& [z, y, x] = filter.axes;
  std::optional<std::pair<double, ImageTile>> best;
  for (std::int64_t across = 1; across <= std::min(side(pool[2]), limits.pixels); ++across) {
    for (std::int64_t down = 1; down <= side(pool[1]); ++down) {
      const std::int64_t height = extent_of(pool[1], down), width = extent_of(pool[2], across);
      const std::int64_t lines = z.taps.number() * extent_of(y, height);
      const std::int64_t words =
          ceil_divide(extent_of(x, width) * filter.pitch * filter.element_bytes, 4);
      const std::int64_t bytes =
          (lines * words + 7) / 4 * 16 + height * width * limits.staged_bytes;
      if (height * width > limits.pixels || bytes > limits.shared_bytes) break;
      const std::int64_t work =
          4 * (ceil_divide(height * width, limits.pixels_together) * limits.pixels_together +
               pixels_per_tile) +
          lines * (extent_of(x, width) + pixels_per_line) / 2;
      const double cost = static_cast<double>(ceil_divide(side(pool[1]), down)) *
                          static_cast<double>(ceil_divide(side(pool[2]), across) * work);
      if (!best || cost < best->first) best = {cost, {height, width, down, across, bytes}};
    }
  }
  return best ? std::optional(best->second) : std::nullopt;
}

}  // namespace tenon::cuda

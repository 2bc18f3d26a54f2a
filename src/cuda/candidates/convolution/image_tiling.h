// How kernels/product/image.cuh cuts up its work. `ImageBlock` there has the terms.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/graph.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {

/// The axes z, y and x of a convolution or pool. Those that it lacks have one position.
std::array<ir::WindowAxis, 3> three_axes(const ir::Call& call);

/// A convolution's constant filter, as a block holds it.
struct ImageFilter {
  ImageFilter(const ir::Graph& graph, const ir::Node& convolution);

  std::int64_t quads() const;
  std::int64_t steps() const;
  std::int64_t strip_bytes(int columns) const { return steps() * columns * 32; }
  /// The weights in `strips` such strips, as they lie in shared memory.
  Tensor in_strips(const Tensor& weights, int columns, std::int64_t strips) const;

  std::array<ir::WindowAxis, 3> axes;
  std::int64_t outputs, channels, element_bytes;
  /// The channels, and a zero if windows would otherwise begin in the middle of a word.
  std::int64_t pitch;
};

struct ImageTile {
  /// In results of the convolution, and in windows of the pool.
  std::int64_t height, width, pooled_height, pooled_width;
  std::int64_t shared_bytes;
};

struct ImageLimits {
  /// Results of the convolution in a tile, and those that the block's warps take at a time.
  std::int64_t pixels, pixels_together;
  /// For each result that waits for the pool.
  std::int64_t staged_bytes;
  std::int64_t shared_bytes;
};

/// The tile that wastes least. `pool` must be on symbols, so that all shapes share a kernel.
std::optional<ImageTile> best_image_tile(const ImageFilter& filter,
                                         const std::array<ir::WindowAxis, 3>& pool,
                                         const ImageLimits& limits);

}  // namespace tenon::cuda

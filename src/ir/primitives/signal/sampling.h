// Primitives that read a channels-last image at positions which another operand holds. The two may
// be of different floating-point types, and positions are worked out in at least float32.
//
// grid_sample(image, grid): the grid is [images, points..., spatial axes], and gives the last axis
//   first. The result is [images, points..., channels]. "mode" is nearest, linear or cubic, and
//   "padding" zeros, border or reflection. "coordinates" says what the grid holds: pixels, or
//   numbers whose -1 and 1 are the centers of the outer pixels, or their edges.
// roi_align(image, regions, images): ONNX's RoiAlign, as [regions, "bins"..., channels]. "scale",
//   "ratio" and "centered" are spatial_scale, sampling_ratio and half_pixel. "mode" is avg, max or
//   largest_pixel, which is MaxRoiPool.
#pragma once

#include <array>

#include "ir/primitives/signal/resize.h"

namespace tenon::ir {

inline bool is_sampling(Op op) { return op == Op::grid_sample || op == Op::roi_align; }

// cuda/kernels/sampling.cuh knows these by their numbers.
enum class SamplePadding { zeros, border, reflection };
enum class GridCoordinates { pixels, centers, edges };
enum class RegionMode { average, maximum, largest_pixel };

struct GridSettings {
  explicit GridSettings(const Attributes& attributes);

  ResizeMode mode;
  SamplePadding padding;
  GridCoordinates coordinates;
};

struct RegionSettings {
  explicit RegionSettings(const Attributes& attributes);

  RegionMode mode;
  Dims bins;
  double scale;
  std::int64_t ratio;
  bool is_centered;
};

/// A pixel of a result is the sum, or the maximum, of `initial` and of these weighted pixels.
template <class T>
struct SampleTaps {
  /// In elements, from the start of the first image.
  Dims offsets;
  std::vector<T> weights;
  T initial = 0;
};

/// Finds the taps of a call on numbers, in float or double.
template <class T>
class Sampler {
 public:
  explicit Sampler(const Call& call);

  bool takes_maximum() const { return region_ && region_->mode != RegionMode::average; }
  /// For the result's pixel of that number. `positions` and `images` are the second and third
  /// operands.
  void list(const T* positions, const std::int64_t* images, std::int64_t pixel,
            SampleTaps<T>& taps) const;

 private:
  void list_point(const T* point, std::int64_t image, SampleTaps<T>& taps) const;
  void list_bin(const T* region, std::int64_t image, std::int64_t bin, SampleTaps<T>& taps) const;

  std::optional<GridSettings> grid_;
  std::optional<RegionSettings> region_;
  Dims shape_, strides_;
  /// The result's pixels for each image or region.
  std::int64_t points_;
};

}  // namespace tenon::ir

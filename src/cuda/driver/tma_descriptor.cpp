#include "cuda/driver/tma_descriptor.h"

#include <algorithm>

#include "base/strided.h"

namespace tenon::cuda {
namespace {

struct Layout {
  Layout(const Gpu& gpu, DType dtype, const Dims& axis_sizes, const Dims& element_strides,
         std::int64_t row_length)
      : rank(axis_sizes.size()),
        type(dtype == DType::float32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
             : size_of(dtype) == 2   ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                     : CU_TENSOR_MAP_DATA_TYPE_UINT8),
        swizzle(row_length * size_of(dtype) == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                : row_length * size_of(dtype) == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                    : CU_TENSOR_MAP_SWIZZLE_32B) {
    std::ranges::copy(axis_sizes, sizes.begin());
    std::uint64_t extent = sizes[0] * size_of(dtype);
    for (std::size_t axis = 1; axis < rank; ++axis) {
      strides.at(axis - 1) = element_strides[axis - 1] * size_of(dtype);
      extent += (sizes.at(axis) - 1) * strides.at(axis - 1);
    }
    needs_repair = gpu.driver_version <= 13010 && extent < 128 << 10;
  }

  /// Drivers up to CUDA 13.1 set a bit that is wrong for tensors under 128 KB; CUTLASS clears it
  /// too.
  void repair(CUtensorMap& map) const {
    if (needs_repair) map.opaque[1] &= ~(std::uint64_t{1} << 21);
  }

  cuuint32_t rank;
  std::array<cuuint64_t, 5> sizes{};
  std::array<cuuint64_t, 4> strides{};
  std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  CUtensorMapDataType type;
  CUtensorMapSwizzle swizzle;
  bool needs_repair = false;
};

/// Innermost first, without the first.
Dims outer_strides(Dims shape, std::int64_t pitch) {
  shape.back() = pitch;
  const Dims strides = dense_strides(shape);
  return {strides.rbegin() + 1, strides.rend()};
}

std::int64_t reach(const ir::WindowAxis& axis) { return (axis.taps.number() - 1) * axis.dilation; }

}  // namespace

TmaDescriptor box_descriptor(const Gpu& gpu, Word base, DType dtype, const Dims& sizes,
                             const Dims& strides, const Dims& box) {
  std::array<cuuint32_t, 5> extents{};
  std::ranges::copy(box, extents.begin());
  return {base, [layout = Layout(gpu, dtype, sizes, strides, box[0]), extents](CUtensorMap& map,
                                                                               void* address) {
            check(driver().cuTensorMapEncodeTiled(
                      &map, layout.type, layout.rank, address, layout.sizes.data(),
                      layout.strides.data(), extents.data(), layout.steps.data(),
                      CU_TENSOR_MAP_INTERLEAVE_NONE, layout.swizzle,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                  "describe a tensor to TMA");
            layout.repair(map);
          }};
}

TmaDescriptor image_descriptor(const Gpu& gpu, Word base, DType dtype, const Dims& shape,
                               std::int64_t pitch, const Dims& box) {
  return box_descriptor(gpu, base, dtype, {shape.rbegin(), shape.rend()},
                        outer_strides(shape, pitch), box);
}

bool can_copy_windows(std::span<const ir::WindowAxis> axes) {
  // The axes share 16 bits for each corner and offset.
  const std::int64_t limit = std::int64_t{1} << (16 / axes.size() - 1);
  return std::ranges::all_of(axes, [&](const ir::WindowAxis& axis) {
    return axis.stride <= 8 &&
           std::max({axis.before.number(), axis.after.number(), reach(axis)}) < limit;
  });
}

TmaDescriptor window_descriptor(const Gpu& gpu, Word base, DType dtype, const Dims& shape,
                                std::int64_t pitch, std::span<const ir::WindowAxis> axes,
                                int pixels, int channels) {
  Layout layout(gpu, dtype, {shape.rbegin(), shape.rend()}, outer_strides(shape, pitch), channels);
  std::array<int, 3> lower{};
  std::array<int, 3> upper{};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const ir::WindowAxis& axis = axes[axes.size() - 1 - i];
    lower.at(i) = static_cast<int>(-axis.before.number());
    upper.at(i) = static_cast<int>(axis.after.number() - reach(axis));
    layout.steps.at(i + 1) = axis.stride;
  }
  return {base, [=](CUtensorMap& map, void* address) {
            check(driver().cuTensorMapEncodeIm2col(
                      &map, layout.type, layout.rank, address, layout.sizes.data(),
                      layout.strides.data(), lower.data(), upper.data(), channels, pixels,
                      layout.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, layout.swizzle,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                  "describe an image to TMA");
            layout.repair(map);
          }};
}

}  // namespace tenon::cuda

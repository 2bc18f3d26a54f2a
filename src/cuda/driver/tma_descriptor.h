// Descriptors for Hopper's TMA. The first axis of a box is 32, 64 or 128 bytes long, and
// lands in shared memory with the swizzle of that width. float32 is rounded to TF32 on the way.
#pragma once

#include <span>

#include "cuda/launch.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {

/// Axes are innermost first. `strides` are in elements, for all axes but the first.
TmaDescriptor box_descriptor(const Gpu& gpu, Word base, DType dtype, const Dims& sizes,
                             const Dims& strides, const Dims& box);

/// The same for an image, whose `shape` is outermost first and whose pixels are `pitch` apart.
TmaDescriptor image_descriptor(const Gpu& gpu, Word base, DType dtype, const Dims& shape,
                               std::int64_t pitch, const Dims& box);

/// Whether TMA can express these windows.
bool can_copy_windows(std::span<const ir::WindowAxis> axes);

/// Copies `channels` channels of one tap of `pixels` successive windows of a channels-last image.
TmaDescriptor window_descriptor(const Gpu& gpu, Word base, DType dtype, const Dims& shape,
                                std::int64_t pitch, std::span<const ir::WindowAxis> axes,
                                int pixels, int channels);

}  // namespace tenon::cuda

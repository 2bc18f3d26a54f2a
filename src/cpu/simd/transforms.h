// The transforms of Winograd's F(4x4, 3x3), which makes a tile of 4x4 results from 6x6 inputs with
// 36 multiplications instead of 144.
#pragma once

#include <cstdint>

#include "cpu/simd/multiply.h"

namespace tenon::cpu {

inline constexpr std::int64_t winograd_outputs = 4, winograd_inputs = 6;
inline constexpr std::int64_t winograd_points = winograd_inputs * winograd_inputs;

/// Each row of `tiles` has a segment for each of its 36 pixels. Point p of tile t goes to
/// out + p * point_stride + t * tile_stride.
void transform_inputs(const Rows& tiles, float* out, std::int64_t tile_stride,
                      std::int64_t point_stride);

/// From nine panels of `size` floats, one for each tap, makes the six for one line of points. On
/// both sides, the panels are `stride` apart.
void transform_filters(const float* taps, std::int64_t line, std::int64_t size, std::int64_t stride,
                       float* out);

/// Finishes the first `height` x `width` pixels of a tile. Each row of `points` is one point.
void transform_outputs(const Sums& points, const Finish& finish, std::int64_t height,
                       std::int64_t width, std::int64_t pixels_in_line);

}  // namespace tenon::cpu

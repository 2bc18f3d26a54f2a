// Exporters write `x[a:b, c:d] = y` as a ScatterND whose indices are a grid: for each axis a list
// of positions, which is repeated along the others, and then all of those stacked.
#pragma once

#include <optional>
#include <vector>

#include "onnx/operators/families.h"

namespace tenon::onnx {

/// The indices along each axis, without the copies that a broadcast has made of them.
std::vector<Array> index_grid(Array indices);

/// The scatter as concatenations, if the grid is known to be a box within `x`. `places` is the
/// shape that its parts broadcast to.
std::optional<Array> assign_box(Array x, const std::vector<Array>& grid, const Shape& places,
                                Array updates);

}  // namespace tenon::onnx

#pragma once

#include <cstdint>
#include <span>

#include "tenon/tensor.h"

namespace tenon {

/// Row-major strides, in elements.
Dims dense_strides(const Dims& shape);

/// The strides with which a dense tensor of shape `from` is read as if broadcast to rank `rank`.
Dims broadcast_strides(const Dims& from, std::size_t rank);

/// Steps `index` to the next position in `shape`, and returns false after the last.
bool next_index(Dims& index, std::span<const std::int64_t> shape);

std::int64_t offset_of(const Dims& index, const Dims& strides);

/// Fills the dense tensor `to` from `from`, read with `strides` (in elements, of any sign).
void gather_strided(const void* from, const Dims& strides, const Tensor& to);

/// `tensor` repeated to fill `shape`.
Tensor broadcast_to(const Tensor& tensor, const Dims& shape);

}  // namespace tenon

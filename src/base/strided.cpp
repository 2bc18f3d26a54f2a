#include "base/strided.h"

#include <algorithm>
#include <cstring>

namespace tenon {
namespace {

struct Walk {
  Dims shape;
  Dims strides;
};

/// Drops axes of size 1 and joins those that are contiguous, keeping at least two.
Walk simplified(const Dims& shape, const Dims& strides) {
  Walk walk;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!walk.shape.empty() && walk.strides.back() == strides[axis] * shape[axis]) {
      walk.shape.back() *= shape[axis];
      walk.strides.back() = strides[axis];
    } else {
      walk.shape.push_back(shape[axis]);
      walk.strides.push_back(strides[axis]);
    }
  }
  while (walk.shape.size() < 2) {
    walk.shape.insert(walk.shape.begin(), 1);
    walk.strides.insert(walk.strides.begin(), 0);
  }
  return walk;
}

/// Copies in narrow bands, so that a transposition reuses the cache lines that it touches.
template <class Word>
void copy_plane(const Word* from, std::int64_t row_stride, std::int64_t column_stride, Word* to,
                std::int64_t rows, std::int64_t columns) {
  const std::int64_t band = column_stride <= 2 ? columns : 32;
  for (std::int64_t first = 0; first < columns; first += band) {
    const std::int64_t last = std::min(first + band, columns);
    for (std::int64_t row = 0; row < rows; ++row) {
      const Word* source = from + row * row_stride;
      Word* target = to + row * columns;
      if (column_stride == 1) {
        std::copy(source, source + columns, target);
        continue;
      }
      for (std::int64_t column = first; column < last; ++column)
        target[column] = source[column * column_stride];
    }
  }
}

template <class Word>
void gather_words(const void* from, const Walk& walk, void* to) {
  const std::size_t outer = walk.shape.size() - 2;
  const std::int64_t rows = walk.shape[outer];
  const std::int64_t columns = walk.shape[outer + 1];
  auto* target = static_cast<Word*>(to);
  Dims index(outer, 0);
  do {
    copy_plane(static_cast<const Word*>(from) + offset_of(index, walk.strides), walk.strides[outer],
               walk.strides[outer + 1], target, rows, columns);
    target += rows * columns;
  } while (next_index(index, walk.shape));
}

}  // namespace

Dims dense_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Dims broadcast_strides(const Dims& from, std::size_t rank) {
  Dims strides = dense_strides(from);
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), rank - from.size(), 0);
  return strides;
}

bool next_index(Dims& index, std::span<const std::int64_t> shape) {
  for (std::size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

std::int64_t offset_of(const Dims& index, const Dims& strides) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

void gather_strided(const void* from, const Dims& strides, const Tensor& to) {
  if (to.size() == 0) return;
  const Walk walk = simplified(to.shape(), strides);
  switch (size_of(to.dtype())) {
    case 1: return gather_words<std::uint8_t>(from, walk, to.data());
    case 2: return gather_words<std::uint16_t>(from, walk, to.data());
    case 4: return gather_words<std::uint32_t>(from, walk, to.data());
    default: return gather_words<std::uint64_t>(from, walk, to.data());
  }
}

Tensor broadcast_to(const Tensor& tensor, const Dims& shape) {
  if (tensor.shape() == shape) return tensor;
  Tensor result(tensor.dtype(), shape);
  gather_strided(tensor.data(), broadcast_strides(tensor.shape(), shape.size()), result);
  return result;
}

}  // namespace tenon

// Matrix products and convolutions are one problem to the kernels: for each batch, results[row,
// column] is the sum over the depth of a(row, depth) b(column, depth). A convolution's rows are its
// output pixels, its depth is taps times channels, and its batches are its groups.
#pragma once

#include "common.cuh"

namespace tenon {

struct Product {
  Index batches, rows, columns, depth;
  /// How far each batch moves the results.
  Index batch_rows, batch_columns;
};

template <class T>
struct Matrix {
  const T* data;
  Index row_stride, depth_stride;

  struct Part {
    Index offset;
  };

  TENON_INLINE Part row(Index number) const { return {number * row_stride}; }
  TENON_INLINE Part depth(Index number) const { return {number * depth_stride}; }
  TENON_INLINE bool holds(const Part&, const Part&) const { return true; }
  TENON_INLINE const T* at(const Part& row, const Part& depth) const {
    return data + (row.offset + depth.offset);
  }
};

/// One of the matrices that pack_operand() has made.
template <class T>
TENON_INLINE Matrix<T> packed_matrix(const T* data, Index batch, Index rows, Index depth) {
  const Index pitch = (depth + per_vector<T> - 1) / per_vector<T> * per_vector<T>;
  return {data + int64(batch) * rows * pitch, pitch, 1};
}

struct WindowAxis {
  Index input, output, taps, stride, dilation, before;
};

/// A channels-last image, read as the matrix of its windows. Unused axes have size 1.
template <class T>
struct Windows {
  const T* data;
  Index channels, group_channels;
  WindowAxis z, y, x;

  struct Part {
    Index offset, z, y, x;
  };

  TENON_INLINE Part part(Index image, Index at_z, Index at_y, Index at_x) const {
    return {(((image * z.input + at_z) * y.input + at_y) * x.input + at_x) * channels, at_z, at_y,
            at_x};
  }

  TENON_INLINE Part row(Index pixel) const {
    const Index line = over(pixel, x.output);
    const Index plane = over(line, y.output);
    return part(over(plane, z.output), within(plane, z.output) * z.stride - z.before,
                within(line, y.output) * y.stride - y.before,
                within(pixel, x.output) * x.stride - x.before);
  }

  TENON_INLINE Part depth(Index number) const {
    const Index tap = over(number, group_channels);
    const Index line = over(tap, x.taps);
    Part result = part(0, within(over(line, y.taps), z.taps) * z.dilation,
                       within(line, y.taps) * y.dilation, within(tap, x.taps) * x.dilation);
    result.offset += within(number, group_channels);
    return result;
  }

  /// False over padding.
  TENON_INLINE bool holds(const Part& row, const Part& depth) const {
    return inside(row.z + depth.z, z.input) && inside(row.y + depth.y, y.input) &&
           inside(row.x + depth.x, x.input);
  }

  TENON_INLINE const T* at(const Part& row, const Part& depth) const {
    return data + (row.offset + depth.offset);
  }
};

}  // namespace tenon

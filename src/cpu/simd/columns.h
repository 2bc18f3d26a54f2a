// Statistics of the columns of a matrix, for a softmax or normalization along a leading axis.
#pragma once

#include <cstdint>

namespace tenon::cpu {

/// Part of a row-major matrix.
struct Band {
  const float* data;
  std::int64_t rows, columns, stride;
};

/// For each column, the sum of its distances from its pivot, and the sum of their squares.
void sum_distances(const Band& band, const double* pivots, double* sums, double* squares);

/// out = (element - mean) x scale, with a mean and a scale for each column. `out` has the band's
/// stride.
void standardize_columns(const Band& band, const double* means, const double* scales, float* out);

/// The softmax of each column of `count` dense matrices that are too narrow for vectors.
void softmax_narrow(const float* data, std::int64_t count, std::int64_t rows, std::int64_t columns,
                    float* out);

}  // namespace tenon::cpu

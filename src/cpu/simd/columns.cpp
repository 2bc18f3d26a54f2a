#include "cpu/simd/columns.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/columns.cpp"
#include <hwy/foreach_target.h>
// This must come after it.
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

void sum_distances(const Band& band, const double* pivots, double* sums, double* squares) {
  const std::int64_t columns = band.columns;
  std::fill_n(sums, columns, 0);
  std::fill_n(squares, columns, 0);
  for (std::int64_t row = 0; row < band.rows; ++row) {
    const float* from = band.data + row * band.stride;
#pragma omp simd
    for (std::int64_t i = 0; i < columns; ++i) {
      const double distance = from[i] - pivots[i];
      sums[i] += distance;
      squares[i] += distance * distance;
    }
  }
}

void standardize_columns(const Band& band, const double* means, const double* scales, float* out) {
  const std::int64_t columns = band.columns;
  for (std::int64_t row = 0; row < band.rows; ++row) {
    const float* from = band.data + row * band.stride;
    float* to = out + row * band.stride;
#pragma omp simd
    for (std::int64_t i = 0; i < columns; ++i)
      to[i] = static_cast<float>((from[i] - means[i]) * scales[i]);
  }
}

void softmax_narrow(const float* data, std::int64_t count, std::int64_t rows, std::int64_t columns,
                    float* out) {
  const std::int64_t size = rows * columns;
  const auto for_each_column = [&](const auto& visit) {
    for (std::int64_t matrix = 0; matrix < count * size; matrix += size) {
      for (std::int64_t column = 0; column < columns; ++column)
        visit(matrix + column, matrix + size);
    }
  };
  // A NaN need not be the peak, since it reaches the whole column through the sum.
  for_each_column([&](std::int64_t first, std::int64_t end) {
    float peak = data[first];
    for (std::int64_t i = first; i < end; i += columns) peak = std::max(peak, data[i]);
    for (std::int64_t i = first; i < end; i += columns) out[i] = data[i] - peak;
  });
  cpu::apply_to_run(ir::Op::exp, out, out, out, out, count * size);
  for_each_column([&](std::int64_t first, std::int64_t end) {
    double sum = 0;
    for (std::int64_t i = first; i < end; i += columns) sum += out[i];
    const float scale = 1 / static_cast<float>(sum);
    for (std::int64_t i = first; i < end; i += columns) out[i] *= scale;
  });
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(sum_distances);
HWY_EXPORT(standardize_columns);
HWY_EXPORT(softmax_narrow);

void softmax_narrow(const float* data, std::int64_t count, std::int64_t rows, std::int64_t columns,
                    float* out) {
  HWY_DYNAMIC_DISPATCH(softmax_narrow)(data, count, rows, columns, out);
}

void sum_distances(const Band& band, const double* pivots, double* sums, double* squares) {
  HWY_DYNAMIC_DISPATCH(sum_distances)(band, pivots, sums, squares);
}

void standardize_columns(const Band& band, const double* means, const double* scales, float* out) {
  HWY_DYNAMIC_DISPATCH(standardize_columns)(band, means, scales, out);
}

}  // namespace tenon::cpu
#endif

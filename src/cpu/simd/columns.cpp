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

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(sum_distances);
HWY_EXPORT(standardize_columns);

void sum_distances(const Band& band, const double* pivots, double* sums, double* squares) {
  HWY_DYNAMIC_DISPATCH(sum_distances)(band, pivots, sums, squares);
}

void standardize_columns(const Band& band, const double* means, const double* scales, float* out) {
  HWY_DYNAMIC_DISPATCH(standardize_columns)(band, means, scales, out);
}

}  // namespace tenon::cpu
#endif

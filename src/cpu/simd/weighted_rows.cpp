#include "cpu/simd/weighted_rows.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/weighted_rows.cpp"
#include <hwy/foreach_target.h>
// This must come after it.
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

/// `vectors` vectors from `column` on, each of which has `count` lanes.
template <int vectors>
HWY_INLINE void add_weighted_columns(const Matrix& rows, const float* weights, std::int64_t column,
                                     std::int64_t count, float* sums) {
  Vector totals[vectors];
  TENON_UNROLL
  for (Vector& total : totals) total = all(0);
  const float* from = rows.data + column;
  for (std::int64_t row = 0; row < rows.rows; ++row) {
    const Vector weight = all(weights[row]);
    TENON_UNROLL
    for (int i = 0; i < vectors; ++i)
      totals[i] =
          hn::MulAdd(load(from + row * rows.row_stride + i * lanes, count), weight, totals[i]);
  }
  TENON_UNROLL
  for (int i = 0; i < vectors; ++i) {
    float* to = sums + column + i * lanes;
    store(hn::Add(load(to, count), totals[i]), to, count);
  }
}

}  // namespace

void add_weighted_rows(const Matrix& rows, const float* weights, float* sums) {
  std::int64_t column = 0;
  for (; column + 8 * lanes <= rows.columns; column += 8 * lanes)
    add_weighted_columns<8>(rows, weights, column, lanes, sums);
  for (; column + 4 * lanes <= rows.columns; column += 4 * lanes)
    add_weighted_columns<4>(rows, weights, column, lanes, sums);
  for (; column < rows.columns; column += lanes)
    add_weighted_columns<1>(rows, weights, column, rows.columns - column, sums);
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(add_weighted_rows);

void add_weighted_rows(const Matrix& rows, const float* weights, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_weighted_rows)(rows, weights, sums);
}

}  // namespace tenon::cpu
#endif

#include "cpu/simd/multiply.h"

#include <bit>
#include <utility>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/multiply.cpp"
#include <hwy/foreach_target.h>
// This must come after it.
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

/// Each round takes the even elements of the square and then the odd ones, which rotates the bits
/// of an element's position by one. Half a turn swaps its row and its column.
HWY_INLINE void transpose([[maybe_unused]] Vector (&square)[lanes]) {
#if HWY_TARGET != HWY_SCALAR
  TENON_UNROLL
  for (int round = 0; round < std::countr_zero(std::uint64_t{lanes}); ++round) {
    Vector next[lanes];
    TENON_UNROLL
    for (int i = 0; i < lanes / 2; ++i) {
      next[i] = hn::ConcatEven(tag, square[2 * i + 1], square[2 * i]);
      next[i + lanes / 2] = hn::ConcatOdd(tag, square[2 * i + 1], square[2 * i]);
    }
    TENON_UNROLL
    for (int i = 0; i < lanes; ++i) square[i] = next[i];
  }
#endif
}

/// For one vector of columns, each of which is contiguous. It writes no more than `room` of them.
template <class T>
void pack_columns(MatrixOf<T> source, std::int64_t width, std::int64_t room, T* panel,
                  Lookahead* lookahead) {
  std::int64_t row = 0;
  for (; source.columns == lanes && row + lanes <= source.rows; row += lanes) {
    Vector square[lanes];
    TENON_UNROLL
    for (int i = 0; i < lanes; ++i) square[i] = load(source.data + i * source.column_stride + row);
    transpose(square);
    if (lookahead != nullptr) lookahead->pass(lanes / 2);
    TENON_UNROLL
    for (int i = 0; i < lanes; ++i) store(square[i], panel + (row + i) * width, lanes);
  }
  for (; row < source.rows; row += lanes) {
    Vector square[lanes];
    TENON_UNROLL
    for (int i = 0; i < lanes; ++i)
      square[i] = i < source.columns ? load(source.at(row, i), source.rows - row) : all(0);
    transpose(square);
    TENON_UNROLL
    for (int i = 0; i < lanes; ++i) {
      if (i < source.rows - row) store(square[i], panel + (row + i) * width, room);
    }
  }
}

template <class T>
void transpose_matrix(MatrixOf<T> source, T* out) {
  for (std::int64_t first = 0; first < source.columns; first += lanes) {
    const std::int64_t count = std::min(lanes, source.columns - first);
    if (count > 4) {
      pack_columns(source.part(0, source.rows, first, count), source.columns, count, out + first,
                   nullptr);
      continue;
    }
    for (std::int64_t i = first; i < first + count; ++i) {
      const T* from = source.at(0, i);
      for (std::int64_t row = 0; row < source.rows; ++row)
        out[row * source.columns + i] = from[row];
    }
  }
}

/// Where a part of a row starts.
struct Start {
  const float* const* segment;
  std::int64_t within;
};

template <int height, int vectors>
HWY_INLINE void add_rows(Vector (&sums)[height][vectors], const float* from, std::int64_t stride) {
  TENON_UNROLL
  for (int r = 0; r < height; ++r, from += stride) {
    TENON_UNROLL
    for (int v = 0; v < vectors; ++v) sums[r][v] = hn::Add(sums[r][v], load(from + v * lanes));
  }
}

/// The plain finish, if there is one, is for the rows from `row` on.
template <int height, int vectors>
HWY_INLINE void store_tile(Vector (&sums)[height][vectors], float* out, std::int64_t stride,
                           const Finish* finish, std::int64_t row) {
  if (finish != nullptr) {
    stride = finish->stride;
    out = finish->out + row * stride;
    if (finish->bias != nullptr) add_rows(sums, finish->bias, 0);
    if (finish->residual != nullptr) add_rows(sums, finish->residual + row * stride, stride);
    if (finish->activation.kind == Activation::Kind::relu) {
      TENON_UNROLL
      for (int i = 0; i < height * vectors; ++i)
        sums[i / vectors][i % vectors] = at_least(sums[i / vectors][i % vectors], all(0));
    }
  }
  TENON_UNROLL
  for (int r = 0; r < height; ++r, out += stride) {
    TENON_UNROLL
    for (int v = 0; v < vectors; ++v) store(sums[r][v], out + v * lanes);
  }
}

template <int height, int vectors>
void multiply_tile(const PanelProduct& product, Start start, float* out, const Finish* plain_finish,
                   std::int64_t row, Lookahead& lookahead) {
  start.segment += row;
  Vector sums[height][vectors];
  TENON_UNROLL
  for (int r = 0; r < height; ++r) {
    TENON_UNROLL
    for (int v = 0; v < vectors; ++v) sums[r][v] = all(0);
  }
  const float* panel = product.panel;
  std::int64_t wait = lookahead.wait;
  for (std::int64_t left = product.depth; left > 0;
       start = {start.segment + product.rows.count, 0}) {
    const std::int64_t length = std::min(left, product.rows.length - start.within);
    left -= length;
    // Counting up to 0 saves a register and a comparison.
    const float* ends[height];
    TENON_UNROLL
    for (int r = 0; r < height; ++r)
      ends[r] = start.segment[r] + product.rows.offset + start.within + length;
    std::int64_t k = -length;
    do {
      if (HWY_UNLIKELY(--wait == 0)) wait = lookahead.fetch();
      Vector columns[vectors];
      TENON_UNROLL
      for (int v = 0; v < vectors; ++v) columns[v] = load(panel + v * lanes);
      panel += vectors * lanes;
      TENON_UNROLL
      for (int r = 0; r < height; ++r) {
        const Vector element = all(ends[r][k]);
        TENON_UNROLL
        for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(element, columns[v], sums[r][v]);
      }
    } while (++k != 0);
  }
  lookahead.wait = wait;
  if (product.accumulates) add_rows(sums, out, product.sums.stride);
  store_tile(sums, out, product.sums.stride, plain_finish, row);
}

template <int... shape>
constexpr auto list_tiles(std::integer_sequence<int, shape...>) {
  return std::array{multiply_tile<shape % tile_rows + 1, shape / tile_rows + 1>...};
}

}  // namespace

void pack_panel(const Matrix& source, std::int64_t width, float* panel, Lookahead* lookahead) {
  if (source.row_stride == 1 && source.column_stride != 1) {
    for (std::int64_t first = 0; first < width; first += lanes)
      pack_columns(source.part(0, source.rows, first, std::min(lanes, source.columns - first)),
                   width, lanes, panel + first, lookahead);
    return;
  }
  for (std::int64_t row = 0; row < source.rows; ++row, panel += width) {
    if (source.column_stride == 1) {
      for (std::int64_t i = 0; i < width; i += lanes)
        store(load(source.at(row, i), source.columns - i), panel + i);
    } else {
      for (std::int64_t i = 0; i < width; ++i)
        panel[i] = i < source.columns ? *source.at(row, i) : 0;
    }
  }
}

void transpose_floats(const Matrix& source, float* out) { transpose_matrix(source, out); }
void transpose_bytes(const MatrixOf<std::int8_t>& source, std::int8_t* out) {
  transpose_matrix(source, out);
}

void multiply_panel(const PanelProduct& product, Lookahead& lookahead) {
  static constexpr auto tiles =
      list_tiles(std::make_integer_sequence<int, tile_rows * panel_vectors>());
  const auto* by_height = &tiles[(product.sums.columns - 1) / lanes * tile_rows];
  const Rows& rows = product.rows;
  const std::int64_t segment = product.first < rows.length ? 0 : product.first / rows.length;
  const Start start{rows.table + segment * rows.count, product.first - segment * rows.length};
  const bool plain = product.finish != nullptr && is_plain(*product.finish, product.sums.columns);
  // Sums that are finished at once can all use the same few cache lines.
  const std::int64_t advance =
      product.finish != nullptr && !product.accumulates ? 0 : product.sums.stride;
  for (std::int64_t row = 0; row < rows.count;) {
    // Two middling tiles are faster than a whole one and a sliver.
    const std::int64_t left = rows.count - row;
    const std::int64_t height = left <= tile_rows ? left : std::min(tile_rows, (left + 1) / 2);
    float* sums = product.sums.data + row * advance;
    by_height[height - 1](product, start, sums, plain ? product.finish : nullptr, row, lookahead);
    if (product.finish != nullptr && !plain) {
      HWY_NAMESPACE::finish_rows({sums, height, product.sums.columns, product.sums.stride},
                                 product.finish->at(row, 0));
    }
    row += height;
  }
}

void multiply_vector(const Rows& rows, const float* vector, std::int64_t depth, float* out,
                     std::int64_t stride) {
  constexpr int height = 4;
  const std::int64_t length = rows.length, passes = (rows.count + height - 1) / height;
  // Memory is fastest as a few long streams, each in pages of its own. So unless the rows are
  // short, each sum goes through a quarter of them.
  const bool is_spread = length >= 256;
  for (std::int64_t pass = 0; pass < passes; ++pass) {
    std::int64_t taken[height];
    Vector sums[height];
    TENON_UNROLL
    for (int r = 0; r < height; ++r) {
      taken[r] = std::min(is_spread ? r * passes + pass : pass * height + r, rows.count - 1);
      sums[r] = all(0);
    }
    const float* const* segment = rows.table;
    for (std::int64_t first = 0; first < depth; first += length, segment += rows.count) {
      const float* from[height];
      TENON_UNROLL
      for (int r = 0; r < height; ++r) from[r] = segment[taken[r]] + rows.offset;
      for (std::int64_t k = 0; k < length; k += lanes) {
        const Vector factor = load(vector + first + k, length - k);
        TENON_UNROLL
        for (int r = 0; r < height; ++r)
          sums[r] = hn::MulAdd(load(from[r] + k, length - k), factor, sums[r]);
      }
    }
    const std::array<float, height> totals = sums_of(sums[0], sums[1], sums[2], sums[3]);
    TENON_UNROLL
    for (int r = 0; r < height; ++r) out[taken[r] * stride] = totals[r];
  }
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(pack_panel);
HWY_EXPORT(transpose_floats);
HWY_EXPORT(transpose_bytes);
HWY_EXPORT(multiply_panel);
HWY_EXPORT(multiply_vector);

void pack_panel(const Matrix& source, std::int64_t width, float* panel, Lookahead* lookahead) {
  HWY_DYNAMIC_DISPATCH(pack_panel)(source, width, panel, lookahead);
}

void copy_transposed(const Matrix& source, float* out) {
  HWY_DYNAMIC_DISPATCH(transpose_floats)(source, out);
}

void copy_transposed(const MatrixOf<std::int8_t>& source, std::int8_t* out) {
  HWY_DYNAMIC_DISPATCH(transpose_bytes)(source, out);
}

void multiply_panel(const PanelProduct& product, Lookahead& lookahead) {
  HWY_DYNAMIC_DISPATCH(multiply_panel)(product, lookahead);
}

void multiply_vector(const Rows& rows, const float* vector, std::int64_t depth, float* out,
                     std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(multiply_vector)(rows, vector, depth, out, stride);
}

}  // namespace tenon::cpu
#endif

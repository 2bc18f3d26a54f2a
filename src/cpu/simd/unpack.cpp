#include "cpu/simd/unpack.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/unpack.cpp"
#include <hwy/foreach_target.h>
// This must come after it.
#include <hwy/cache_control.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

/// Turns the steps of one block into weights, two vectors at a time.
template <int bits, class D>
struct BlockReader {
  static constexpr D d{};
  static constexpr hn::RebindToSigned<D> words{};
  static constexpr std::int64_t width = hn::MaxLanes(D());
  /// One permutation then looks up all 16 weights that the block can have.
  static constexpr bool has_table = HWY_ARCH_X86 && bits == 4 && width == 16;

  hn::Vec<D> zero, scale;

  HWY_INLINE void start(const PackedRows& weights, std::int64_t block) {
    constexpr float middle = 1 << (bits - 1);
    zero = hn::Set(d, weights.zeros != nullptr ? weights.zeros[block] : middle);
    scale = hn::Set(d, weights.scales[block]);
    if constexpr (has_table) {
      alignas(64) static constexpr float all_steps[]{0, 1, 2,  3,  4,  5,  6,  7,
                                                     8, 9, 10, 11, 12, 13, 14, 15};
      scale = hn::Mul(hn::Sub(hn::Load(d, all_steps), zero), scale);
    }
  }

  HWY_INLINE static auto widened(const std::uint8_t* bytes) {
    return hn::PromoteTo(words, hn::LoadU(hn::Rebind<std::uint8_t, D>(), bytes));
  }

  /// With a table, only the low four bits count.
  HWY_INLINE hn::Vec<D> weight(hn::Vec<hn::RebindToSigned<D>> steps) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    if constexpr (has_table) return {_mm512_maskz_permutexvar_ps(0xFFFF, steps.raw, scale.raw)};
#endif
    return hn::Mul(hn::Sub(hn::ConvertTo(d, steps), zero), scale);
  }

  HWY_INLINE void read(const std::uint8_t* bytes, hn::Vec<D>& first, hn::Vec<D>& second) const {
    const auto steps = widened(bytes);
    if constexpr (bits == 8) {
      first = weight(steps);
      second = weight(widened(bytes + width));
    } else {
      first = weight(has_table ? steps : hn::And(steps, hn::Set(words, 15)));
      second = weight(hn::ShiftRight<4>(steps));
    }
  }
};

/// Calls `work` with the reader that suits the weights. Two of its vectors fit a block evenly.
template <class Work>
HWY_INLINE void with_reader(const PackedRows& weights, const Work& work) {
  using Narrow = hn::CappedTag<float, 8>;
  if constexpr (lanes > 8) {
    if (weights.block % (2 * lanes) == 0)
      return weights.bits == 4 ? work(BlockReader<4, Tag>()) : work(BlockReader<8, Tag>());
  }
  weights.bits == 4 ? work(BlockReader<4, Narrow>()) : work(BlockReader<8, Narrow>());
}

/// `height` rows of the input times a few rows of weights from `column` on. Returns how many.
template <int height, int bits, class D>
HWY_NOINLINE std::int64_t multiply_few(BlockReader<bits, D> like, const PackedRows& weights,
                                       std::int64_t column, const float* input, const Sums& sums) {
  constexpr int count = height <= 2 ? 4 : 2;
  constexpr std::int64_t width = like.width, lookahead = 4096;
  constexpr D d;
  const std::int64_t depth = weights.depth, blocks = depth / weights.block;
  std::int64_t rows[count];
  hn::Vec<D> totals[count][height];
  TENON_UNROLL
  for (int c = 0; c < count; ++c) {
    rows[c] = std::min(column + c, weights.count - 1);
    TENON_UNROLL
    for (int r = 0; r < height; ++r) totals[c][r] = hn::Zero(d);
  }
  const std::uint8_t* ahead = weights.steps + column * depth * bits / 8 + lookahead;
  for (std::int64_t block = 0, k = 0; block < blocks; ++block) {
    BlockReader<bits, D> readers[count];
    TENON_UNROLL
    for (int c = 0; c < count; ++c) readers[c].start(weights, rows[c] * blocks + block);
    const std::int64_t end = k + weights.block;
    do {
      TENON_UNROLL
      for (int line = 0; line < count * width * bits / 4; line += 64) hwy::Prefetch(ahead + line);
      ahead += count * width * bits / 4;
      TENON_UNROLL
      for (int c = 0; c < count; ++c) {
        hn::Vec<D> first, second;
        readers[c].read(weights.steps + (rows[c] * depth >> (bits == 4)) + (k >> (bits == 4)),
                        first, second);
        TENON_UNROLL
        for (int r = 0; r < height; ++r) {
          const float* factors = input + r * depth + k;
          totals[c][r] = hn::MulAdd(first, hn::LoadU(d, factors), totals[c][r]);
          totals[c][r] = hn::MulAdd(second, hn::LoadU(d, factors + width), totals[c][r]);
        }
      }
      k += 2 * width;
    } while (k < end);
  }
  TENON_UNROLL
  for (int c = 0; c < count; ++c) {
    TENON_UNROLL
    for (int r = 0; r < height; ++r)
      sums.data[r * sums.stride + rows[c]] = hn::GetLane(hn::SumOfLanes(d, totals[c][r]));
  }
  return count;
}

template <int bits, class D>
HWY_NOINLINE void unpack_with(BlockReader<bits, D> reader, const PackedRows& weights,
                              std::int64_t first, std::int64_t length, float* out) {
  const std::int64_t blocks = weights.depth / weights.block, skipped = first / weights.block;
  for (std::int64_t row = 0; row < weights.count; ++row) {
    const std::uint8_t* steps = weights.steps + row * weights.depth * bits / 8;
    for (std::int64_t block = skipped, k = first; k < first + length; ++block) {
      reader.start(weights, row * blocks + block);
      for (const std::int64_t end = std::min((block + 1) * weights.block, first + length); k < end;
           k += 2 * reader.width, out += 2 * reader.width) {
        hn::Vec<D> low, high;
        reader.read(steps + (k >> (bits == 4)), low, high);
        hn::StoreU(low, D(), out);
        hn::StoreU(high, D(), out + reader.width);
      }
    }
  }
}

}  // namespace

void order_for_packed(const PackedRows& weights, const float* row, float* out) {
  if (weights.bits == 8) return static_cast<void>(std::copy_n(row, weights.depth, out));
  with_reader(weights, [&](auto reader) HWY_ATTR {
    constexpr std::int64_t width = reader.width;
    for (std::int64_t k = 0; k < weights.depth; k += 2 * width) {
      auto even = hn::Zero(reader.d), odd = even;
      hn::LoadInterleaved2(reader.d, row + k, even, odd);
      hn::StoreU(even, reader.d, out + k);
      hn::StoreU(odd, reader.d, out + k + width);
    }
  });
}

void multiply_packed(const PackedRows& weights, const float* input, const Sums& sums) {
  with_reader(weights, [&](auto reader) HWY_ATTR {
    for (std::int64_t row = 0; row < sums.rows;) {
      const std::int64_t left = sums.rows - row, height = left >= 4 ? 4 : left >= 2 ? 2 : 1;
      const Sums part{sums.data + row * sums.stride, height, sums.columns, sums.stride};
      const float* rows = input + row * weights.depth;
      for (std::int64_t column = 0; column < weights.count;) {
        column += height == 4   ? multiply_few<4>(reader, weights, column, rows, part)
                  : height == 2 ? multiply_few<2>(reader, weights, column, rows, part)
                                : multiply_few<1>(reader, weights, column, rows, part);
      }
      row += height;
    }
  });
}

void unpack_rows(const PackedRows& weights, std::int64_t first, std::int64_t length, float* out) {
  with_reader(weights,
              [&](auto reader) HWY_ATTR { unpack_with(reader, weights, first, length, out); });
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(order_for_packed);
HWY_EXPORT(multiply_packed);
HWY_EXPORT(unpack_rows);

void order_for_packed(const PackedRows& weights, const float* row, float* out) {
  HWY_DYNAMIC_DISPATCH(order_for_packed)(weights, row, out);
}

void multiply_packed(const PackedRows& weights, const float* input, const Sums& sums) {
  HWY_DYNAMIC_DISPATCH(multiply_packed)(weights, input, sums);
}

void unpack_rows(const PackedRows& weights, std::int64_t first, std::int64_t length, float* out) {
  HWY_DYNAMIC_DISPATCH(unpack_rows)(weights, first, length, out);
}

}  // namespace tenon::cpu
#endif

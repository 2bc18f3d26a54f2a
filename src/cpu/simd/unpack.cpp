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

  HWY_INLINE BlockReader(float block_zero, float block_scale)
      : zero(hn::Set(d, block_zero)), scale(hn::Set(d, block_scale)) {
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

/// Calls `work` with the kind of vector that suits the weights. Two of those fit a block evenly.
template <class Work>
HWY_INLINE void with_vectors(const PackedRows& weights, const Work& work) {
  if constexpr (lanes > 8) {
    if (weights.block % (2 * lanes) == 0) return work(tag);
  }
  work(hn::CappedTag<float, 8>());
}

/// `height` rows of the input times all the rows of weights, a few at a time. A block is often one
/// turn of the loop, so all that can be is decided outside it.
template <int height, int bits, bool has_zeros, class D>
HWY_NOINLINE void multiply_few(D d, PackedRows weights, const float* input, Sums sums) {
  constexpr int count = height <= 2 ? 4 : 2;
  constexpr std::int64_t width = hn::MaxLanes(D()), turn_bytes = width * bits / 4, lookahead = 6144;
  const std::int64_t depth = weights.depth, blocks = depth / weights.block;
  const std::int64_t block_turns = weights.block / (2 * width), row_bytes = depth * bits / 8;
  for (std::int64_t column = 0; column < weights.count; column += count) {
    std::int64_t rows[count];
    hn::Vec<D> totals[height * count];
    TENON_UNROLL
    for (int c = 0; c < count; ++c) rows[c] = std::min(column + c, weights.count - 1);
    TENON_UNROLL
    for (hn::Vec<D>& total : totals) total = hn::Zero(d);
    const std::uint8_t* ahead = weights.steps + column * row_bytes + lookahead;
    const float* factors = input;
    for (std::int64_t at = 0, block = 0, left = block_turns; at < row_bytes; at += turn_bytes) {
      TENON_UNROLL
      for (int line = 0; line < count * turn_bytes; line += 64)
        hwy::Prefetch(ahead + count * at + line);
      TENON_UNROLL
      for (int c = 0; c < count; ++c) {
        const BlockReader<bits, D> reader(
            has_zeros ? (weights.zeros + rows[c] * blocks)[block] : 1 << (bits - 1),
            (weights.scales + rows[c] * blocks)[block]);
        hn::Vec<D> first, second;
        reader.read(weights.steps + rows[c] * row_bytes + at, first, second);
        TENON_UNROLL
        for (int r = 0; r < height; ++r) {
          hn::Vec<D>& total = totals[r * count + c];
          total = hn::MulAdd(first, hn::LoadU(d, factors + r * depth), total);
          total = hn::MulAdd(second, hn::LoadU(d, factors + r * depth + width), total);
        }
      }
      factors += 2 * width;
      if (--left == 0) {
        left = block_turns;
        ++block;
      }
    }
    TENON_UNROLL
    for (int i = 0; i < height * count; i += 4) {
      const std::array four = sums_of(totals[i], totals[i + 1], totals[i + 2], totals[i + 3]);
      TENON_UNROLL
      for (int j = 0; j < 4; ++j)
        sums.data[(i + j) / count * sums.stride + rows[(i + j) % count]] = four[j];
    }
  }
}

template <int bits, bool has_zeros, class D>
void multiply_by_heights(D d, const PackedRows& weights, const float* input, const Sums& sums) {
  for (std::int64_t row = 0; row < sums.rows;) {
    const std::int64_t left = sums.rows - row, height = left >= 4 ? 4 : left >= 2 ? 2 : 1;
    const auto multiply = height == 4   ? multiply_few<4, bits, has_zeros, D>
                          : height == 2 ? multiply_few<2, bits, has_zeros, D>
                                        : multiply_few<1, bits, has_zeros, D>;
    multiply(d, weights, input + row * weights.depth,
             {sums.data + row * sums.stride, height, sums.columns, sums.stride});
    row += height;
  }
}

/// `words` lines of words, all of one block. Each lane has its own zero and scale.
template <int bits, bool has_zeros>
HWY_INLINE void unpack_block(const float* steps, std::int64_t words, std::int64_t width,
                             Vector zero, Vector scale, float* out) {
  using Reader = BlockReader<bits, Tag>;
  const Reader centered(has_zeros ? 0 : 1 << (bits - 1), 1);
  for (std::int64_t word = 0; word < words; ++word, steps += width) {
    auto left = hn::BitCast(Reader::words, load(steps));
    TENON_UNROLL
    for (int i = 0; i < 32 / bits; ++i, out += width) {
      const Vector step = centered.weight(
          Reader::has_table ? left : hn::And(left, hn::Set(Reader::words, (1 << bits) - 1)));
      store(hn::Mul(has_zeros ? hn::Sub(step, zero) : step, scale), out);
      left = hn::ShiftRight<bits>(left);
    }
  }
}

template <int bits, bool has_zeros>
void unpack_blocks(PackedPanel packed, float* panel, Lookahead& lookahead) {
  const std::int64_t width = packed.width;
  for (std::int64_t block = packed.first / packed.block, k = 0; k < packed.depth; ++block) {
    const std::int64_t end = std::min((block + 1) * packed.block - packed.first, packed.depth);
    for (std::int64_t column = 0; column < width; column += lanes) {
      const std::int64_t at = block * width + column;
      unpack_block<bits, has_zeros>(packed.steps + k * bits / 32 * width + column,
                                    (end - k) * bits / 32, width,
                                    has_zeros ? load(packed.zeros + at) : all(0),
                                    load(packed.scales + at), panel + k * width + column);
      lookahead.pass((end - k) / 4);
    }
    k = end;
  }
}

}  // namespace

void order_for_packed(const PackedRows& weights, const float* row, float* out) {
  if (weights.bits == 8) return static_cast<void>(std::copy_n(row, weights.depth, out));
  with_vectors(weights, [&]<class D>(D d) HWY_ATTR {
    constexpr std::int64_t width = hn::MaxLanes(D());
    for (std::int64_t k = 0; k < weights.depth; k += 2 * width) {
      auto even = hn::Zero(d), odd = even;
      hn::LoadInterleaved2(d, row + k, even, odd);
      hn::StoreU(even, d, out + k);
      hn::StoreU(odd, d, out + k + width);
    }
  });
}

void multiply_packed(const PackedRows& weights, const float* input, const Sums& sums) {
  with_vectors(weights, [&]<class D>(D d) HWY_ATTR {
    const bool has_zeros = weights.zeros != nullptr;
    const auto multiply =
        weights.bits == 4
            ? (has_zeros ? multiply_by_heights<4, true, D> : multiply_by_heights<4, false, D>)
            : (has_zeros ? multiply_by_heights<8, true, D> : multiply_by_heights<8, false, D>);
    multiply(d, weights, input, sums);
  });
}

void unpack_panel(const PackedPanel& packed, float* panel, Lookahead& lookahead) {
  const bool has_zeros = packed.zeros != nullptr;
  const auto unpack = packed.bits == 4
                          ? (has_zeros ? unpack_blocks<4, true> : unpack_blocks<4, false>)
                          : (has_zeros ? unpack_blocks<8, true> : unpack_blocks<8, false>);
  unpack(packed, panel, lookahead);
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::cpu {

HWY_EXPORT(order_for_packed);
HWY_EXPORT(multiply_packed);
HWY_EXPORT(unpack_panel);

void order_for_packed(const PackedRows& weights, const float* row, float* out) {
  HWY_DYNAMIC_DISPATCH(order_for_packed)(weights, row, out);
}

void multiply_packed(const PackedRows& weights, const float* input, const Sums& sums) {
  HWY_DYNAMIC_DISPATCH(multiply_packed)(weights, input, sums);
}

void unpack_panel(const PackedPanel& packed, float* panel, Lookahead& lookahead) {
  HWY_DYNAMIC_DISPATCH(unpack_panel)(packed, panel, lookahead);
}

}  // namespace tenon::cpu
#endif

// Loads and stores for tensors whose rows are not whole vectors.
#pragma once

#include "common.cuh"

namespace tenon {

/// 16 bytes from each of `Count` addresses in an aligned tensor. The two aligned vectors around
/// them cost far less than a load for each element.
template <int Count>
struct UnalignedVectors {
  Lanes<uint32, 4> low[Count], high[Count];
  uint32 shift[Count];

  /// From `at(0)`, `at(1)` and so on. Past the tensor's `end` it gives zeros.
  template <class T, class At>
  TENON_INLINE void fetch(const T* end, At at) {
    bool is_near_end = false;
#pragma unroll
    for (int i = 0; i < Count; ++i) is_near_end |= at(i) + 2 * per_vector<T> > end;
    if (__builtin_expect(is_near_end, 0)) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const auto gathered = gather_vector<T>(end - at(i), [&](int next) { return at(i) + next; });
        low[i] = high[i] = each<uint32, 4>([&](int word) { return gathered.element[word]; });
        shift[i] = 0;
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const uint64 address = __cvta_generic_to_global(at(i));
      low[i] = load<4>(global<uint32>(address & ~uint64(15)));
      high[i] = load<4>(global<uint32>(address & ~uint64(15)) + 4);
      shift[i] = address;
    }
  }

  TENON_INLINE Lanes<uint32, 4> operator[](int which) const {
    const uint32 by = shift[which];
    const auto all =
        each<uint32, 8>([&](int i) { return i < 4 ? low[which][i % 4] : high[which][i % 4]; });
    const auto near = each<uint32, 6>([&](int i) { return by & 8 ? all[i + 2] : all[i]; });
    const auto nearer = each<uint32, 5>([&](int i) { return by & 4 ? near[i + 1] : near[i]; });
    return each<uint32, 4>(
        [&](int i) { return __funnelshift_r(nearer[i], nearer[i + 1], by % 4 * 8); });
  }
};

/// A warp finishes 8 rows of sums from the tensor cores, where each of a quad's lanes has runs of
/// `Run` columns, and the result's vectors are shorter. Stored as they are, those would each fill a
/// corner of a sector. So the quads trade vectors, until a store has a whole stretch of few rows.
template <class Problem, int Run>
struct TradedRuns {
  static constexpr int width = Problem::width, count = Run / width, traded = count < 8 ? count : 8;

  const int quad = threadIdx.x % 32 / 4;
  Index rows[traded];

  /// The quad's own, or -1 if it has none.
  TENON_INLINE explicit TradedRuns(Index row) {
#pragma unroll
    for (int i = 0; i < traded; ++i)
      rows[i] = __shfl_sync(~0u, row, threadIdx.x % 32 + 4 * (i - quad % traded));
  }

  /// As one instruction, or the compiler may branch, and shuffle on each side.
  TENON_INLINE static float chosen(int condition, float yes, float no) {
    asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; selp.f32 %0, %0, %1, p; }"
        : "+f"(yes)
        : "f"(no), "r"(condition));
    return yes;
  }

  template <class Params>
  TENON_INLINE void write(const Params& p, Index column, Index end, Lanes<float, Run> sums) const {
#pragma unroll
    for (int bit = 1; bit < traded; bit *= 2) {
#pragma unroll
      for (int i = 0; i < Run; ++i) {
        if (i / width & bit) continue;
        const float low = sums[i], high = sums[i + bit * width];
        const float got = __shfl_xor_sync(~0u, chosen(quad & bit, low, high), 4 * bit);
        sums[i] = chosen(quad & bit, got, low);
        sums[i + bit * width] = chosen(quad & bit, high, got);
      }
    }
    const auto column_of = [&](int i) {
      return column + (i / traded * traded + quad % traded) * width;
    };
    const auto row_of = [&](int i) { return rows[i % traded] < 0 ? 0 : rows[i % traded]; };
    // Loads and addresses are in no branch, so that runs share what depends only on the rows.
    decltype(Problem::finish(p, 0, 0, Lanes<float, width>{})) results[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      results[i] =
          Problem::finish(p, row_of(i), least(column_of(i), end - width),
                          each<float, width>([&](int at) { return sums[i * width + at]; }));
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const auto to = Problem::output(p, row_of(i), least(column_of(i), end - width));
      if (rows[i % traded] >= 0 && column_of(i) < end) store(to, results[i]);
    }
  }
};

}  // namespace tenon

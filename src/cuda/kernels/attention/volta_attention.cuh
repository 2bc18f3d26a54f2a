// Attention's products on Volta's tensor cores. mma.m8n8k4 is four products of 8 x 8 x 4, each
// among the lanes that agree in bits 2 and 3. Here bit 2 chooses the columns and bit 3 the rows of
// a tile of 16 x 16, in such a way that the sums lie as the softmax wants them.
#pragma once

#include "online_softmax.cuh"

namespace tenon {

TENON_INLINE int lane_bit(int bit) { return threadIdx.x >> bit & 1; }

/// With `ByRows`, a lane gives four columns of b; otherwise one column's whole depth.
template <bool ByRows>
TENON_INLINE void multiply_quads(float* sums, uint32 a0, uint32 a1, uint32 b0, uint32 b1) {
#define TENON_MMA(order)                                                                          \
  asm("mma.sync.aligned.m8n8k4.row." order                                                        \
      ".f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, {%0, %1, %2, "    \
      "%3, %4, %5, %6, %7};"                                                                      \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]), \
        "+f"(sums[6]), "+f"(sums[7])                                                              \
      : "r"(a0), "r"(a1), "r"(b0), "r"(b1))
  if constexpr (ByRows)
    TENON_MMA("row");
  else
    TENON_MMA("col");
#undef TENON_MMA
}

/// The products of 16 queries with `Keys` keys. The rows of both are `Pitch` apart.
template <int Features, int Keys, int Pitch, class T>
TENON_INLINE void multiply_keys_on_volta(float* scores, const T* queries, const T* keys) {
  using Vector = Packed<uint32, 4>;
  queries += (fragment_row() + 8 * lane_bit(1)) * Pitch;
  keys += (8 * lane_bit(4) + 2 * quad_lane() + lane_bit(0)) * Pitch;
#pragma unroll 8
  for (int f = 0; f < Features; f += 8) {
    const Vector q = *reinterpret_cast<const Vector*>(queries + f);
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
      const Vector k = *reinterpret_cast<const Vector*>(keys + key * Pitch + f);
#pragma unroll
      for (int i = 0; i < 4; i += 2)
        multiply_quads<false>(scores + key / 2, q.element[i], q.element[i + 1], k.element[i],
                              k.element[i + 1]);
    }
  }
}

/// Adds 16 rows of values, by their weights, to the sums. A lane must give the weights of one whole
/// row, so the four that hold two rows trade them.
template <int Features, int Pitch, class T>
TENON_INLINE void add_values_on_volta(float* sums, const float* weights, const T* values) {
  const bool is_lower = lane_bit(1) != 0;
  values += (4 * lane_bit(1) + lane_bit(0)) * Pitch + 8 * lane_bit(4) + 2 * lane_bit(2);
#pragma unroll
  for (int key = 0; key < 16; key += 8) {
    const float* w = weights + key / 2;
    const uint32 upper = pack_pair<T>(w[0], w[1]), lower = pack_pair<T>(w[2], w[3]);
    const uint32 traded = __shfl_xor_sync(~0u, is_lower ? upper : lower, 2);
    uint32 early = is_lower ? traded : upper, late = is_lower ? lower : traded;
#pragma unroll
    for (int other = 0; other < 2; ++other) {
      if (other == 1) early = __shfl_xor_sync(~0u, early, 4), late = __shfl_xor_sync(~0u, late, 4);
      const auto* row =
          reinterpret_cast<const uint32*>(values + (key + 2 * (lane_bit(2) ^ other)) * Pitch);
#pragma unroll
      for (int f = 0; f < Features; f += 16)
        multiply_quads<true>(sums + f / 2, early, late, row[f / 2], row[f / 2 + 2]);
    }
  }
}

}  // namespace tenon

#pragma once

#include "scalar.cuh"

namespace tenon {

/// The running maximum of vectors in memory. Where the GPU can compare halves of a word, 16-bit
/// floats and bytes stay packed until the end.
template <class T, int Width>
struct Largest {
  static constexpr bool of_halves = __CUDA_ARCH__ >= 800 && is_half<T> && Width > 1;
  static constexpr bool of_bytes = __CUDA_ARCH__ >= 900 && same<T, int8> && Width >= 4;
  static constexpr int words = (Width * sizeof(T) + 3) / 4;

  Lanes<Register<T>, Width> plain;
  /// Of bytes, only the upper one of each half counts: `shifted` has the others there.
  Lanes<uint32, words> packed, shifted;

  TENON_INLINE explicit Largest(Register<T> lowest)
      : plain(each<Register<T>, Width>([&](int) { return lowest; })) {
    constexpr uint32 pair = same<T, float16>    ? 0xFC00FC00
                            : same<T, bfloat16> ? 0xFF80FF80
                                                : 0x80008000;
    shifted = packed = each<uint32, words>([&](int) { return pair; });
  }

  TENON_INLINE static uint32 larger_halves(uint32 a, uint32 b) {
    if constexpr (same<T, float16>) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (same<T, bfloat16>) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (same<T, int8>) asm("max.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }

  TENON_INLINE void take(const T* address, bool counts) {
    if constexpr (of_halves || of_bytes) {
      const auto next = load<words>(reinterpret_cast<const uint32*>(address));
#pragma unroll
      for (int i = 0; i < words; ++i) {
        packed[i] = counts ? larger_halves(packed[i], next[i]) : packed[i];
        if (of_bytes) shifted[i] = counts ? larger_halves(shifted[i], next[i] << 8) : shifted[i];
      }
    } else {
      const auto next = load<Width>(address);
      plain = each<Register<T>, Width>(
          [&](int i) { return counts ? op::maximum(plain[i], next[i]) : plain[i]; });
    }
  }

  TENON_INLINE Lanes<Register<T>, Width> lanes() const {
    if constexpr (of_halves)
      return each<float, Width>(
          [&](int i) { return unpack(T{uint16(packed[i / 2] >> i % 2 * 16)}); });
    else if constexpr (of_bytes)
      return bytes_of<T>(
          each<uint32, words>([&](int i) { return __byte_perm(packed[i], shifted[i], 0x3715); }));
    else
      return plain;
  }
};

}  // namespace tenon

// Conversions between floats and the 8-bit types of tensor cores. The instructions that convert one
// element run at an eighth of the rate of arithmetic, so these work on whole words.
#pragma once

#include "scalar.cuh"

namespace tenon {

/// float8_e4m3fn as the operand of a product. Elsewhere it is a byte.
struct float8 {
  using Format = Compact<2, 8, 3, 7, 0x7E, -1, 0x7F>;

  uint8 code;
};

TENON_INLINE float unpack(float8 value) { return float8::Format::decode(value.code); }

/// What tensor cores add the products of `T` in.
template <class T>
struct SumOf {
  using Type = float;
};
template <>
struct SumOf<int8> {
  using Type = int32;
};

namespace op {

#if __CUDA_ARCH__ >= 900 || \
    (__CUDA_ARCH__ == 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201)
#define TENON_CONVERTS_FLOAT8 1
#else
#define TENON_CONVERTS_FLOAT8 0
#endif

/// Rounds to even and saturates. `To` is int8, or uint8 for the codes of float8.
template <class To>
TENON_INLINE To quantize_one(float value) {
  if constexpr (same<To, int8>)
    return cast<int8>(::rintf(value));
  else
    return float8::Format::encode(minimum(maximum(value, -448.0f), 448.0f));
}

template <class To>
TENON_INLINE uint32 quantize_four(float a, float b, float c, float d) {
  uint32 word;
  if constexpr (same<To, int8> && __CUDA_ARCH__ >= 750) {
    asm("{ .reg .s32 a, b, c, d; .reg .b32 high; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; "
        "cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4; cvt.pack.sat.s8.s32.b32 high, d, c, 0; "
        "cvt.pack.sat.s8.s32.b32 %0, b, a, high; }"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
  } else if constexpr (!same<To, int8> && TENON_CONVERTS_FLOAT8) {
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; "
        "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
  } else {
    const auto byte = [](float value) { return uint32(uint8(quantize_one<To>(value))); };
    word = byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
  }
  return word;
}

template <class To, int Width>
TENON_INLINE Lanes<To, Width> quantize(const Lanes<float, Width>& values) {
  if constexpr (Width < 4) {
    return each<To, Width>([&](int i) { return quantize_one<To>(values[i]); });
  } else {
    return bytes_of<To>(each<uint32, Width / 4>([&](int i) {
      return quantize_four<To>(values[4 * i], values[4 * i + 1], values[4 * i + 2],
                               values[4 * i + 3]);
    }));
  }
}

/// The numbers that int8 lanes, or the codes of float8, stand for.
template <class From, int Width>
TENON_INLINE Lanes<float, Width> dequantize(const Lanes<From, Width>& steps) {
  if constexpr (Width >= 4 && same<From, int8>) {
    // An offset byte at the end of the float 2^23 is that much larger than it.
    const auto words = words_of(steps);
    return each<float, Width>([&](int i) {
      return __uint_as_float(__byte_perm(words[i / 4] ^ 0x80808080u, 0x4B000000, 0x7440 + i % 4)) -
             (0x1p23f + 128);
    });
  } else if constexpr (Width >= 4 && TENON_CONVERTS_FLOAT8) {
    const auto words = words_of(steps);
    return each<float, Width>([&](int i) {
      uint32 pair;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(uint16(words[i / 4] >> i % 4 / 2 * 16)));
      return unpack(float16{uint16(pair >> i % 2 * 16)});
    });
  } else {
    return each<float, Width>([&](int i) {
      return same<From, int8> ? float(steps[i]) : unpack(float8{uint8(steps[i])});
    });
  }
}

#undef TENON_CONVERTS_FLOAT8

}  // namespace op
}  // namespace tenon

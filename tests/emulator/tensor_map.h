#pragma once

#include "machine.h"

namespace emulator {

/// What a CUtensorMap holds here. Axes are innermost first.
struct TensorMap {
  Word base;
  /// Programs clear a bit here that some drivers set by mistake.
  Word unused;
  std::array<Word, 5> byte_strides;
  std::array<std::uint32_t, 5> sizes;
  /// For im2col: channels and pixels.
  std::array<std::uint16_t, 5> box;
  /// For im2col: how far the windows' corners reach beyond each end of the image.
  std::array<std::int16_t, 3> lower;
  std::array<std::int16_t, 3> upper;
  std::array<std::uint8_t, 5> steps;
  std::uint8_t rank;
  std::uint8_t swizzle_bytes;
  bool rounds_to_tf32;
};

static_assert(sizeof(TensorMap) <= 128);

/// Where a byte of shared memory is put, in rows of 32, 64 or 128 bytes; 0 is for no swizzle.
inline Word swizzle(Word address, Word row_bytes) {
  return row_bytes == 0 ? address : address ^ (address >> 3 & (row_bytes - 16));
}

}  // namespace emulator

// Constant weights as a kernel streams them: 16 bytes of one row at a time, plain or packed.
#pragma once

#include "common.cuh"

namespace tenon {

/// For memory that is read once and that no kernel writes. It keeps its place before the wait for
/// earlier kernels. With `Evicts`, it is the first to leave L2, which is better spent on the rest.
template <bool Evicts = false>
TENON_INLINE void load_streaming(uint32 (&words)[4], const void* address) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Evicts) {
    uint64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(__cvta_generic_to_global(address)), "l"(policy));
    return;
  }
#endif
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(__cvta_generic_to_global(address)));
}

template <class T>
struct PlainWeights {
  /// The weights in a piece.
  static constexpr int run = per_vector<T>;
  /// Whether pairs() joins weights i and i + 4 of its eight, and not neighbours.
  template <class>
  static constexpr bool pairs_halves = false;

  struct Piece {
    uint32 words[4];
  };

  const T* data;
  Index depth;

  TENON_INLINE void fetch(Piece& piece, Index row, Index first) const {
    load_streaming<true>(piece.words, data + (row * depth + first));
  }

  TENON_INLINE static float at(const Piece& piece, int i) {
    if constexpr (is_half<T>)
      return unpack(T{uint16(piece.words[i / 2] >> i % 2 * 16)});
    else
      return __uint_as_float(piece.words[i]);
  }

  template <class>
  TENON_INLINE static uint32 pair(const Piece& piece, int i) {
    return piece.words[i];
  }
};

/// The operands of a packed_matmul.
template <int Bits, int Block, class Scale, bool HasZeros>
struct PackedWeights {
  static constexpr int run = 128 / Bits;
  static constexpr int blocks_per_piece = Block < run ? run / Block : 1;
  /// Then two weights are made at a time, without leaving 16 bits.
  template <class T>
  static constexpr bool stays_half = same<T, float16>&& same<Scale, float16>;
  template <class T>
  static constexpr bool pairs_halves = stays_half<T>&& Bits == 4;

  struct Piece {
    uint32 words[4];
    Scale scales[blocks_per_piece], zeros[blocks_per_piece];
  };

  const uint8* steps;
  const Scale* scales;
  const Scale* zeros;
  Index depth;

  /// Those of the weights from `position` on, in a piece or less.
  TENON_INLINE void fetch_blocks(Piece& piece, Index position, int count) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      piece.scales[i] = scales[over(position, Block) + i];
      if constexpr (HasZeros) piece.zeros[i] = zeros[over(position, Block) + i];
    }
  }

  TENON_INLINE void fetch(Piece& piece, Index row, Index first) const {
    load_streaming<true>(piece.words, steps + over(row * depth + first, 8 / Bits));
    fetch_blocks(piece, row * depth + first, blocks_per_piece);
  }

  TENON_INLINE static float at(const Piece& piece, int i) {
    constexpr int per_word = 32 / Bits;
    constexpr float no_fraction = 0x1p23f, middle = 1 << (Bits - 1);
    const int block = i * blocks_per_piece / run;
    // A conversion from an integer would be several times slower.
    const float raised = __uint_as_float(
        (piece.words[i / per_word] >> i % per_word * Bits & ((1 << Bits) - 1)) | 0x4B000000);
    const float centered = HasZeros ? (raised - no_fraction) - unpack(piece.zeros[block])
                                    : raised - (no_fraction + middle);
    return centered * unpack(piece.scales[block]);
  }

  /// Pair `i` of a piece's weights, as two elements of the 16-bit type T.
  template <class T>
  TENON_INLINE static uint32 pair(const Piece& piece, int i) {
    if constexpr (stays_half<T>) {
      // In the low bits of 1024, a step counts in units; in the next four bits of 64, likewise.
      const bool is_high = Bits == 4 && i % 2 == 1;
      const uint32 base = is_high ? 0x5400 : 0x6400;
      const uint32 raised =
          Bits == 8 ? __byte_perm(piece.words[i / 2], 0x64646464, i % 2 == 0 ? 0x4140 : 0x4342)
                    : masked(piece.words[i / 4] >> i % 4 / 2 * 8, twice(is_high ? 0xF0 : 0xF),
                             twice(base));
      const uint32 middle = HasZeros ? 0 : 1 << (Bits - 1) << (is_high ? 4 : 0);
      const int block = 2 * i * blocks_per_piece / run;
      uint32 weights = subtract(raised, twice(base + middle));
      if constexpr (HasZeros) weights = subtract(weights, twice(piece.zeros[block].bits));
      asm("mul.f16x2 %0, %0, %1;" : "+r"(weights) : "r"(twice(piece.scales[block].bits)));
      return weights;
    } else {
      return pack_pair<T>(at(piece, 2 * i), at(piece, 2 * i + 1));
    }
  }

 private:
  TENON_INLINE static uint32 twice(uint32 half) { return half * 0x10001; }

  /// (word & mask) | base, in one instruction.
  TENON_INLINE static uint32 masked(uint32 word, uint32 mask, uint32 base) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(base));
    return word;
  }

  TENON_INLINE static uint32 subtract(uint32 a, uint32 b) {
    asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
};

/// Writes packed weights out as a plain matrix, for a kernel that multiplies many rows. Unless
/// `Run` is 0, the rows are in wgmma's order for it, and those past the end are zeros.
template <class Problem, int Run, int PerThread, class Params>
TENON_INLINE void unpack_weights(const Params& p) {
  const auto weights = Problem::weights(p);
  using Weights = typename Problem::Weights;
  constexpr int words = 32 / Weights::run;
  const Index across = weights.depth / 8, count = Problem::padded_rows * across;
  const Index first = Index(blockIdx.x) * blockDim.x * PerThread + threadIdx.x;
  typename Weights::Piece pieces[PerThread] = {};
#pragma unroll
  for (int n = 0; n < PerThread; ++n) {
    const Index vector = first + n * blockDim.x;
    Index row = over(vector, across);
    if constexpr (Run > 0)
      row = row / (4 * Run) * (4 * Run) + row % 8 / 2 * Run + row % (4 * Run) / 8 * 2 + row % 2;
    if (vector >= count || row >= Problem::rows) continue;
    const Index source = row * across + within(vector, across);
    const auto steps = load<words>(reinterpret_cast<const uint32*>(weights.steps) + source * words);
#pragma unroll
    for (int i = 0; i < words; ++i) pieces[n].words[i] = steps[i];
    weights.fetch_blocks(pieces[n], source * 8, 1);
  }
  wait_for_earlier_kernels();
#pragma unroll
  for (int n = 0; n < PerThread; ++n) {
    const Index vector = first + n * blockDim.x;
    if (vector < count)
      store(Problem::target(p) + vector * 8,
            each<float, 8>([&](int i) { return Weights::at(pieces[n], i); }));
  }
}

}  // namespace tenon

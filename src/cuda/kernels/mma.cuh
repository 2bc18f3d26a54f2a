// Tensor cores through mma.sync, from sm_75 on. A tile's depth is 32 bytes: 32 elements of 8 bits,
// 16 of 16 bits, or 8 floats that are rounded to TF32. bfloat16, TF32 and asynchronous copies need
// sm_80, and float8 sm_89.
#pragma once

#include "quantized.cuh"

namespace tenon {

TENON_INLINE uint32 shared_address(const void* pointer) {
  return uint32(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 4, 8 or 16 bytes, or to write zeros without reading if `valid` is false.
template <bool Reread = false, int Bytes = 16>
TENON_INLINE void copy_async(void* to, const void* from, bool valid) {
#if __CUDA_ARCH__ < 800
  using Vector = Packed<uint32, Bytes / 4>;
  *static_cast<Vector*>(to) = valid ? *static_cast<const Vector*>(from) : Vector{};
#else
  if constexpr (Reread || Bytes < 16)
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                 "l"(from), "n"(Bytes), "r"(valid ? Bytes : 0)
                 : "memory");
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
#endif
}

TENON_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int Pending>
TENON_INLINE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/// Four 8x8 matrices; lane i gives the address of row i % 8 of matrix i / 8.
template <bool Transposed = false>
TENON_INLINE void load_matrices(uint32 (&parts)[4], const void* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

TENON_INLINE uint32 to_tf32(float value) {
  uint32 word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
  return word;
}

template <class T>
TENON_INLINE void load_operand(uint32 (&parts)[4], const T* row) {
  load_matrices(parts, row);
  if constexpr (same<T, float>) {
#pragma unroll
    for (int i = 0; i < 4; ++i) parts[i] = to_tf32(__uint_as_float(parts[i]));
  }
}

/// 16 rows of a at `tile`, which are `pitch` apart.
template <class T>
TENON_INLINE void load_a_tile(uint32 (&parts)[4], const T* tile, int pitch) {
  const int lane = threadIdx.x % 32;
  load_operand(parts, tile + lane % 16 * pitch + lane / 16 * per_vector<T>);
}

/// 16 columns of b: parts 0 and 1 are the first 8.
template <class T>
TENON_INLINE void load_b_tile(uint32 (&parts)[4], const T* tile, int pitch) {
  const int lane = threadIdx.x % 32;
  load_operand(parts, tile + (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * per_vector<T>);
}

/// Adds to four sums of 16 rows by 8 columns. Lane i holds columns 2 (i % 4) and the next, of rows
/// i / 4 (in sums 0 and 1) and i / 4 + 8.
template <class T>
TENON_INLINE void multiply_add(float* sums, const uint32 (&a)[4], uint32 b0, uint32 b1) {
#if __CUDA_ARCH__ < 800
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, "
        "%1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#else
#define TENON_MMA(shape, type)                                               \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, float16>)
    TENON_MMA("m16n8k16", "f16");
  else if constexpr (same<T, bfloat16>)
    TENON_MMA("m16n8k16", "bf16");
  else if constexpr (same<T, float8>)
    TENON_MMA("m16n8k32", "e4m3");
  else
    TENON_MMA("m16n8k8", "tf32");
#undef TENON_MMA
#endif
}

template <class T>
TENON_INLINE void multiply_add(int32* sums, const uint32 (&a)[4], uint32 b0, uint32 b1) {
#if __CUDA_ARCH__ < 800
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[part % 2 * 2]), "+r"(sums[part % 2 * 2 + 1])
        : "r"(a[part]), "r"(part < 2 ? b0 : b1));
  }
#else
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
      "%9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

}  // namespace tenon

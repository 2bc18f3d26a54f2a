// Tensor cores and asynchronous copies, from sm_80 on.
#pragma once

#include "common.cuh"

namespace tenon {

TENON_INLINE uint32 shared_address(const void* pointer) {
  return uint32(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 16 bytes, or to write zeros without reading if `valid` is false.
template <bool Reread = false>
TENON_INLINE void copy_async(void* to, const void* from, bool valid) {
  if constexpr (Reread)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
}

TENON_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
TENON_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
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

/// The 16x16 tile of a at `tile`, whose rows are `pitch` apart.
template <class T>
TENON_INLINE void load_a_tile(uint32 (&parts)[4], const T* tile, int pitch) {
  const int lane = threadIdx.x % 32;
  load_matrices(parts, tile + lane % 16 * pitch + lane / 16 * 8);
}

/// 16 columns of b by 16 of depth: parts 0 and 1 are the first 8 columns.
template <class T>
TENON_INLINE void load_b_tile(uint32 (&parts)[4], const T* tile, int pitch) {
  const int lane = threadIdx.x % 32;
  load_matrices(parts, tile + (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 8);
}

/// Adds a 16x16 by 16x8 product. Lane i holds columns 2 (i % 4) and the next, of rows i / 4 (in
/// sums 0 and 1) and i / 4 + 8.
template <class T>
TENON_INLINE void multiply_add(float (&sums)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
#define TENON_MMA(type)                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, float16>)
    TENON_MMA("f16");
  else
    TENON_MMA("bf16");
#undef TENON_MMA
}

}  // namespace tenon

// The kernels' side of cuda/decoding/look_ahead.h.
#pragma once

#include "common.cuh"

namespace tenon {

constexpr int look_ahead_ranges = 4;

/// A kernel's last arguments are a flag, and then an address and a size for each range.
template <class Params>
TENON_INLINE uint64 look_ahead_word(const Params& p, int index) {
  return p.word[int(sizeof p.word / 8) - 1 - 2 * look_ahead_ranges + index];
}

/// Lets the next kernel start before this one has waited, if the plan allows that.
template <class Params>
TENON_INLINE void release_next(const Params& p) {
#if __CUDA_ARCH__ >= 900
  if (look_ahead_word(p, 0) & 1) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Asks for this block's share of later kernels' weights to come as far as L2.
template <class Params>
TENON_INLINE void prefetch_ahead(const Params& p, int phase) {
#if __CUDA_ARCH__ >= 900
  constexpr uint32 chunk = 4096;
  if (threadIdx.x != blockDim.x - 32 || (look_ahead_word(p, 0) >> 2 & 3) != phase) return;
  const uint32 block = blockIdx.y * gridDim.x + blockIdx.x, blocks = gridDim.x * gridDim.y;
#pragma unroll
  for (int range = 0; range < look_ahead_ranges; ++range) {
    const uint32 bytes = look_ahead_word(p, 2 + 2 * range);
#pragma unroll 1
    for (uint32 i = block; i < (bytes + chunk - 1) / chunk; i += blocks) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                       look_ahead_word(p, 1 + 2 * range) + i * chunk),
                   "r"(least(chunk, bytes - i * chunk)));
    }
  }
#endif
}

}  // namespace tenon

// What the threads of a block work out together. All of them must take part.
#pragma once

#include "scalar.cuh"

namespace tenon {

template <class T>
TENON_INLINE T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char shared[];
  return reinterpret_cast<T*>(shared);
}

TENON_INLINE uint32 warp_sum(uint32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0u, value);
#else
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0u, value, distance);
  return value;
#endif
}

/// The sum of this lane and the earlier ones.
TENON_INLINE uint32 warp_prefix(uint32 value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const uint32 earlier = __shfl_up_sync(~0u, value, distance);
    if (threadIdx.x % 32 >= distance) value += earlier;
  }
  return value;
}

template <class T>
struct Prefix {
  /// Of the earlier threads, and of all.
  T before, total;
};

/// `totals` has a word for each warp. Calls with no other barrier between them need different ones.
TENON_INLINE Prefix<uint32> block_prefix(uint32 value, uint32* totals) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const uint32 so_far = warp_prefix(value);
  if (lane == 31) totals[warp] = so_far;
  __syncthreads();
  const uint32 other = lane < blockDim.x / 32 ? totals[lane] : 0;
  return {warp_sum(lane < warp ? other : 0) + so_far - value, warp_sum(other)};
}

/// As block_prefix(), for the total alone.
TENON_INLINE uint32 block_sum(uint32 value, uint32* totals) {
  const int lane = threadIdx.x % 32;
  const uint32 own = warp_sum(value);
  if (lane == 0) totals[threadIdx.x / 32] = own;
  __syncthreads();
  return warp_sum(lane < blockDim.x / 32 ? totals[lane] : 0);
}

}  // namespace tenon

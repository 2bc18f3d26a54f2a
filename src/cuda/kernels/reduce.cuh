#pragma once

#include "scalar.cuh"

namespace tenon {

/// Reduces over any axes. One dimension of the block runs over results, `Problem::width` to a
/// thread, and the other over the elements of each; x is whichever is contiguous in memory. Both
/// are powers of two.
template <class Problem, class Params>
TENON_INLINE void reduce(const Params& p) {
  using T = typename Problem::Sum;
  constexpr int width = Problem::width;
  extern __shared__ __align__(16) unsigned char shared[];
  const int parts = Problem::along_rows ? blockDim.x : blockDim.y;
  const int part = Problem::along_rows ? threadIdx.x : threadIdx.y;
  const int step = Problem::along_rows ? 1 : blockDim.x;
  const Index result = (Problem::along_rows ? Index(blockIdx.x) * blockDim.y + threadIdx.y
                                            : Index(blockIdx.x) * blockDim.x + threadIdx.x) *
                       width;
  const bool exists = result < Problem::results(p);
  Lanes<T, width> total = each<T, width>([&](int) { return Problem::identity(p); });
  wait_for_earlier_kernels();
  if (exists) {
#pragma unroll 4
    for (Index i = part; i < Problem::length(p); i += parts) {
      const auto values = Problem::read(p, result, i);
      total =
          each<T, width>([&](int lane) { return Problem::combine(total[lane], T(values[lane])); });
    }
  }
  // First within each warp, and then one value a warp through shared memory.
  const int parts_in_warp = least(parts, step < 32 ? 32 / step : 1);
  for (int distance = 1; distance < parts_in_warp; distance *= 2) {
    total = each<T, width>([&](int lane) {
      return Problem::combine(total[lane], __shfl_xor_sync(~0u, total[lane], distance * step));
    });
  }
  const int threads = blockDim.x * blockDim.y;
  T* mine = reinterpret_cast<T*>(shared) + threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int lane = 0; lane < width; ++lane) mine[lane * threads] = total[lane];
  __syncthreads();
  if (part != 0 || !exists) return;
#pragma unroll 4
  for (int other = parts_in_warp; other < parts; other += parts_in_warp) {
    total = each<T, width>([&](int lane) {
      return Problem::combine(total[lane], mine[lane * threads + other * step]);
    });
  }
  const bool divides = Problem::is_mean && (is_real<T> || Problem::length(p) > 0);
  const auto values = each<typename Problem::Result, width>(
      [&](int lane) { return divides ? total[lane] / T(Problem::length(p)) : total[lane]; });
  write_results<Problem>(p, over(result, Problem::columns(p)), within(result, Problem::columns(p)),
                         Problem::columns(p), values);
}

}  // namespace tenon

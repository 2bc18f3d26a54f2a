#pragma once

#include "common.cuh"

namespace tenon {

/// Each thread computes `Problem::width` neighbouring elements of the result, or `Repeats` such
/// vectors if the grid has too few threads for that.
template <class Problem, int Repeats = 1, class Params>
TENON_INLINE void pointwise(const Params& p) {
  constexpr int width = Problem::width;
  wait_for_earlier_kernels(p);
  const Index count = Problem::count(p), stride = Index(blockDim.x) * width;
  if (Repeats == 1 || stride * gridDim.x >= count) {
    const Index position = thread_number() * width;
    if (position < count) store(Problem::output(p, position), Problem::compute(p, position));
    return;
  }
  // All of the loads come before the first store, which they could not pass.
  const Index first = Index(blockIdx.x) * Repeats * stride + Index(threadIdx.x) * width;
  decltype(Problem::compute(p, 0)) results[Repeats];
#pragma unroll
  for (int i = 0; i < Repeats; ++i)
    results[i] = Problem::compute(p, least(first + i * stride, count - width));
#pragma unroll
  for (int i = 0; i < Repeats; ++i) {
    if (first + i * stride < count) store(Problem::output(p, first + i * stride), results[i]);
  }
}

}  // namespace tenon

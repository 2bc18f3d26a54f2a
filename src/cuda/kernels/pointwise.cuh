#pragma once

#include "common.cuh"

namespace tenon {

/// Where each thread has several vectors, its stores would fill only parts of sectors. So a warp's
/// results, the first `threads` of which exist, change hands in shared memory.
template <class T, int Width>
TENON_INLINE void store_together(T* first, int threads, const Lanes<Register<T>, Width>& own) {
  using Vector = Packed<uint32, 4>;
  constexpr int vectors = Width * sizeof(T) / 16, pitch = vectors | 1;
  extern __shared__ __align__(16) unsigned char shared[];
  const int lane = threadIdx.x % 32;
  Vector* const staged = reinterpret_cast<Vector*>(shared) + (threadIdx.x - lane) * pitch;
  store(reinterpret_cast<T*>(staged + lane * pitch), own);
  __syncwarp();
#pragma unroll
  for (int round = 0; round < vectors; ++round) {
    const int i = 32 * round + lane;
    if (i < threads * vectors)
      reinterpret_cast<Vector*>(first)[i] = staged[i / vectors * pitch + i % vectors];
  }
}

/// Each thread computes all the channels of one pixel.
template <class Problem, class Params>
TENON_INLINE void pixelwise(const Params& p) {
  constexpr int width = Problem::width;
  wait_for_earlier_kernels(p);
  const Index pixels = Problem::count(p) / width, first = thread_number(p) - threadIdx.x % 32;
  if (first >= pixels) return;
  store_together(Problem::output(p, first * width), least(pixels - first, Index(32)),
                 Problem::compute(p, least(thread_number(p), pixels - 1) * width));
}

/// For pools, resizing and sampling. `Sharing` threads take a pixel, and each finds its taps once
/// for `Count` vectors of channels, which lie `Sharing` vectors apart. If those would fill only
/// parts of sectors, a block takes whole pixels, and they are `Staged` in shared memory.
template <class Problem, int Sharing, int Count, bool Staged, class Params>
TENON_INLINE void spread_channels(const Params& p) {
  constexpr int width = Problem::width, channels = Problem::channels;
  extern __shared__ __align__(16) unsigned char shared[];
  const Index pixels = Problem::count(p) / channels, wanted = over(thread_number(p), Sharing);
  const Index pixel = least(wanted, pixels - 1), own = within(thread_number(p), Sharing) * width;
  wait_for_earlier_kernels(p);
  const auto results = Problem::compute(p, pixel, own);
  auto* const staged = reinterpret_cast<decltype(Problem::output(p, 0))>(shared);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const Index column = own + i * Sharing * width;
    if (wanted != pixel || (i + 1 == Count && column >= channels)) break;
    store(Staged ? staged + threadIdx.x / Sharing * channels + column
                 : Problem::output(p, pixel * channels + column),
          each<decltype(results[0]), width>([&](int lane) { return results[i * width + lane]; }));
  }
  if constexpr (Staged) {
    using Vector = Packed<uint32, 4>;
    constexpr int length = 16 / sizeof(*staged);
    const Index first = block_number(p) * (blockDim.x / Sharing);
    const int count = least(pixels - first, Index(blockDim.x / Sharing)) * channels;
    auto* const to = Problem::output(p, first * channels);
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < count / length; i += blockDim.x)
      reinterpret_cast<Vector*>(to)[i] = reinterpret_cast<const Vector*>(staged)[i];
    if (threadIdx.x < count % length) to[count - 1 - threadIdx.x] = staged[count - 1 - threadIdx.x];
  }
}

/// Each thread computes `Problem::width` neighbouring elements of the result, or `Repeats` such
/// vectors if the grid has too few threads for that.
template <class Problem, int Repeats = 1, class Params>
TENON_INLINE void pointwise(const Params& p) {
  constexpr int width = Problem::width;
  wait_for_earlier_kernels(p);
  const Index count = Problem::count(p), stride = Index(blockDim.x) * width;
  if (Repeats == 1 || stride * gridDim.x >= count) {
    const Index position = thread_number(p) * width;
    if (position < count) store(Problem::output(p, position), Problem::compute(p, position));
    return;
  }
  // All of the loads come before the first store, which they could not pass.
  const Index first = block_number(p) * Repeats * stride + Index(threadIdx.x) * width;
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

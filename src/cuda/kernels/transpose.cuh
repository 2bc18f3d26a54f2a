#pragma once

#include "common.cuh"

namespace tenon {

/// One vector of a block's tile. Past the tensor's edge, it repeats the last that exists.
struct TilePlace {
  Index offset = 0;
  /// In shared memory.
  int slot = 0;
  bool exists = true;

  /// Takes the tile's next axis, innermost first, off the vector's number. The tile has `Extent` of
  /// its `size` positions, from `first` on.
  template <int Extent, int Width, int Pitch, bool IsRagged>
  TENON_INLINE void along(uint32& number, Index first, Index size, Index stride) {
    const int wanted = number % (Extent / Width) * Width;
    const int at = IsRagged ? least(Index(wanted), size - Width - first) : wanted;
    number /= Extent / Width;
    slot += at * Pitch;
    exists = exists && at == wanted;
    offset += (first + at) * stride;
  }
};

/// Computes a tile of a transposition's operand in the operand's order, and what follows it in the
/// result's. Threads with nothing to do repeat an element, instead of branching, so that their
/// loads go out together.
template <class Problem, int Elements, int Threads, class Params>
TENON_INLINE void transpose(const Params& p) {
  using T = typename Problem::Value;
  constexpr int read_width = Problem::read_width, width = Problem::width;
  constexpr int reads = (Elements / read_width + Threads - 1) / Threads;
  constexpr int writes = (Elements / width + Threads - 1) / Threads;
  extern __shared__ __align__(16) unsigned char shared[];
  T* const tile = reinterpret_cast<T*>(shared);
  const auto is_in_tile = [](int i, int vectors) {
    return (i + 1) * Threads <= vectors || i * Threads + threadIdx.x < vectors;
  };
  wait_for_earlier_kernels(p);
#pragma unroll Problem::unrolled_reads
  for (int i = 0; i < reads; ++i) {
    const TilePlace place = Problem::in_operand(p, i * Threads + threadIdx.x);
    const auto values = Problem::read(p, place.offset);
#pragma unroll
    for (int lane = 0; lane < read_width; ++lane) {
      if (place.exists && is_in_tile(i, Elements / read_width))
        tile[place.slot + lane] = values[lane];
    }
  }
  __syncthreads();
  decltype(Problem::finish(p, 0, {})) results[writes];
  TilePlace places[writes];
#pragma unroll
  for (int i = 0; i < writes; ++i) {
    const TilePlace place = Problem::in_result(p, i * Threads + threadIdx.x);
    const auto moved =
        each<T, width>([&](int lane) { return tile[place.slot + lane * Problem::lane_pitch]; });
    results[i] = Problem::finish(p, place.offset, moved);
    places[i] = place;
  }
#pragma unroll
  for (int i = 0; i < writes; ++i) {
    if (places[i].exists && is_in_tile(i, Elements / width))
      store(Problem::output(p, places[i].offset), results[i]);
  }
}

}  // namespace tenon

// A product of one or two rows on Hopper. An SM has one block of it, which leaves room for one of
// the next kernel, so all their shared memory fills with weights while the kernel before still
// runs.
//
// A block has `Groups` groups of four columns. Each is cut into `Slices` chunks, of 1 KB of each
// column. The warps take the chunks in turn, and TMA brings each warp's into a ring of its own. So
// the warps meet only before the first chunk and after the last.
#pragma once

#include "gemv.cuh"
#include "hopper.cuh"

namespace tenon {

/// For memory that is read once, as load_streaming() is.
TENON_INLINE void copy_streaming(const void* to, const void* from, uint32 bytes, Barrier done) {
  uint64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], "
      "[%1], "
      "%2, [%3], %4;" ::"r"(shared_address(to)),
      "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(done.address), "l"(policy)
      : "memory");
}

template <class Problem, int Groups, int Slices, int Warps, int Stages, class Params>
struct GemvRing {
  using T = typename Problem::Element;
  using Weights = typename Problem::Weights;
  using Sums = MmaSums<T, Weights, 2, 4>;
  using Vector = Packed<uint32, 4>;
  static constexpr int slice_bytes = 1024, chunk_bytes = 4 * slice_bytes;
  /// In a step, 16 lanes take a piece each of one column.
  static constexpr int steps = slice_bytes / 256;
  static constexpr int slots = Warps * Stages < Groups * Slices ? Warps * Stages : Groups * Slices;
  /// Whether all of a warp's chunks meet the same part of the input.
  static constexpr bool holds_input = Warps % Slices == 0;

  const Params& p;
  /// The slots; each chunk's sums; the block's scales and zeros; the input; and its gains.
  uint8* const memory;
  /// One for each slot, and one for the scales.
  const uint32 barriers;
  const int warp = uniform_warp(), lane = threadIdx.x % 32;
  const Product size = Problem::product(p);
  const Index first_column = Index(blockIdx.x) * Groups * 4;
  const int groups = least(Index(Groups), over(size.columns - first_column, 4));
  const int column_bytes = Problem::weights(p).depth / Weights::run * 16;

  TENON_INLINE Barrier barrier(int slot) const { return {barriers + 8 * slot}; }
  TENON_INLINE float* chunk_sums() const {
    return reinterpret_cast<float*>(memory + slots * chunk_bytes);
  }
  TENON_INLINE uint8* scales() const {
    return reinterpret_cast<uint8*>(chunk_sums() + Groups * Slices * 8);
  }
  TENON_INLINE int scale_bytes(int columns) const {
    return Weights::scale_bytes(columns * size.depth);
  }
  TENON_INLINE T* input() const {
    return reinterpret_cast<T*>(scales() + Weights::scale_arrays * scale_bytes(Groups * 4));
  }

  /// A piece of packed weights meets several vectors of the input. They trade places, so that lanes
  /// which read the same one of neighbouring pieces are in different banks.
  TENON_INLINE T* input_at(Index row, Index depth) const {
    const Index vector = over(depth, 8);
    return input() + row * size.depth + 8 * (vector ^ (vector >> 3 & (Sums::vectors - 1)));
  }

  /// For one lane.
  TENON_INLINE void fetch(int chunk) const {
    if (chunk >= groups * Slices) return;
    const int slot = chunk % slots, offset = chunk % Slices * slice_bytes;
    const int bytes = least(int(slice_bytes), column_bytes - offset);
    const uint8* const from = Problem::weights(p).bytes() + offset +
                              int64(first_column + chunk / Slices * 4) * column_bytes;
    barrier(slot).expect(4 * bytes);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      copy_streaming(memory + slot * chunk_bytes + i * slice_bytes, from + i * column_bytes, bytes,
                     barrier(slot));
  }

  TENON_INLINE void start() const {
    if (lane != 0) return;
    for (int slot = warp; slot < slots; slot += Warps) barrier(slot).initialize(1);
    if (warp == 0) barrier(slots).initialize(1);
    publish_barriers();
    if constexpr (Weights::scale_arrays > 0) {
      const auto* first = reinterpret_cast<const uint8*>(Problem::weights(p).scales);
      const auto* second = reinterpret_cast<const uint8*>(Problem::weights(p).zeros);
      const int64 offset = int64(blockIdx.x) * scale_bytes(Groups * 4);
      const int bytes = scale_bytes(groups * 4);
      if (warp == 0) {
        barrier(slots).expect(Weights::scale_arrays * bytes);
        copy_streaming(scales(), first + offset, bytes, barrier(slots));
        if (Weights::scale_arrays > 1)
          copy_streaming(scales() + scale_bytes(Groups * 4), second + offset, bytes,
                         barrier(slots));
      }
    }
#pragma unroll 1
    for (int chunk = warp; chunk < slots; chunk += Warps) fetch(chunk);
  }

  TENON_INLINE void await_input() const {
    if constexpr (Problem::normalizes) {
      auto* gains = reinterpret_cast<typename Problem::Gain*>(input() + size.rows * size.depth);
      start_gains<Problem, Warps>(p, gains);
      wait_for_earlier_kernels(p);
      normalize_input<Problem, Warps>(p, gains,
                                      [&](Index row, Index at) { return input_at(row, at); });
    } else {
      wait_for_earlier_kernels(p);
      const auto a = Problem::a(p, 0);
#pragma unroll 1
      for (Index row = 0; row < size.rows; ++row) {
#pragma unroll 4
        for (Index start = 0; start < size.depth; start += 32 * Warps * 8) {
          const Index at = start + threadIdx.x * 8;
          if (at < size.depth) copy_async(input_at(row, at), a.at(a.row(row), {at}), true);
        }
      }
      commit_copies();
    }
  }

  /// Where the lane's piece of a step starts. It may be past the end.
  TENON_INLINE Index depth_of(int slice, int step) const {
    return ((slice * steps + step) * 16 + lane % 16) * Weights::run;
  }
  TENON_INLINE bool exists(Index depth) const {
    return column_bytes % slice_bytes == 0 || depth < size.depth;
  }

  TENON_INLINE void read(typename Sums::Input (&inputs)[steps], int slice) const {
    const Index row = least(Index(lane / 16), size.rows - 1);
#pragma unroll
    for (int i = 0; i < steps * Sums::vectors; ++i) {
      const Index depth = depth_of(slice, i / Sums::vectors) + i % Sums::vectors * 8;
      const Vector vector =
          *reinterpret_cast<const Vector*>(input_at(row, exists(depth) ? depth : 0));
#pragma unroll
      for (int j = 0; j < 4; ++j)
        inputs[i / Sums::vectors].parts[0][i % Sums::vectors].element[j] =
            exists(depth) ? vector.element[j] : 0;
    }
  }

  TENON_INLINE void multiply(int chunk, const typename Sums::Input (&inputs)[steps]) const {
    const uint8* const slot = memory + chunk % slots * chunk_bytes + lane % 16 * 16;
    // With two, an mma need not wait for the one before.
    Sums sums[2];
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const Index depth = depth_of(chunk % Slices, step);
      typename Weights::Piece pieces[2] = {};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int column = 2 * i + lane / 16;
        if (!exists(depth)) continue;
        const Vector vector =
            *reinterpret_cast<const Vector*>(slot + column * slice_bytes + step * 256);
#pragma unroll
        for (int j = 0; j < 4; ++j) pieces[i].words[j] = vector.element[j];
        if constexpr (Weights::scale_arrays > 0)
          Weights::with_scales(scales(), scales() + scale_bytes(Groups * 4))
              .fetch_blocks(pieces[i], (chunk / Slices * 4 + column) * size.depth + depth,
                            Weights::blocks_per_piece);
      }
      sums[step % 2].add(pieces, inputs[step]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[0].sums[0][0][i] += sums[1].sums[0][0][i];
    sums[0].hand_over(
        [&](int row, int column, float sum) { chunk_sums()[chunk * 8 + row * 4 + column] = sum; });
  }

  TENON_INLINE void run() const {
    static_assert(Problem::width == 4 && 2 * Groups <= 32 * Warps);
    start();
    if (threadIdx.x < groups) Problem::prefetch_constants(p, first_column + 4 * threadIdx.x);
    await_input();
    const auto residual = early_residual<Problem, 4 * Groups>(p, 0, first_column);
    if constexpr (!Problem::normalizes) {
      wait_for_copies<0>();
      __syncthreads();
    }
    if constexpr (Weights::scale_arrays > 0) barrier(slots).wait(0);
    typename Sums::Input inputs[steps];
    if constexpr (holds_input) read(inputs, warp % Slices);
#pragma unroll 1
    for (int chunk = warp; chunk < groups * Slices; chunk += Warps) {
      if constexpr (!holds_input) read(inputs, chunk % Slices);
      barrier(chunk % slots).wait(chunk / slots % 2);
      multiply(chunk, inputs);
      __syncwarp();
      if (slots < Groups * Slices && lane == 0) fetch(chunk + slots);
    }
    __syncthreads();
    const int row = threadIdx.x / Groups, group = threadIdx.x % Groups;
    if (row >= size.rows || group >= groups) return;
    Lanes<float, 4> totals = {};
#pragma unroll
    for (int slice = 0; slice < Slices; ++slice) {
      const auto part = load<4>(chunk_sums() + (group * Slices + slice) * 8 + row * 4);
      totals = each<float, 4>([&](int i) { return totals[i] + part[i]; });
    }
    finish_results<Problem>(p, row, first_column + 4 * group, totals, residual);
  }
};

template <class Problem, int Groups, int Slices, int Warps, int Stages, class Params>
TENON_INLINE void gemv_ring(const Params& p) {
  extern __shared__ __align__(16) unsigned char shared[];
  __shared__ uint64 barriers[Warps * Stages + 1];
  release_next(p);
  GemvRing<Problem, Groups, Slices, Warps, Stages, Params>{p, shared, shared_address(barriers)}
      .run();
}

}  // namespace tenon

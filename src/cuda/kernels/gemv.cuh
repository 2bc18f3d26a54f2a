// A product of few rows and constant weights, which takes as long as the weights take to arrive.
//
// A block has `Columns` columns, and its warps share the depth. Weights go from memory straight
// into registers, where each thread keeps `Ahead` rounds of them on their way; the first are asked
// for while the kernel before is still running. A quad of lanes has 64 bytes of a column. That is
// how mma wants a row of its left operand, except for the order of the depth, which does not matter
// as long as the input is read in the same order.
#pragma once

#include "mma.cuh"
#include "operands.cuh"
#include "scalar.cuh"
#include "statistics.cuh"
#include "weights.cuh"

namespace tenon {

/// The sums of one warp, on tensor cores. Those take 8 rows, so with fewer, `stretches` quads share
/// a column and a row. Each has a stretch of the depth, and only its own product with itself
/// counts. The loads are then longer, and fewer of the input serve more weights.
template <class T, class Weights, int Rows, int Columns>
struct MmaSums {
  using Piece = typename Weights::Piece;
  using Vector = Packed<uint32, 4>;
  static constexpr int stretches = Rows < 8 ? 8 / Rows : 1;
  static constexpr int row_tiles = (Rows + 7) / 8, tiles = Columns * stretches / 16;
  static constexpr int vectors = Weights::run / 8;

  struct Input {
    Vector parts[row_tiles][vectors];
  };

  float sums[row_tiles][tiles][4] = {};

  /// `row_at(r)` gives the address in row r from which the piece's depth starts.
  template <class RowAt>
  TENON_INLINE static void read(Input& input, RowAt row_at) {
#pragma unroll
    for (int r = 0; r < row_tiles; ++r) {
      const auto* row =
          reinterpret_cast<const Vector*>(row_at(8 * r + threadIdx.x % 32 / (4 * stretches)));
#pragma unroll
      for (int v = 0; v < vectors; ++v) input.parts[r][v] = row[v];
    }
  }

  TENON_INLINE static uint32 input_pair(const Vector& eight, int i) {
    if constexpr (Weights::template pairs_halves<T>)
      return __byte_perm(eight.element[i / 2], eight.element[i / 2 + 2], i % 2 ? 0x7632 : 0x5410);
    else
      return eight.element[i];
  }

  TENON_INLINE void add(const Piece (&pieces)[2 * tiles], const Input& input) {
#pragma unroll
    for (int i = 0; i < Weights::run / 2; i += 2) {
#pragma unroll
      for (int tile = 0; tile < tiles; ++tile) {
        uint32 weights[4];
#pragma unroll
        for (int part = 0; part < 4; ++part)
          weights[part] = Weights::template pair<T>(pieces[2 * tile + part % 2], i + part / 2);
#pragma unroll
        for (int r = 0; r < row_tiles; ++r) {
          const Vector& eight = input.parts[r][i / 4];
          multiply_add<T>(sums[r][tile], weights, input_pair(eight, i % 4),
                          input_pair(eight, i % 4 + 1));
        }
      }
    }
  }

  /// Calls put(row, column, sum) once in the warp for each.
  template <class Put>
  TENON_INLINE void hand_over(Put put) const {
    const int lane = threadIdx.x % 32, quad = lane / 4;
    if constexpr (stretches == 1) {
#pragma unroll
      for (int i = 0; i < row_tiles * tiles * 4; ++i) {
        const int r = i / 4 / tiles, tile = i / 4 % tiles;
        put(8 * r + lane % 4 * 2 + i % 2, 16 * tile + i % 4 / 2 * 8 + quad, sums[r][tile][i % 4]);
      }
    } else {
      const int own = lane % 4 * 2 + quad % 2;
#pragma unroll
      for (int i = 0; i < 2 * tiles; ++i) {
        float sum = quad % 2 == 0 ? sums[0][i / 2][i % 2 * 2] : sums[0][i / 2][i % 2 * 2 + 1];
        // These steps lead along the diagonal.
#pragma unroll
        for (int step = 1; step < stretches; step *= 2)
          sum += __shfl_xor_sync(~0u, sum, 4 * step + step / 2);
        if (quad % stretches == 0 && own % stretches == 0)
          put(own / stretches, (8 * i + quad) / stretches, sum);
      }
    }
  }
};

/// The same in float32 arithmetic.
template <class T, class Weights, int Rows, int Columns>
struct FloatSums {
  using Piece = typename Weights::Piece;
  static constexpr int stretches = 1, tiles = Columns / 16;

  struct Input {
    const T* rows[Rows];
  };

  float sums[Rows][2 * tiles] = {};

  template <class RowAt>
  TENON_INLINE static void read(Input& input, RowAt row_at) {
#pragma unroll
    for (int r = 0; r < Rows; ++r) input.rows[r] = row_at(r);
  }

  TENON_INLINE void add(const Piece (&pieces)[2 * tiles], const Input& input) {
    constexpr int width = per_vector<T>;
#pragma unroll
    for (int first = 0; first < Weights::run; first += width) {
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        const auto factors = load<width>(input.rows[r] + first);
#pragma unroll
        for (int i = 0; i < 2 * tiles * width; ++i)
          sums[r][i / width] = fmaf(Weights::at(pieces[i / width], first + i % width),
                                    factors[i % width], sums[r][i / width]);
      }
    }
  }

  template <class Put>
  TENON_INLINE void hand_over(Put put) const {
#pragma unroll
    for (int i = 0; i < Rows * 2 * tiles; ++i) {
      float sum = sums[i % Rows][i / Rows];
      sum += __shfl_xor_sync(~0u, sum, 1);
      sum += __shfl_xor_sync(~0u, sum, 2);
      if (threadIdx.x % 4 == 0) put(i % Rows, i / Rows * 8 + threadIdx.x % 32 / 4, sum);
    }
  }
};

template <class Problem, int Rows, int Columns>
TENON_INLINE auto warp_sums() {
  if constexpr (Problem::uses_tensor_cores)
    return MmaSums<typename Problem::Element, typename Problem::Weights, Rows, Columns>();
  else
    return FloatSums<typename Problem::Element, typename Problem::Weights, Rows, Columns>();
}

/// What the thread's results will be added to, so that they need not wait for it.
template <class Problem, int Columns, class Params>
TENON_INLINE auto early_residual(const Params& p, Index row, Index column) {
  constexpr int width = Problem::width, across = Columns / width;
  const Product size = Problem::product(p);
  if constexpr (Problem::has_residual)
    return Problem::residual(
        p, least(row + Index(threadIdx.x / across), size.rows - 1),
        least(column + Index(threadIdx.x % across * width), size.columns - width));
  else
    return 0;
}

/// Adds up the warps' sums in a fixed order, and finishes them.
template <class Problem, int Rows, int Columns, int Warps, class Params, class Sums, class Residual>
TENON_INLINE void finish_warps(const Params& p, const Sums& sums, const Residual& residual,
                               Index first_row, Index first_column) {
  constexpr int width = Problem::width, pitch = Columns + 4, across = Columns / width;
  extern __shared__ __align__(16) unsigned char shared[];
  float* const parts = reinterpret_cast<float*>(shared);
  const Product size = Problem::product(p);
  sums.hand_over(
      [&](int r, int c, float sum) { parts[(threadIdx.x / 32 * Rows + r) * pitch + c] = sum; });
  __syncthreads();
  for (int i = threadIdx.x; i < Rows * across; i += 32 * Warps) {
    const Index row = first_row + i / across, column = first_column + i % across * width;
    if (row >= size.rows || column >= size.columns) continue;
    Lanes<float, width> totals = {};
#pragma unroll
    for (int warp = 0; warp < Warps; ++warp) {
      const auto part =
          load<width>(parts + (warp * Rows + i / across) * pitch + i % across * width);
      totals = each<float, width>([&](int lane) { return totals[lane] + part[lane]; });
    }
    if constexpr (Problem::has_residual)
      store(Problem::output(p, row, column), Problem::finish(p, row, column, totals, residual));
    else
      store(Problem::output(p, row, column), Problem::finish(p, row, column, totals));
  }
}

/// Calls work(depth, lanes) for the thread's vectors of a row that is to be normalized. It has the
/// first already, which in most models is the only one.
template <class Problem, int Warps, class Params, class Values, class Work>
TENON_INLINE void for_own_vectors(const Params& p, Index row, const Values& first, Work work) {
  constexpr int width = per_vector<typename Problem::Element>, round = 32 * Warps * width;
  const Index depth = Problem::product(p).depth, own = threadIdx.x * width;
  const auto exists = [&](Index start) { return depth % round == 0 || start + own < depth; };
  if (exists(0)) work(own, first);
#pragma unroll 3
  for (Index start = round; start < depth; start += round) {
    if (exists(start)) work(start + own, Problem::unscaled(p, row * depth + start + own));
  }
}

/// The mean square of a row's elements, each times `factor`. All threads of the block get it.
template <class Problem, int Warps, class Params, class Values>
TENON_INLINE float mean_square(const Params& p, Index row, const Values& first, float factor,
                               float (&parts)[Warps]) {
  const Index depth = Problem::product(p).depth;
  float sum = 0;
  for_own_vectors<Problem, Warps>(p, row, first, [&](Index, const Values& values) {
#pragma unroll
    for (int i = 0; i < per_vector<typename Problem::Element>; ++i)
      sum = fmaf(values[i] * factor, values[i] * factor, sum);
  });
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0;
#pragma unroll
  for (int warp = 0; warp < Warps; ++warp) sum += parts[warp];
  return sum * (1.0f / depth);
}

/// Writes the product's input to `rows`, in shared memory.
template <class Problem, int Warps, class Params>
TENON_INLINE void normalize_input(const Params& p, typename Problem::Element* rows,
                                  const typename Problem::Gain* gains) {
  constexpr int width = per_vector<typename Problem::Element>;
  __shared__ float parts[2][Warps];
  const Product size = Problem::product(p);
#pragma unroll 1
  for (Index row = 0; row < size.rows; ++row) {
    const auto first = Problem::unscaled(
        p, row * size.depth + least(Index(threadIdx.x * width), size.depth - width));
    float shrink = 1, variance = mean_square<Problem>(p, row, first, 1, parts[0]);
    // A row whose squares overflow is measured again at a smaller scale.
    if (variance - variance != 0) {
      shrink = overflow_shrink;
      variance = mean_square<Problem>(p, row, first, shrink, parts[1]);
    }
    const float scale = ::rsqrt(variance + Problem::epsilon(p) * shrink);
    wait_for_copies<0>();
    for_own_vectors<Problem, Warps>(p, row, first, [&](Index at, const auto& values) {
      const auto normalized = each<float, width>([&](int i) { return values[i] * shrink * scale; });
      store(rows + row * size.depth + at,
            Problem::scaled(p, row * size.depth + at, normalized, gains + at));
    });
    __syncthreads();
  }
}

/// Each thread copies the gains that it will apply.
template <class Problem, int Warps, class Params>
TENON_INLINE void start_gains(const Params& p, typename Problem::Gain* gains) {
  constexpr int width = per_vector<typename Problem::Element>;
  if constexpr (Problem::has_gains) {
    for (Index at = threadIdx.x * width; at < Problem::product(p).depth; at += 32 * Warps * width) {
#pragma unroll
      for (int i = 0; i < width; i += per_vector<typename Problem::Gain>)
        copy_async<true>(gains + at + i, Problem::gains(p) + at + i, true);
    }
    commit_copies();
  }
}

/// Waits for the product's input, and gives it. `shared_bytes` are taken by the sums.
template <class Problem, int Warps, class Params>
TENON_INLINE auto await_input(const Params& p, int shared_bytes) {
  using T = typename Problem::Element;
  if constexpr (Problem::normalizes) {
    extern __shared__ __align__(16) unsigned char shared[];
    const Product size = Problem::product(p);
    T* const rows = reinterpret_cast<T*>(shared + shared_bytes);
    auto* const gains = reinterpret_cast<typename Problem::Gain*>(rows + size.rows * size.depth);
    start_gains<Problem, Warps>(p, gains);
    wait_for_earlier_kernels(p);
    normalize_input<Problem, Warps>(p, rows, gains);
    return Matrix<T>{rows, size.depth, 1};
  } else {
    wait_for_earlier_kernels(p);
    return Problem::a(p, 0);
  }
}

template <class Problem, int Rows, int Columns, int Warps, int Ahead, class Params>
TENON_INLINE void gemv(const Params& p) {
  release_next(p);
  const auto weights = Problem::weights(p);
  using Weights = typename Problem::Weights;
  auto sums = warp_sums<Problem, Rows, Columns>();
  using Sums = decltype(sums);
  // So many lanes share a column.
  constexpr int lanes = 4 * Sums::stretches, round = Warps * lanes * Weights::run;
  const Product size = Problem::product(p);
  // Blocks that share their weights are neighbours.
  const Index down = (size.rows + Rows - 1) / Rows;
  const Index row = within(blockIdx.x, down) * Rows, column = over(blockIdx.x, down) * Columns;
  const Index own = (threadIdx.x / 32 * lanes + threadIdx.x % lanes) * Weights::run;
  // Whether a thread has a piece in the round. All have, in most shapes.
  const auto exists = [&](Index start) {
    return weights.depth % round == 0 || start + own < weights.depth;
  };
  typename Weights::Piece pieces[Ahead][2 * Sums::tiles] = {};
  const auto fetch = [&](int slot, Index start) {
    if (start >= weights.depth) return;
#pragma unroll
    for (int i = 0; i < 2 * Sums::tiles; ++i) {
      const Index at = least(column + Index((32 * i + threadIdx.x % 32) / lanes), size.columns - 1);
      if (exists(start))
        weights.fetch(pieces[slot][i], at, start + own);
      else
        pieces[slot][i] = {};
    }
  };
#pragma unroll
  for (int slot = 0; slot < Ahead; ++slot) fetch(slot, slot * round);
  if (threadIdx.x < Columns / 8)
    Problem::prefetch_constants(p, least(column + Index(8 * threadIdx.x), size.columns - 1));
  const auto a = await_input<Problem, Warps>(p, Warps * Rows * (Columns + 4) * 4);
  const auto residual = early_residual<Problem, Columns>(p, row, column);
#pragma unroll 1
  for (Index first = 0; first < weights.depth; first += Ahead * round) {
    typename Sums::Input inputs[Ahead] = {};
#pragma unroll
    for (int slot = 0; slot < Ahead; ++slot) {
      const Index start = first + slot * round;
      if (start >= weights.depth || !exists(start)) continue;
      sums.read(inputs[slot],
                [&](int r) { return a.at(a.row(least(row + r, size.rows - 1)), {start + own}); });
    }
#pragma unroll
    for (int slot = 0; slot < Ahead; ++slot) {
      const Index start = first + slot * round;
      if (start >= weights.depth) break;
      // Every lane takes part in an mma, with zeros if it has no piece.
      if (Problem::uses_tensor_cores || exists(start)) sums.add(pieces[slot], inputs[slot]);
      fetch(slot, start + Ahead * round);
    }
  }
  finish_warps<Problem, Rows, Columns, Warps>(p, sums, residual, row, column);
}

}  // namespace tenon

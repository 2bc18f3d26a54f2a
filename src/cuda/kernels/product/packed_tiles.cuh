// A product of some tens or hundreds of rows with packed weights, which are unpacked in registers.
// The weights are the left operand of mma.sync, so each is unpacked once for all of a block's rows.
// A lane takes 16 neighbouring bytes of a column. That permutes the depth, and the input is read in
// the same order.
#pragma once

#include "mma_tiles.cuh"
#include "split_depth.cuh"
#include "weights.cuh"

namespace tenon {

/// A block has `Rows` rows, and each of its warps 32 columns, of which a quad has 4 neighbours.
template <class Problem, int Rows, int Warps, int Stages, class Params>
struct PackedTile {
  using T = typename Problem::Element;
  using Weights = typename Problem::Weights;
  using Piece = typename Weights::Piece;
  /// Of one step, and the chunks of the input that one piece meets.
  static constexpr int depth = 4 * Weights::run, parts = Weights::run / 8;
  /// Two rows' chunks of one part fill all banks.
  static constexpr int row_bytes = 2 * depth + 64, stage_bytes = Rows * row_bytes;

  const Params& p;
  const uint32 stages;
  const Product size = Problem::product(p);
  const Index down = over(size.rows + Rows - 1, Rows);
  const Index first_row = within(blockIdx.x, down) * Rows;
  const int quad = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const Index column = over(blockIdx.x, down) * 32 * Warps + threadIdx.x / 4 * 4;
  const DepthShare steps = DepthShare::of<Problem, depth>(size);
  float sums[Rows / 8][2][4] = {};

  TENON_INLINE PackedTile(const Params& params, uint32 shared) : p(params), stages(shared) {}

  TENON_INLINE uint32 stage(Index step) const {
    return stages + within(step, Stages) * stage_bytes;
  }

  TENON_INLINE void start_input(Index step) const {
    constexpr int across = 4 * parts, at_once = 32 * Warps / across;
    const Matrix<T> input = Problem::a(p, 0);
    const int chunk = threadIdx.x % across;
#pragma unroll
    for (int first = 0; first < Rows; first += at_once) {
      const int own = first + threadIdx.x / across;
      const bool exists = first_row + own < size.rows;
      if (step < steps.end && (first + at_once <= Rows || own < Rows))
        copy_async(
            chunk_at(stage(step) + own * row_bytes + chunk % parts * 64 + chunk / parts * 16),
            input.at(input.row(exists ? first_row + own : 0), {step * depth + 8 * chunk}), exists);
    }
    commit_copies();
  }

  TENON_INLINE void fetch(Piece (&pieces)[4], Index step) const {
    const Weights weights = Problem::weights(p);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Index position = least(column + i, size.columns - 1) * size.depth +
                             least(step, steps.end - 1) * depth + member * Weights::run;
      load_streaming(pieces[i].words, weights.steps + 16 * over(position, Weights::run));
      weights.fetch_blocks(pieces[i], position, Weights::blocks_per_piece);
    }
  }

  /// Eight weights in their order.
  TENON_INLINE static Lanes<uint32, 4> unpacked(const Piece& piece, int part) {
    const auto pairs =
        each<uint32, 4>([&](int i) { return Weights::template pair<T>(piece, 4 * part + i); });
    if constexpr (!Weights::template pairs_halves<T>) return pairs;
    return each<uint32, 4>([&](int i) {
      return __byte_perm(pairs[i % 2 * 2], pairs[i % 2 * 2 + 1], i < 2 ? 0x5410 : 0x7632);
    });
  }

  TENON_INLINE void multiply(const Piece (&pieces)[4], Index step) {
    const uint32 own = stage(step) + quad * row_bytes + 16 * member;
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      const Lanes<uint32, 4> weights[4] = {unpacked(pieces[0], part), unpacked(pieces[1], part),
                                           unpacked(pieces[2], part), unpacked(pieces[3], part)};
#pragma unroll
      for (int block = 0; block < Rows / 8; ++block) {
        const Chunk input = *chunk_at(own + 8 * block * row_bytes + 64 * part);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int upper = i % 2 * 2, word = i / 2 * 2;
          const uint32 left[4] = {weights[upper][word], weights[upper + 1][word],
                                  weights[upper][word + 1], weights[upper + 1][word + 1]};
          multiply_add<T>(sums[block][i % 2], left, input.element[word], input.element[word + 1]);
        }
      }
    }
  }

  TENON_INLINE void take_step(const Piece (&pieces)[4], Piece (&next)[4], Index step) {
    fetch(next, step + 1);
    wait_for_copies<Stages - 2>();
    __syncthreads();
    start_input(step + Stages - 1);
    multiply(pieces, step);
  }

  TENON_INLINE void compute() {
    Piece even[4], odd[4];
    fetch(even, steps.first);
    wait_for_earlier_kernels(p);
#pragma unroll
    for (int i = 0; i < Stages - 1; ++i) start_input(steps.first + i);
#pragma unroll 1
    for (Index step = steps.first; step < steps.end; step += 2) {
      take_step(even, odd, step);
      if (step + 1 < steps.end) take_step(odd, even, step + 1);
    }
#pragma unroll
    for (int i = 0; i < Rows / 4; ++i) {
      const Index row = first_row + i / 2 * 8 + 2 * member + i % 2;
      if (row < size.rows)
        write_results<Destination<Problem>>(
            p, row, column, size.columns,
            each<float, 4>([&](int at) { return sums[i / 2][at / 2][at % 2 * 2 + i % 2]; }));
    }
  }
};

template <class Problem, int Rows, int Warps, int Stages, class Params>
TENON_INLINE void packed_tiles(const Params& p) {
  extern __shared__ __align__(16) unsigned char shared[];
  PackedTile<Problem, Rows, Warps, Stages, Params>(p, shared_address(shared)).compute();
}

}  // namespace tenon

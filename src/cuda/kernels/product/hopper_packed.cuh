// packed_tiles.cuh with wgmma, whose left operand may come from registers. Its right operand, the
// input, is read from shared memory in the instruction's own order of the depth. So a first launch
// brings the input into the order in which the lanes unpack their weights.
#pragma once

#include "hopper.cuh"
#include "split_depth.cuh"
#include "weights.cuh"

namespace tenon {

/// A thread takes eight elements from each of the four pieces of a step.
template <class Problem, class Params>
TENON_INLINE void order_input(const Params& p) {
  using T = typename Problem::Element;
  using Weights = typename Problem::Weights;
  constexpr int parts = Weights::run / 8;
  const Product size = Problem::product(p);
  const Index row = over(thread_number(), size.depth / 32);
  const Index own = within(thread_number(), size.depth / 32);
  wait_for_earlier_kernels(p);
  if (row >= size.rows) return;
  const Matrix<T> input = Problem::a(p, 0);
  Lanes<uint32, 4> given[4];
#pragma unroll
  for (int piece = 0; piece < 4; ++piece) {
    const Index first = (over(own, parts) * 4 + piece) * Weights::run + within(own, parts) * 8;
    given[piece] = load<4>(reinterpret_cast<const uint32*>(input.at(input.row(row), {first})));
  }
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    store(Problem::ordered(p) + 4 * (4 * thread_number() + pair), each<uint32, 4>([&](int piece) {
            const Lanes<uint32, 4>& words = given[piece];
            if constexpr (!Weights::template pairs_halves<T>) return words[pair];
            return __byte_perm(words[pair / 2], words[2 + pair / 2],
                               pair % 2 == 0 ? 0x5410 : 0x7632);
          }));
  }
}

/// A block has `Rows` rows, and each of its warpgroups 64 columns, of which a quad has 2
/// neighbours. One warpgroup unpacks while another multiplies.
template <class Problem, int Rows, int Groups, int Stages, class Params>
struct HopperPacked {
  using T = typename Problem::Element;
  using Weights = typename Problem::Weights;
  using Piece = typename Weights::Piece;
  static constexpr int depth = 4 * Weights::run, boxes = depth / 64;
  static constexpr int box_bytes = Rows * 128, stage_bytes = boxes * box_bytes;

  const Params& p;
  const TmaDescriptor& input;
  const uint32 ring;
  const Product size = Problem::product(p);
  const Index down = over(size.rows + Rows - 1, Rows);
  const Index first_row = within(blockIdx.x, down) * Rows;
  const Index column = over(blockIdx.x, down) * 64 * Groups + threadIdx.x / 4 * 2;
  const DepthShare steps = DepthShare::of<Problem, depth>(size);
  RingCursor<Stages> cursor = {};
  float sums[Rows / 2] = {};

  TENON_INLINE Barrier filled(int stage) const {
    return {ring + Stages * stage_bytes + 16 * stage};
  }
  TENON_INLINE Countdown readers(int stage) const { return {filled(stage).address + 8}; }

  TENON_INLINE void start_input(Index step, int stage) const {
    if (step >= steps.end) return;
    filled(stage).expect(stage_bytes);
#pragma unroll
    for (int box = 0; box < boxes; ++box)
      copy_box(ring + stage * stage_bytes + box * box_bytes, input, filled(stage),
               step * depth + 64 * box, first_row);
  }

  TENON_INLINE void fetch(Piece (&pieces)[2], Index step) const {
    const Weights weights = Problem::weights(p);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Index position = least(column + i, size.columns - 1) * size.depth +
                             least(step, steps.end - 1) * depth + threadIdx.x % 4 * Weights::run;
      load_streaming(pieces[i].words, weights.steps + 16 * over(position, Weights::run));
      weights.fetch_blocks(pieces[i], position, Weights::blocks_per_piece);
    }
  }

  /// Leaves `pieces` on their way for the step after the next.
  TENON_INLINE void take_step(Piece (&pieces)[2], Index step) {
    uint32 left[depth / 4];
#pragma unroll
    for (int i = 0; i < depth / 4; ++i) left[i] = Weights::template pair<T>(pieces[i % 2], i / 2);
    pin(left);
    fetch(pieces, step + 2);
    filled(cursor.stage).wait(cursor.parity);
    const uint64 right = swizzled_tile<128>(ring + cursor.stage * stage_bytes);
    pin(sums);
    begin_products();
#pragma unroll
    for (int at = 0; at < depth; at += 16)
      Problem::multiply_add(sums, left + at / 4, right + (at / 64 * box_bytes + at % 64 * 2) / 16);
    commit_products();
    wait_for_products<0>();
    pin(sums), pin(left);
    if (threadIdx.x % 32 == 0 && readers(cursor.stage).is_last_of(4 * Groups))
      start_input(step + Stages, cursor.stage);
    __syncwarp();
    cursor.advance();
  }

  TENON_INLINE void compute() {
    Piece even[2], odd[2];
    fetch(even, steps.first), fetch(odd, steps.first + 1);
    if (threadIdx.x == 0) {
      prefetch_descriptor(input);
      for (int stage = 0; stage < Stages; ++stage)
        filled(stage).initialize(1), readers(stage).initialize();
      publish_barriers();
    }
    __syncthreads();
    wait_for_earlier_kernels();
    for (int stage = 0; stage < Stages && threadIdx.x == 0; ++stage)
      start_input(steps.first + stage, stage);
    __syncwarp();
#pragma unroll 1
    for (Index step = steps.first; step < steps.end; step += 2) {
      take_step(even, step);
      if (step + 1 < steps.end) take_step(odd, step + 1);
    }
#pragma unroll
    for (int i = 0; i < Rows / 4; ++i) {
      const Index row = first_row + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (row < size.rows)
        write_results<Destination<Problem>>(
            p, row, column, size.columns,
            each<float, 2>([&](int at) { return sums[i / 2 * 4 + 2 * at + i % 2]; }));
    }
  }
};

template <class Problem, int Rows, int Groups, int Stages, class Params>
TENON_INLINE void hopper_packed(const Params& p, const TmaDescriptor& input) {
  extern __shared__ __align__(1024) unsigned char shared[];
  HopperPacked<Problem, Rows, Groups, Stages, Params>{p, input,
                                                      uint32(__cvta_generic_to_shared(shared))}
      .compute();
}

}  // namespace tenon

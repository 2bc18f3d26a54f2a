// A product with few results fills the GPU by sharing its depth among the blocks along y. Each
// writes its sums to scratch memory, and a second kernel adds those in a fixed order.
#pragma once

#include "operands.cuh"

namespace tenon {

/// The steps through the depth that are this block's.
struct DepthShare {
  Index first, end;

  template <class Problem, int Depth>
  TENON_INLINE static DepthShare of(const Product& size) {
    const Index steps = (size.depth + Depth - 1) / Depth;
    if (!Problem::is_split) return {0, steps};
    const Index each = over(steps, gridDim.y), longer = within(steps, gridDim.y);
    const Index first = blockIdx.y * each + least(Index(blockIdx.y), longer);
    return {first, first + each + (Index(blockIdx.y) < longer ? 1 : 0)};
  }
};

/// Where a product's kernel stores its sums, with the members of a problem that do so.
template <class Problem, bool IsSplit = Problem::is_split>
struct Destination : Problem {};

template <class Problem>
struct Destination<Problem, true> {
  static constexpr int width = Problem::width;

  template <class Params>
  TENON_INLINE static float* output(const Params& p, Index row, Index column,
                                    Index part = blockIdx.y) {
    return Problem::partial_sums(p) + (int64(part) * Problem::rows(p) + row) * Problem::columns(p) +
           column;
  }
  template <class Params>
  TENON_INLINE static Lanes<float, width> finish(const Params&, Index, Index,
                                                 const Lanes<float, width>& sums) {
    return sums;
  }
};

/// The lanes of a warp that are `32 / sharing(p)` apart add the parts of one vector of results.
template <class Problem, class Params>
TENON_INLINE void add_partial_sums(const Params& p) {
  constexpr int width = Problem::width;
  const int apart = 32 / Problem::sharing(p), lane = threadIdx.x % 32;
  const Index across = Problem::columns(p) / width;
  const Index wanted = thread_number() / 32 * apart + lane % apart;
  const Index vector = least(wanted, Problem::rows(p) * across - 1);
  const Index row = over(vector, across), column = within(vector, across) * width;
  Problem::prefetch_constants(p, column);
  wait_for_earlier_kernels();
  Lanes<float, width> sums = {};
#pragma unroll 8
  for (Index part = lane / apart; part < Problem::parts(p); part += Problem::sharing(p)) {
    const auto more = load<width>(Destination<Problem>::output(p, row, column, part));
    sums = each<float, width>([&](int i) { return sums[i] + more[i]; });
  }
  for (int distance = apart; distance < 32; distance *= 2) {
    sums = each<float, width>(
        [&](int i) { return sums[i] + __shfl_xor_sync(~0u, sums[i], distance); });
  }
  if (wanted == vector && lane < apart)
    write_results<Problem>(p, row, column, column + width, sums);
}

}  // namespace tenon

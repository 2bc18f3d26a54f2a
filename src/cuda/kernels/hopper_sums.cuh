// A warpgroup's sums. The weights' rows are stored in an order that leaves each thread with runs of
// 4, 8 or 16 neighbouring columns, so results go from registers to memory in whole vectors.
#pragma once

#include "hopper.cuh"
#include "quantized.cuh"
#include "unaligned.cuh"

namespace tenon {

/// `Tiles` tiles of 64 rows. A thread has two rows of each, and one run in every four's columns.
template <class Problem, int Tiles, int Columns>
struct GroupSums {
  static constexpr int length = Problem::run;
  /// Those of the same columns are numbered together, since they share their scales and biases.
  static constexpr int rows = 2 * Tiles, runs = rows * Columns / length / 4;

  typename SumOf<typename Problem::Element>::Type tile[Tiles][Columns / 2];

  /// For this lane of warp `warp` of the group.
  TENON_INLINE static int row_of(int warp, int run) {
    return run % rows / 2 * 64 + warp * 16 + run % 2 * 8 + threadIdx.x % 32 / 4;
  }
  TENON_INLINE static constexpr int first_column_of(int run) { return run / rows * 4 * length; }
  TENON_INLINE static int column_of(int run) {
    return first_column_of(run) + threadIdx.x % 4 * length;
  }

  TENON_INLINE Lanes<float, length> values(int run) const {
    return each<float, length>([&](int i) {
      return tile[run % rows / 2][run / rows * 2 * length + i / 2 * 4 + run % 2 * 2 + i % 2];
    });
  }

  TENON_INLINE void pin() {
#pragma unroll
    for (int i = 0; i < Tiles; ++i) tenon::pin(tile[i]);
  }

  /// Runs of bytes take as few registers as shorter ones do.
  static constexpr int runs_for(int results) {
    int count = length == 16 ? (Columns > 64 ? 2 : 4) : results / length;
    while (runs % count != 0) count -= 2;
    return count;
  }

  /// Stores what `finish(run, row, column)` gives for the runs that `is_due` picks. `row_for(run)`
  /// is the result's row, or -1 if it has none. The loads for `Together` results go out at once,
  /// since no load can pass a store.
  template <int Together, class Params, class RowFor, class IsDue, class Finish>
  TENON_INLINE void write_some(const Params& p, Index first_column, RowFor row_for, IsDue is_due,
                               Finish finish) const {
    const Index columns = Problem::columns(p);
    constexpr int together = runs_for(Together);
#pragma unroll
    for (int first = 0; first < runs; first += together) {
      decltype(finish(0, 0, 0)) results[together];
#pragma unroll
      for (int run = first; run < first + together; ++run) {
        if (!is_due(run)) continue;
        results[run - first] = finish(run, row_for(run) < 0 ? 0 : row_for(run),
                                      least(first_column + column_of(run), columns - length));
      }
#pragma unroll
      for (int run = first; run < first + together; ++run) {
        const Index column = first_column + column_of(run);
        if (is_due(run) && row_for(run) >= 0 && column < columns)
          store(Problem::output(p, row_for(run), column), results[run - first]);
      }
    }
  }

  /// Applies the epilogue to all runs, and stores them.
  template <int Together, class Params, class RowFor>
  TENON_INLINE void write(const Params& p, Index first_column, RowFor row_for) const {
    if constexpr (Problem::width < length) {
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        const TradedRuns<Problem, length> traded(row_for(row));
#pragma unroll
        for (int run = row; run < runs; run += rows) {
          const Index column = first_column + column_of(run);
          if (first_column + first_column_of(run) >= Problem::columns(p)) break;
          if (Problem::columns(p) > 2 * length)
            traded.write(p, column, Problem::columns(p), values(run));
          else if (row_for(run) >= 0)
            write_results<Problem>(p, row_for(run), column, Problem::columns(p), values(run));
        }
      }
    } else {
      write_some<Together>(
          p, first_column, row_for, [](int) { return true; },
          [&](int run, Index row, Index column) {
            return Problem::finish(p, row, column, values(run));
          });
    }
  }
};

}  // namespace tenon

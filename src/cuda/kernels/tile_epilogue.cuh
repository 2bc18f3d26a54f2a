#pragma once

#include "operands.cuh"

namespace tenon {

/// Where a tile of results lies in its product.
struct TilePosition {
  Index batch, row, column;

  /// Tiles that share rows are neighbours, so that those rows are fetched from memory once.
  template <int Rows, int Columns>
  TENON_INLINE static TilePosition of(const Product& size, Index tile) {
    const Index across = (size.columns + Columns - 1) / Columns;
    const Index down = (size.rows + Rows - 1) / Rows;
    return {over(over(tile, across), down), within(over(tile, across), down) * Rows,
            within(tile, across) * Columns};
  }
};

/// `Threads` threads finish and store a tile with coalesced vectors. `sums_at(row, column)` gives
/// `Problem::width` sums of the tile.
template <class Problem, int Rows, int Columns, int Threads, class Params, class Sums>
TENON_INLINE void write_tile(const Params& p, const TilePosition& tile, int thread, Sums sums_at) {
  constexpr int width = Problem::width;
  constexpr int across = Columns / width;
  constexpr int rounds = (Rows * across + Threads - 1) / Threads;
  // The loads of several rounds go out together, since no load can pass a store.
  constexpr int together = rounds % 4 == 0 ? 4 : rounds % 3 == 0 ? 3 : rounds % 2 == 0 ? 2 : 1;
  const Product size = Problem::product(p);
#pragma unroll 1
  for (int first = 0; first < rounds; first += together) {
    decltype(Problem::finish(p, 0, 0, sums_at(0, 0))) results[together];
    decltype(Problem::output(p, 0, 0)) targets[together];
    // Not a null target: the compiler takes a pointer to global memory never to be null.
    bool exists[together];
#pragma unroll
    for (int i = 0; i < together; ++i) {
      const int vector = (first + i) * Threads + thread;
      const int row = least(vector / across, Rows - 1);
      const int column = vector % across * width;
      exists[i] = vector < Rows * across && tile.row + row < size.rows &&
                  tile.column + column < size.columns;
      const Index at_row = tile.batch * size.batch_rows + least(tile.row + row, size.rows - 1);
      const Index at_column =
          tile.batch * size.batch_columns + least(tile.column + column, size.columns - width);
      results[i] = Problem::finish(p, at_row, at_column,
                                   exists[i] ? sums_at(row, column) : Lanes<float, width>{});
      targets[i] = Problem::output(p, at_row, at_column);
    }
#pragma unroll
    for (int i = 0; i < together; ++i) {
      if (exists[i]) store(targets[i], results[i]);
    }
  }
}

}  // namespace tenon

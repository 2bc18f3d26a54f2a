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

  /// Tiles go down bands of 8 rows of them. Those that run at one time then share both operands,
  /// and fit a small cache.
  template <int Rows, int Columns>
  TENON_INLINE static TilePosition in_bands(const Product& size, Index tile) {
    constexpr Index band = 8;
    const Index across = (size.columns + Columns - 1) / Columns;
    const Index down = (size.rows + Rows - 1) / Rows;
    const Index own = within(tile, across * down);
    const Index top = over(own, band * across) * band;
    const Index height = least(band, down - top), rest = own - top * across;
    return {over(tile, across * down), (top + within(rest, height)) * Rows,
            over(rest, height) * Columns};
  }
};

}  // namespace tenon

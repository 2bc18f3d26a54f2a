// A tile of a residual on its way through a product's ring. An epilogue that loaded it from global
// memory would have too few bytes in flight, and prefetching a whole tile ahead overflows the
// cache.
#pragma once

#include "hopper.cuh"
#include "tile_epilogue.cuh"

namespace tenon {

/// The tile is cut into boxes of all its rows, and a part is as many boxes as one stage holds.
/// There are none if `Problem::box_bytes` is 0.
template <class Problem, int Rows, int Columns, int StageBytes>
struct ResidualBoxes {
  using Element = typename Problem::Residual;
  static constexpr int row_bytes = Problem::box_bytes > 0 ? Problem::box_bytes : 32;
  static constexpr int box_columns = row_bytes / sizeof(Element);
  static constexpr int boxes = Problem::box_bytes > 0 ? (Columns + box_columns - 1) / box_columns
                                                      : 0;
  static constexpr int per_part = StageBytes / (Rows * row_bytes);
  static constexpr int parts = (boxes + per_part - 1) / per_part;

  TENON_INLINE static constexpr int part_of(int column) { return column / box_columns / per_part; }

  TENON_INLINE static void start(uint32 stage, const TmaDescriptor& map, Barrier done,
                                 const TilePosition& tile, int part) {
    const int count = least(per_part, boxes - part * per_part);
    done.expect(count * Rows * row_bytes);
    for (int box = 0; box < count; ++box) {
      copy_box(stage + box * Rows * row_bytes, map, done,
               tile.column * sizeof(Element) + (part * per_part + box) * row_bytes, tile.row);
    }
  }

  /// This lane's run among the four that begin at `column` of the tile.
  TENON_INLINE static auto read(uint32 stage, int row, int column) {
    const int byte = (column % box_columns + threadIdx.x % 4 * Problem::run) * sizeof(Element);
    const int offset = row * row_bytes + (byte ^ (row * row_bytes / 8 & row_bytes - 16));
    const uint32 box = stage + column / box_columns % per_part * Rows * row_bytes;
    return load<Problem::run>(static_cast<const Element*>(__cvta_shared_to_generic(box + offset)));
  }
};

}  // namespace tenon

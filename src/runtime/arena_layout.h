// Gives blocks of memory offsets in an arena, so that those alive at once do not overlap.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tenon::runtime {

struct Block {
  std::size_t bytes;
  /// The steps at which it is written, and last read.
  std::size_t first, last;

  bool operator==(const Block&) const = default;
};

struct ArenaLayout {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

/// The most bytes that are alive at one step, which no layout can beat.
std::size_t peak_bytes(std::span<const Block> blocks);

/// The blocks come in the order of their first steps.
ArenaLayout lay_out(std::span<const Block> blocks);

}  // namespace tenon::runtime

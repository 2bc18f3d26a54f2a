// TMA. A load arrives at once, and a store reads its source only when it is waited for: each is the
// worst case for a buffer that is used again too soon.
#include "numbers.h"
#include "tensor_map.h"

namespace emulator {
namespace {

using Position = std::array<std::int64_t, 5>;

/// The position of each row's first element.
std::vector<Position> rows_of_box(const TensorMap& map, const Position& origin) {
  std::vector<Position> rows;
  for (Position at = origin;;) {
    rows.push_back(at);
    int axis = 1;
    for (; axis < map.rank && (at[axis] += map.steps[axis]) >= origin[axis] + map.box[axis]; ++axis)
      at[axis] = origin[axis];
    if (axis >= map.rank) return rows;
  }
}

std::vector<Position> rows_of_windows(const TensorMap& map, Position at, const Position& tap) {
  std::vector<Position> rows;
  while (rows.size() < map.box[1]) {
    Position& row = rows.emplace_back(at);
    for (int axis = 1; axis < map.rank - 1; ++axis) row[axis] += tap[axis - 1];
    int axis = 1;
    for (; axis < map.rank - 1; ++axis) {
      at[axis] += map.steps[axis];
      if (at[axis] < std::int64_t{map.sizes[axis]} + map.upper[axis - 1]) break;
      at[axis] = map.lower[axis - 1];
    }
    if (axis == map.rank - 1) ++at[axis];
  }
  return rows;
}

/// Gives the number of bytes in the box.
Word copy_rows(Warp& warp, const TensorMap& map, const std::vector<Position>& rows, Word tile,
               bool loads) {
  const Word size = map.byte_strides[0];
  const Word pitch = map.swizzle_bytes != 0 ? map.swizzle_bytes : map.box[0] * size;
  const Type tf32("tf32");
  if (tile % 128 != 0) fail("the tile at {:#x} is not aligned to 128 bytes", tile);
  if (rows[0][0] * size % 16 != 0) fail("the box's rows do not start at a multiple of 16 bytes");
  for (Position at : rows) {
    for (Word column = 0; column < map.box[0]; ++column, ++at[0]) {
      char* inner = warp.memory(swizzle(tile + column * size, map.swizzle_bytes), 0, size, 1);
      Word address = map.base;
      bool is_inside = true;
      for (int axis = 0; axis < map.rank; ++axis) {
        is_inside &= Word(at[axis]) < map.sizes[axis];
        address += at[axis] * map.byte_strides[axis];
      }
      Word value = 0;
      if (is_inside && loads) std::memcpy(&value, warp.memory(address, 0, size, 1), size);
      if (is_inside && !loads) std::memcpy(warp.memory(address, 0, size, 1), inner, size);
      if (map.rounds_to_tf32) value = tf32.encode(from_word<float>(value));
      if (loads) std::memcpy(inner, &value, size);
    }
    tile += pitch;
  }
  return rows.size() * map.box[0] * size;
}

/// Copies to or from the shared memory at a generic address, and gives the number of bytes.
using Transfer = std::function<Word(Word)>;

Transfer prepare(const Statement& s, bool loads, Warp& warp, int lane) {
  const Operand& global = s.operands[loads];
  const Word address = Address(global, 0).of(warp, lane);
  if (!s.has("tensor")) {
    const Word bytes = std::uint32_t(warp[s.reg(2)][lane]);
    if (bytes % 16 != 0) fail("{} bytes are not a multiple of 16", bytes);
    return [=, &warp](Word tile) {
      char *outer = warp.memory(address, lane, bytes, 16),
           *inner = warp.memory(tile, lane, bytes, 16);
      std::memcpy(loads ? inner : outer, loads ? outer : inner, bytes);
      return bytes;
    };
  }
  TensorMap map{};
  std::memcpy(&map, warp.memory(address, lane, 128, 64), sizeof map);
  if (global.registers.size() != map.rank + 1U) fail("the tensor has {} axes", map.rank);
  Position origin{}, tap{};
  for (int axis = 0; axis < map.rank; ++axis)
    origin[axis] = std::int32_t(warp[global.registers[axis + 1]][lane]);
  for (int axis = 0; s.has("im2col") && axis < map.rank - 2; ++axis)
    tap[axis] = std::uint16_t(warp[s.operands.at(3).registers.at(axis)][lane]);
  const auto rows = s.has("im2col") ? rows_of_windows(map, origin, tap) : rows_of_box(map, origin);
  return [=, &warp](Word tile) { return copy_rows(warp, map, rows, tile, loads); };
}

Instruction load(const Statement& s) {
  const std::size_t signal = s.has("tensor") ? 2 : 3;
  const Address tile(s.operands.at(0), shared_window),
      barrier(s.operands.at(signal), shared_window);
  return each_lane([=](Warp& warp, int lane) {
    const Transfer transfer = prepare(s, true, warp, lane);
    const Word to = tile.of(warp, lane), done = barrier.of(warp, lane);
    if (!s.has("multicast::cluster")) return complete_bytes(warp, done, transfer(to));
    for_lanes(std::uint16_t(warp[s.reg(signal + 1 + s.has("im2col"))][lane]), [&](int rank) {
      const auto in_block = [&](Word own) {
        return (own & ~Word{0xFF000000}) | Word(rank + 1) << 24;
      };
      complete_bytes(warp, in_block(done), transfer(in_block(to)));
    });
  });
}

Instruction store(const Statement& s) {
  return each_lane([=, tile = Address(s.operands.at(1), shared_window)](Warp& warp, int lane) {
    warp.bulk_stores[lane].open.emplace_back(
        [transfer = prepare(s, false, warp, lane), from = tile.of(warp, lane)] { transfer(from); });
  });
}

}  // namespace

std::optional<Instruction> decode_bulk_copy(const Statement& s) {
  if (s.opcode[0] != "cp" || !s.has("bulk") || s.has("reduce")) return std::nullopt;
  if (s.has("commit_group"))
    return each_lane([](Warp& warp, int lane) { warp.bulk_stores[lane].commit(); });
  if (s.has("wait_group"))
    return each_lane([left = s.reg(0)](Warp& warp, int lane) {
      warp.bulk_stores[lane].finish_all_but(warp[left][lane]);
    });
  if (!s.has("global")) return std::nullopt;
  return window_of(s) == shared_window ? load(s) : store(s);
}

}  // namespace emulator

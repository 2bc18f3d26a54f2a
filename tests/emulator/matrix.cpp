// The tensor cores.
#include <algorithm>

#include "numbers.h"
#include "tensor_map.h"

namespace emulator {
namespace {

Instruction move_matrices(const Statement& s) {
  const bool loads = s.opcode[0] == "ldmatrix", is_transposed = s.has("trans");
  const std::vector<int> parts = s.operands.at(loads ? 0 : 1).registers;
  const Address address(s.operands.at(loads), window_of(s));
  return {
      [=](Warp& warp, Mask) {
        std::array<std::uint16_t*, 32> rows{};
        for (int lane = 0; lane < 8 * std::ssize(parts); ++lane)
          rows[lane] =
              reinterpret_cast<std::uint16_t*>(warp.memory(address.of(warp, lane), lane, 16, 16));
        for (std::size_t part = 0; part < parts.size(); ++part) {
          for (int lane = 0; lane < 32; ++lane) {
            const auto element = [&](int half) -> std::uint16_t& {
              const int row = lane / 4, column = lane % 4 * 2 + half;
              return is_transposed ? rows[8 * part + column][row] : rows[8 * part + row][column];
            };
            Word& word = warp[parts[part]][lane];
            if (loads)
              word = Word{element(1)} << 16 | element(0);
            else
              element(0) = word, element(1) = word >> 16;
          }
        }
        return Flow::next;
      },
      whole_warp};
}

Instruction transpose_matrix(const Statement& s) {
  return {[to = s.reg(0), from = s.reg(1)](Warp& warp, Mask) {
            const Lanes old = warp[from];
            for (int lane = 0; lane < 32; ++lane) {
              const auto element = [&](int half) {
                return old[(lane % 4 * 2 + half) * 4 + lane / 8] >> lane / 4 % 2 * 16 & 0xFFFF;
              };
              warp[to][lane] = element(1) << 16 | element(0);
            }
            return Flow::next;
          },
          whole_warp};
}

/// Rows of an operand, whose depth is at most 32.
using Tile = std::array<std::array<float, 32>, 256>;

/// One warp's share of a product.
struct Product {
  explicit Product(const Statement& s)
      : sum(s.types().at(0)),
        left(s.types().at(1)),
        right(s.types().at(2)),
        sums(s.operands.at(0).registers) {
    for (const std::string& word : s.opcode) {
      if (word.starts_with("m") && word.find('k') != std::string::npos)
        depth = std::stoi(word.substr(word.find('k') + 1));
    }
    if (sum.bits != 32 || depth > 32) fail("only sums of 32 bits and depths up to 32 are emulated");
  }

  /// `eights` is the number of blocks of 8 rows, which successive registers take in turn.
  static void gather(Warp& warp, const std::vector<int>& registers, Type type, int eights,
                     Tile& tile) {
    const int each = 32 / type.bits;
    for (int i = 0; i < std::ssize(registers); ++i) {
      for (int lane = 0; lane < 32; ++lane) {
        float* to = &tile[lane / 4 + i % eights * 8][(i / eights * 4 + lane % 4) * each];
        for (int j = 0; j < each; ++j)
          to[j] = float(type.decode(warp[registers[i]][lane] >> j * type.bits));
      }
    }
  }

  void add_to(Word& total, const float* a, const float* b) const {
    std::array<double, 4> parts{};
    for (int k = 0; k < depth; k += 4) {
      for (int i = 0; i < 4; ++i) parts[i] += double{a[k + i]} * b[k + i];
    }
    const double dot = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    total = sum.is_float() ? to_word(float(from_word<float>(total) + dot))
                           : total + Word(std::int64_t(dot));
  }

  void accumulate(Warp& warp, const Tile& a, const Tile& b) const {
    for (int i = 0; i < std::ssize(sums); ++i) {
      for (int lane = 0; lane < 32; ++lane)
        add_to(warp[sums[i]][lane], a[lane / 4 + i / 2 % 2 * 8].data(),
               b[i / 4 * 8 + lane % 4 * 2 + i % 2].data());
    }
  }

  Type sum, left, right;
  std::vector<int> sums;
  int depth = 0;
};

Tile left_tile, right_tile;

/// Volta's shape is four products of 8x8x4, each in two groups of four lanes that are 16 apart.
void gather_quarters(Warp& warp, const std::vector<int>& registers, bool is_depth_last,
                     Tile& tile) {
  const Type half("f16");
  for (int lane = 0; lane < 32; ++lane) {
    const int first = lane / 4 % 4 * 8 + lane / 16 * 4;
    for (int i = 0; i < 4; ++i) {
      float& to = is_depth_last ? tile[first + lane % 4][i] : tile[first + i][lane % 4];
      to = float(half.decode(warp[registers[i / 2]][lane] >> i % 2 * 16));
    }
  }
}

void accumulate_quarters(Warp& warp, const Product& product) {
  for (int lane = 0; lane < 32; ++lane) {
    const int first = lane / 4 % 4 * 8;
    for (int i = 0; i < 8; ++i) {
      product.add_to(warp[product.sums[i]][lane],
                     left_tile[first + lane / 16 * 4 + (lane & 1) + (i & 2)].data(),
                     right_tile[first + (i & 5) + (lane & 2)].data());
    }
  }
}

Instruction warp_product(const Statement& s) {
  const Product product(s);
  const std::vector<int> a = s.operands.at(1).registers, b = s.operands.at(2).registers,
                         c = s.operands.at(3).registers;
  const auto order = std::ranges::find_if(
      s.opcode, [](const auto& word) { return word == "row" || word == "col"; });
  return {[=, is_volta = s.has("m8n8k4"), a_by_rows = order[0] == "row",
           b_by_columns = order[1] == "col"](Warp& warp, Mask) {
            is_volta ? gather_quarters(warp, a, a_by_rows, left_tile)
                     : Product::gather(warp, a, product.left, int(c.size()) / 2, left_tile);
            is_volta ? gather_quarters(warp, b, b_by_columns, right_tile)
                     : Product::gather(warp, b, product.right, 1, right_tile);
            for (std::size_t i = 0; i < c.size(); ++i) warp[product.sums[i]] = warp[c[i]];
            is_volta ? accumulate_quarters(warp, product)
                     : product.accumulate(warp, left_tile, right_tile);
            return Flow::next;
          },
          whole_warp};
}

/// An operand of wgmma in shared memory.
struct Described {
  Word descriptor;
  Type type;
  bool is_transposed;
  int first_row;
  int rows;
  int depth;

  const char* element(Block& block, Word row, Word k) const {
    const Word start = (descriptor & 0x3FFF) << 4, leading = (descriptor >> 16 & 0x3FFF) << 4,
               stride = (descriptor >> 32 & 0x3FFF) << 4;
    const Word swizzled = descriptor >> 62 == 0 ? 0 : 256 >> (descriptor >> 62);
    const Word width = std::max<Word>(swizzled, 16);
    const Word line = is_transposed ? k : row + first_row;
    const Word byte = (is_transposed ? row + first_row : k) * type.bits / 8;
    const bool swaps = is_transposed && swizzled == 0;
    const Word offset = line / 8 * (swaps ? leading : stride) + line % 8 * width +
                        byte / width * (swaps ? stride : leading) + byte % width;
    return block.shared_memory(swizzle(start + offset, swizzled), type.bits / 8);
  }

  void read(Block& block, Tile& tile) const {
    const int run = 128 / type.bits;
    for (int row = 0; row < rows; row += is_transposed ? run : 1) {
      for (int k = 0; k < depth; k += is_transposed ? 1 : run) {
        std::array<Word, 2> words{};
        std::memcpy(words.data(), element(block, row, k), 16);
        for (int i = 0; i < run; ++i)
          (is_transposed ? tile[row + i][k] : tile[row][k + i]) =
              float(type.decode(words[i * type.bits / 64] >> i * type.bits % 64));
      }
    }
  }

  Word fingerprint(Block& block) const {
    Word hash = 0;
    for (int row = 0; row < rows; row += 4) hash = hash * 31 + *element(block, row, row % depth);
    return hash;
  }
};

void read_and_watch(Warp& warp, const Described& operand, Tile& tile) {
  Block& block = *warp.block;
  operand.read(block, tile);
  block.products_in_flight[warp.index / 4].emplace(
      warp.product_groups, [=, &block, before = operand.fingerprint(block)] {
        if (operand.fingerprint(block) != before)
          fail("an operand of wgmma was overwritten before this wait");
      });
}

/// Sums are written at once, because compilers copy them between registers that the hardware joins.
Instruction warpgroup_product(const Statement& s) {
  const Product product(s);
  const Operand& a = s.operands.at(1);
  const bool may_transpose = product.left.bits == 16;
  const int b = s.reg(2), keeps = s.reg(3), a_order = s.reg(s.operands.size() - 2),
            b_order = s.reg(s.operands.size() - 1);
  return {[=](Warp& warp, Mask) {
            const auto is_set = [&](int reg) { return (warp[reg][0] & 1) != 0; };
            if (a.is_vector)
              Product::gather(warp, a.registers, product.left, 2, left_tile);
            else
              read_and_watch(
                  warp,
                  {warp[a.registers[0]][0], product.left, may_transpose && is_set(a_order),
                   warp.index % 4 * 16, 16, product.depth},
                  left_tile);
            read_and_watch(warp,
                           {warp[b][0], product.right, may_transpose && is_set(b_order), 0,
                            2 * int(product.sums.size()), product.depth},
                           right_tile);
            for (const int sum : product.sums) {
              if (!is_set(keeps)) warp[sum].fill(0);
            }
            product.accumulate(warp, left_tile, right_tile);
            return Flow::next;
          },
          whole_warp};
}

/// The four warps work together, so a group is over for all of them or for none.
Flow wait_for_products(Warp& warp, std::size_t left) {
  const std::size_t over = warp.product_groups - std::min(left, warp.product_groups);
  for (const Warp& other : std::span(warp.block->warps).subspan(warp.index / 4 * 4, 4)) {
    if (other.product_groups < over) return Flow::retry;
  }
  auto& checks = warp.block->products_in_flight[warp.index / 4];
  for (; !checks.empty() && checks.begin()->first < over; checks.erase(checks.begin()))
    checks.begin()->second();
  return Flow::next;
}

Instruction warpgroup(const Statement& s) {
  if (s.has("mma_async")) return warpgroup_product(s);
  if (s.has("wait_group"))
    return {[left = s.reg(0)](Warp& warp, Mask) { return wait_for_products(warp, warp[left][0]); },
            whole_warp};
  return {[commits = s.has("commit_group")](Warp& warp, Mask) {
            warp.product_groups += commits;
            warp.block->cluster->effects += commits;
            return Flow::next;
          },
          whole_warp};
}

}  // namespace

std::optional<Instruction> decode_matrix(const Statement& statement) {
  const std::string& name = statement.opcode[0];
  if (name == "ldmatrix" || name == "stmatrix") return move_matrices(statement);
  if (name == "movmatrix") return transpose_matrix(statement);
  if (name == "mma") return warp_product(statement);
  if (name == "wgmma") return warpgroup(statement);
  return std::nullopt;
}

}  // namespace emulator

// Integer arithmetic and logic.
#include <algorithm>

#include "numbers.h"

namespace emulator {
namespace {

using Wide = __int128;

/// Gives `function` the first two operands' values.
template <class Function>
Instruction on_values(const Statement& statement, Type type, Function function) {
  const auto value = [type](Word word) {
    const Word extended = type.extend(word);
    return type.kind == Type::signed_integer ? Wide(std::int64_t(extended)) : Wide(extended);
  };
  return map_lanes(statement, [=](Word a, Word b, Word c, Word) {
    return Word(function(value(a), value(b), c));
  });
}

Word high_product(Type type, Wide a, Wide b) {
  using Unsigned = unsigned __int128;
  return Word(Unsigned(a) * Unsigned(b) >> type.bits);
}

/// add.cc, addc, sub.cc, subc, mad.cc and madc.
Instruction with_carry(const Statement& statement, Type type) {
  const std::string& name = statement.opcode[0];
  const bool reads = name.ends_with('c'), writes = statement.has("cc"),
             is_high = statement.has("hi");
  const int to = statement.reg(0), a = statement.reg(1), b = statement.reg(2);
  const int c = statement.reg(statement.operands.size() - 1);
  return each_lane([=, kind = name[0]](Warp& warp, int lane) {
    const Wide carry = reads ? warp.carries >> lane & 1 : 0;
    Wide left = warp[a][lane] & type.mask();
    const Wide right = warp[c][lane] & type.mask();
    if (kind == 'm') {
      const Word factor = warp[b][lane] & type.mask();
      left = (is_high ? high_product(type, left, factor) : Word(left) * factor) & type.mask();
    }
    const Wide result = kind == 's' ? left - right - carry : left + right + carry;
    warp[to][lane] = Word(result);
    if (writes)
      warp.carries = (warp.carries & ~(1U << lane)) | Mask(result >> type.bits & 1) << lane;
  });
}

Instruction multiply(const Statement& s, Type type) {
  const Word adds = s.opcode[0].starts_with("mad") ? ~Word{0} : 0;
  if (s.opcode[0].ends_with("24")) type.bits = 24;
  if (s.has("hi"))
    return on_values(s, type,
                     [=](Wide a, Wide b, Word c) { return high_product(type, a, b) + (c & adds); });
  return map_lanes(s, [=](Word a, Word b, Word c, Word) {
    return type.extend(a) * type.extend(b) + (c & adds);
  });
}

Instruction dot_of_bytes(const Statement& s) {
  const Type left(s.types()[0].substr(0, 1) + "8"), right(s.types()[1].substr(0, 1) + "8");
  return map_lanes(s, [=](Word a, Word b, Word sum, Word) {
    for (int bit = 0; bit < 32; bit += 8) sum += left.extend(a >> bit) * right.extend(b >> bit);
    return sum;
  });
}

Instruction dot_of_halves_and_bytes(const Statement& s) {
  const Type left(s.types()[0].substr(0, 1) + "16"), right(s.types()[1].substr(0, 1) + "8");
  return map_lanes(s, [=, first = s.has("hi") ? 16 : 0](Word a, Word b, Word sum, Word) {
    return sum + left.extend(a) * right.extend(b >> first) +
           left.extend(a >> 16) * right.extend(b >> (first + 8));
  });
}

Word larger_halves(Word a, Word b, Word, Word) {
  const auto half = [&](int bit) -> Word {
    return std::uint16_t(std::max(std::int16_t(a >> bit), std::int16_t(b >> bit)));
  };
  return half(16) << 16 | half(0);
}

std::optional<Instruction> arithmetic(const Statement& s, Type type) {
  const std::string& name = s.opcode[0];
  if (s.has("cc") || name == "addc" || name == "subc" || name == "madc") return with_carry(s, type);
  if (name == "add") return map_lanes(s, [](Word a, Word b, Word, Word) { return a + b; });
  if (name == "sub") return map_lanes(s, [](Word a, Word b, Word, Word) { return a - b; });
  if (name == "neg") return map_lanes(s, [](Word a, Word, Word, Word) { return -a; });
  if (name.starts_with("mul") || name.starts_with("mad")) return multiply(s, type);
  if (name == "dp4a") return dot_of_bytes(s);
  if (name == "dp2a") return dot_of_halves_and_bytes(s);
  if (name == "div")
    return on_values(s, type, [](Wide a, Wide b, Word) { return b == 0 ? -1 : a / b; });
  if (name == "rem")
    return on_values(s, type, [](Wide a, Wide b, Word) { return b == 0 ? -1 : a % b; });
  if (name == "abs") return on_values(s, type, [](Wide a, Wide, Word) { return std::max(a, -a); });
  if (name != "min" && name != "max") return std::nullopt;
  return on_values(s, type, [least = name == "min", relu = s.has("relu")](Wide a, Wide b, Word) {
    const Wide chosen = (a < b) == least ? a : b;
    return relu && chosen < 0 ? 0 : chosen;
  });
}

Word low_bits(Word count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }
Word join_halves(Word low, Word high) { return high << 32 | std::uint32_t(low); }

Word permute_bytes(Word a, Word b, Word selectors, Word) {
  Word result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const Word byte = join_halves(a, b) >> (selectors & 7) * 8 & 0xFF;
    result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

Word look_up_bits(Word a, Word b, Word c, Word table) {
  Word result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

std::optional<Instruction> bit_fields(const Statement& s, Type type) {
  const std::string& name = s.opcode[0];
  if (name == "bfe") {
    return map_lanes(s, [=](Word a, Word first, Word length, Word) -> Word {
      Type field = type;
      field.bits = std::min<int>(length & 0xFF, type.bits - std::min<int>(first & 0xFF, type.bits));
      return field.bits == 0 ? 0 : field.extend(a >> (first & 0xFF));
    });
  }
  if (name == "bfi") {
    return map_lanes(s, [](Word a, Word b, Word first, Word length) {
      const Word field = (first & 0xFF) < 64 ? low_bits(length & 0xFF) << (first & 63) : 0;
      return (b & ~field) | (a << (first & 63) & field);
    });
  }
  if (name == "bfind") {
    return map_lanes(s, [=, as_shift = s.has("shiftamt")](Word a, Word, Word, Word) {
      const Word value = type.extend(a);
      const bool is_negative = type.kind == Type::signed_integer && value >> 63;
      const int bit = 63 - std::countl_zero(is_negative ? ~value : value);
      return as_shift && bit >= 0 ? type.bits - 1 - bit : bit;
    });
  }
  if (name == "brev") {
    return map_lanes(s, [=](Word a, Word, Word, Word) {
      Word result = 0;
      for (int bit = 0; bit < type.bits; ++bit) result = result << 1 | (a >> bit & 1);
      return result;
    });
  }
  if (name == "clz")
    return on_values(
        s, type, [=](Wide a, Wide, Word) { return std::countl_zero(Word(a)) - 64 + type.bits; });
  if (name == "popc")
    return on_values(s, type, [](Wide a, Wide, Word) { return std::popcount(Word(a)); });
  if (name == "prmt" && s.opcode.size() == 2) return map_lanes(s, permute_bytes);
  return std::nullopt;
}

std::optional<Instruction> logic(const Statement& s, Type type) {
  const std::string& name = s.opcode[0];
  if (name == "and") return map_lanes(s, [](Word a, Word b, Word, Word) { return a & b; });
  if (name == "or") return map_lanes(s, [](Word a, Word b, Word, Word) { return a | b; });
  if (name == "xor") return map_lanes(s, [](Word a, Word b, Word, Word) { return a ^ b; });
  if (name == "not") return map_lanes(s, [](Word a, Word, Word, Word) { return ~a; });
  if (name == "lop3") return map_lanes(s, look_up_bits);
  if (name == "shl")
    return map_lanes(
        s, [](Word a, Word b, Word, Word) { return std::uint32_t(b) > 63 ? 0 : a << (b & 63); });
  if (name == "shr") {
    return map_lanes(s, [=](Word a, Word b, Word, Word) {
      const std::uint32_t by = std::min<std::uint32_t>(b, 63);
      if (type.kind == Type::signed_integer) return Word(std::int64_t(type.extend(a)) >> by);
      return std::uint32_t(b) > 63 ? 0 : type.extend(a) >> by;
    });
  }
  if (name != "shf") return bit_fields(s, type);
  return map_lanes(s, [left = s.has("l"), wraps = s.has("wrap")](Word a, Word b, Word c, Word) {
    const std::uint32_t by = wraps ? c & 31 : std::min<std::uint32_t>(c, 32);
    return left ? join_halves(a, b) << by >> 32 : join_halves(a, b) >> by;
  });
}

}  // namespace

std::optional<Instruction> decode_integer(const Statement& statement) {
  const std::vector<std::string> types = statement.types();
  if (types.empty() || statement.has("sat")) return std::nullopt;
  const Type type(types[0]);
  if (statement.opcode[0] == "max" && types[0] == "s16x2")
    return map_lanes(statement, larger_halves);
  if (type.is_float() || type.count != 1) return std::nullopt;
  if (std::optional<Instruction> found = arithmetic(statement, type)) return found;
  return logic(statement, type);
}

}  // namespace emulator

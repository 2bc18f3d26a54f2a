// Moves, comparisons and choices, within a lane and between the lanes of a warp.
#include <algorithm>

#include "numbers.h"

namespace emulator {
namespace {

Instruction move(const Statement& s) {
  const Operand &to = s.operands.at(0), &from = s.operands.at(1);
  if (!to.is_vector && !from.is_vector)
    return map_lanes(s, [offset = from.offset](Word a, Word, Word, Word) { return a + offset; });
  const std::vector<int>& parts = (to.is_vector ? to : from).registers;
  const int whole = s.reg(to.is_vector ? 1 : 0);
  Type part(s.types().at(0));
  part.bits /= static_cast<int>(parts.size());
  return each_lane([=, splits = to.is_vector](Warp& warp, int lane) {
    Word word = splits ? warp[whole][lane] : 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (splits)
        warp[parts[i]][lane] = word >> i * part.bits & part.mask();
      else
        word |= (warp[parts[i]][lane] & part.mask()) << i * part.bits;
    }
    if (!splits) warp[whole][lane] = word;
  });
}

/// A relation is the set of outcomes for which it holds.
enum Outcome { less = 1, equal = 2, greater = 4, unordered = 8 };

int relation_of(const std::string& name) {
  static const std::map<std::string, int> relations{
      {"lt", less},       {"le", less | equal},
      {"eq", equal},      {"ne", less | greater},
      {"gt", greater},    {"ge", greater | equal},
      {"lo", less},       {"ls", less | equal},
      {"hi", greater},    {"hs", greater | equal},
      {"nan", unordered}, {"num", less | equal | greater}};
  return relations.contains(name) ? relations.at(name)
                                  : relations.at(name.substr(0, 2)) | unordered;
}

template <class T>
int outcome_of(T a, T b) {
  return a < b ? less : a == b ? equal : a > b ? greater : unordered;
}

Instruction compare(const Statement& s) {
  const Type type(s.types().back());
  const int relation = relation_of(s.opcode.at(1));
  const Word sign = type.kind == Type::signed_integer ? Word{1} << 63 : 0;
  const auto holds = [=](Word a, Word b) {
    return (relation &
            (type.is_float() ? outcome_of(type.decode(a), type.decode(b))
                             : outcome_of(type.extend(a) ^ sign, type.extend(b) ^ sign))) != 0;
  };
  if (type.count != 1 || s.operands[0].registers.size() != 1 || s.operands.size() != 3)
    fail("only the plain form of comparisons is emulated");
  const Type result(s.types().front());
  const Word yes = s.opcode[0] == "set" && result.is_float() ? result.encode(1) : ~Word{0};
  return map_lanes(s, [=](Word a, Word b, Word, Word) { return holds(a, b) ? yes : 0; });
}

Instruction convert_address(const Statement& s) {
  const Word window = window_of(s);
  const Word offset = s.operands.at(1).offset;
  return map_lanes(s, [=, to_space = s.has("to")](Word a, Word, Word, Word) {
    return to_space ? a - window : a + offset + window;
  });
}

Instruction map_to_block(const Statement& s) {
  return map_lanes(s, [](Word address, Word rank, Word, Word) {
    return (address & ~Word{0xFF000000}) | ((rank & 0xFF) + 1) << 24;
  });
}

/// An instruction that gives each lane `function(values, members, lane, warp)`. A second result
/// gets bit 32 of that.
template <class Function>
Instruction across_lanes(const Statement& s, Function function) {
  const std::vector<int> to = s.operands.at(0).registers;
  const int from = s.reg(1), members = s.reg(s.operands.size() - 1);
  return {[=](Warp& warp, Mask mask) {
            const Lanes values = warp[from];
            for_lanes(mask, [&](int lane) {
              const Word result = function(values, Mask(warp[members][lane]) & mask, lane, warp);
              warp[to[0]][lane] = result;
              if (to.size() > 1) warp[to[1]][lane] = result >> 32;
            });
            return Flow::next;
          },
          members};
}

Instruction shuffle(const Statement& s) {
  const int b = s.reg(2), c = s.reg(3);
  const bool is_up = s.has("up"), is_down = s.has("down"), is_butterfly = s.has("bfly");
  return across_lanes(s, [=](const Lanes& values, Mask members, int lane, Warp& warp) {
    const int step = warp[b][lane] & 31, segment = warp[c][lane] >> 8 & 31;
    const int last = (lane & segment) | (warp[c][lane] & 31 & ~segment);
    const int wanted = is_up          ? lane - step
                       : is_down      ? lane + step
                       : is_butterfly ? lane ^ step
                                      : (lane & segment) | (step & ~segment);
    const bool is_inside = is_up ? wanted >= last : wanted <= last;
    const int source = is_inside ? wanted : lane;
    // A lane that takes no part gives anything.
    return Word(is_inside) << 32 | (members >> source & 1 ? std::uint32_t(values[source]) : ~0U);
  });
}

Instruction vote(const Statement& s) {
  const bool is_negated = s.operands.at(1).is_negated;
  const bool is_ballot = s.has("ballot"), is_any = s.has("any"), is_uniform = s.has("uni");
  return across_lanes(s, [=](const Lanes& values, Mask members, int, Warp&) -> Word {
    Mask votes = 0;
    for_lanes(members, [&](int lane) { votes |= Mask((values[lane] & 1) != is_negated) << lane; });
    if (is_ballot) return votes;
    return is_any ? votes != 0 : votes == members || (is_uniform && votes == 0);
  });
}

Instruction match(const Statement& s) {
  return across_lanes(s,
                      [type = Type(s.types().at(0)), is_any = s.has("any")](
                          const Lanes& values, Mask members, int own, Warp&) -> Word {
                        Mask same = 0;
                        for_lanes(members, [&](int lane) {
                          same |= Mask(((values[lane] ^ values[own]) & type.mask()) == 0) << lane;
                        });
                        return is_any ? same : same == members ? Word{1} << 32 | same : 0;
                      });
}

Instruction reduce(const Statement& s) {
  using Signed = std::int64_t;
  const std::map<std::string, Signed (*)(Signed, Signed)> operations{
      {"add", [](Signed a, Signed b) { return a + b; }},
      {"and", [](Signed a, Signed b) { return a & b; }},
      {"or", [](Signed a, Signed b) { return a | b; }},
      {"xor", [](Signed a, Signed b) { return a ^ b; }},
      {"min", [](Signed a, Signed b) { return std::min(a, b); }},
      {"max", [](Signed a, Signed b) { return std::max(a, b); }}};
  const Type type(s.types().at(0));
  return across_lanes(s, [=, join = operations.at(s.opcode.at(2))](const Lanes& values,
                                                                   Mask members, int own, Warp&) {
    auto result = Signed(type.extend(values[own]));
    for_lanes(members & ~(1U << own),
              [&](int lane) { result = join(result, Signed(type.extend(values[lane]))); });
    return Word(result);
  });
}

Instruction elect(const Statement& s) {
  return across_lanes(s, [](const Lanes&, Mask members, int lane, Warp&) {
    const int leader = std::countr_zero(members);
    return Word(lane == leader) << 32 | leader;
  });
}

Instruction active_mask(const Statement& s) {
  return {[to = s.reg(0)](Warp& warp, Mask mask) {
    for_lanes(mask, [&](int lane) { warp[to][lane] = mask; });
    return Flow::next;
  }};
}

Instruction select(const Statement& s) {
  return map_lanes(s, [](Word a, Word b, Word condition, Word) { return condition & 1 ? a : b; });
}

}  // namespace

std::optional<Instruction> decode_movement(const Statement& statement) {
  static const std::map<std::string, Instruction (*)(const Statement&)> decoders{
      {"mov", move},
      {"setp", compare},
      {"set", compare},
      {"selp", select},
      {"cvta", convert_address},
      {"mapa", map_to_block},
      {"shfl", shuffle},
      {"vote", vote},
      {"match", match},
      {"redux", reduce},
      {"elect", elect},
      {"activemask", active_mask}};
  const auto found = decoders.find(statement.opcode[0]);
  return found == decoders.end() ? std::nullopt : std::optional(found->second(statement));
}

}  // namespace emulator

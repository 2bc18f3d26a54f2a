// Loads, stores, atomics and cp.async.
#include <algorithm>

#include "numbers.h"

namespace emulator {
namespace {

Word read_word(const char* from, Word bytes) {
  if (bytes == 4) return *reinterpret_cast<const std::uint32_t*>(from);
  Word word = 0;
  std::memcpy(&word, from, bytes);
  return word;
}

Instruction load(const Statement& s) {
  const Type type(s.types().at(0));
  const Word bytes = type.bits * type.count / 8;
  const std::vector<int> to = s.operands.at(0).registers;
  const Address address(s.operands.at(1), window_of(s));
  // Such a load may be polling for another warp's store.
  const bool polls = s.has("volatile") || s.has("acquire") || s.has("relaxed") || s.has("cv");
  return each_lane(
      [=](Warp& warp, int lane) {
        const Word total = bytes * to.size();
        const char* from = warp.memory(address.of(warp, lane), lane, total, total);
        for (std::size_t i = 0; i < to.size(); ++i) {
          const Word word = read_word(from + i * bytes, bytes);
          warp[to[i]][lane] = type.kind == Type::signed_integer ? type.extend(word) : word;
        }
      },
      polls ? Flow::yield : Flow::next);
}

Instruction store(const Statement& s) {
  const Type type(s.types().at(0));
  const Word bytes = type.bits * type.count / 8;
  const std::vector<int> from = s.operands.at(1).registers;
  const Address address(s.operands.at(0), window_of(s));
  std::optional<Address> barrier;
  if (s.has("async")) barrier.emplace(s.operands.at(2), shared_window);
  return each_lane([=](Warp& warp, int lane) {
    const Word total = bytes * from.size();
    char* to = warp.memory(address.of(warp, lane), lane, total, total);
    for (std::size_t i = 0; i < from.size(); ++i)
      std::memcpy(to + i * bytes, &warp[from[i]][lane], bytes);
    if (barrier) complete_bytes(warp, barrier->of(warp, lane), total);
    warp.block->cluster->effects += address.window != local_window;
  });
}

using Update = std::function<Word(Word old, Word b, Word c)>;

Update update_of(const Statement& s, Type type) {
  const Word sign = type.kind == Type::signed_integer ? Word{1} << 63 : 0;
  const auto is_less = [=](Word a, Word b) {
    return (type.extend(a) ^ sign) < (type.extend(b) ^ sign);
  };
  if (s.has("add") && type.is_float())
    return [=](Word old, Word b, Word) { return type.encode(type.decode(old) + type.decode(b)); };
  if (s.has("add")) return [](Word old, Word b, Word) { return old + b; };
  if (s.has("and")) return [](Word old, Word b, Word) { return old & b; };
  if (s.has("or")) return [](Word old, Word b, Word) { return old | b; };
  if (s.has("xor")) return [](Word old, Word b, Word) { return old ^ b; };
  if (s.has("exch")) return [](Word, Word b, Word) { return b; };
  if (s.has("cas"))
    return [=](Word old, Word b, Word c) { return old == (b & type.mask()) ? c : old; };
  if (s.has("min")) return [=](Word old, Word b, Word) { return is_less(b, old) ? b : old; };
  if (s.has("max")) return [=](Word old, Word b, Word) { return is_less(old, b) ? b : old; };
  if (s.has("inc")) return [=](Word old, Word b, Word) { return is_less(old, b) ? old + 1 : 0; };
  return [=](Word old, Word b, Word) { return old == 0 || is_less(b, old) ? b : old - 1; };
}

Instruction atomic(const Statement& s) {
  const Type type(s.types().at(0));
  const std::size_t first = s.opcode[0] == "atom" ? 1 : 0;
  const Address address(s.operands.at(first), window_of(s));
  const int to = s.reg(0), b = s.reg(first + 1), c = s.reg(s.operands.size() - 1);
  const Word bytes = type.bits / 8;
  return each_lane(
      [=, update = update_of(s, type)](Warp& warp, int lane) {
        char* place = warp.memory(address.of(warp, lane), lane, bytes, bytes);
        const Word old = read_word(place, bytes);
        const Word fresh = update(old, warp[b][lane], warp[c][lane]) & type.mask();
        std::memcpy(place, &fresh, bytes);
        if (first == 1) warp[to][lane] = old;
        warp.block->cluster->effects += fresh != old;
      },
      first == 1 ? Flow::yield : Flow::next);
}

/// Until it is waited for, a copy's target holds NaN.
Instruction start_copy(const Statement& s) {
  const Address target(s.operands.at(0), shared_window), source(s.operands.at(1), 0);
  const bool has_length = s.operands.size() > 3U + s.has("L2::cache_hint");
  const int size = s.reg(2), length = s.reg(has_length ? 3 : 2);
  return each_lane([=](Warp& warp, int lane) {
    const Word bytes = warp[size][lane], read = std::uint32_t(warp[length][lane]);
    char* to = warp.memory(target.of(warp, lane), lane, bytes, bytes);
    std::array<char, 16> data{};
    if (read > bytes) fail("a copy of {} bytes reads {}", bytes, read);
    if (read > 0)
      std::memcpy(data.data(), warp.memory(source.of(warp, lane), lane, read, bytes), read);
    std::memset(to, 0xFF, bytes);
    warp.copies[lane].open.emplace_back([=] { std::memcpy(to, data.data(), bytes); });
  });
}

Instruction copy_async(const Statement& s) {
  if (s.has("commit_group"))
    return each_lane([](Warp& warp, int lane) { warp.copies[lane].commit(); });
  if (s.has("wait_group"))
    return each_lane([left = s.reg(0)](Warp& warp, int lane) {
      warp.copies[lane].finish_all_but(warp[left][lane]);
    });
  if (!s.has("wait_all")) return start_copy(s);
  return each_lane([](Warp& warp, int lane) {
    warp.copies[lane].commit();
    warp.copies[lane].finish_all_but(0);
  });
}

/// Copies a call's argument or result.
Instruction pass(const Statement& s) {
  return each_lane([to = s.reg(0), from = s.reg(1), size = s.reg(2)](Warp& warp, int lane) {
    const Word bytes = warp[size][lane];
    std::memcpy(warp.memory(warp[to][lane], lane, bytes, 1),
                warp.memory(warp[from][lane], lane, bytes, 1), bytes);
  });
}

}  // namespace

std::optional<Instruction> decode_access(const Statement& statement) {
  const std::string& name = statement.opcode[0];
  if (name == "ld" || name == "ldu") return load(statement);
  if (name == "st") return store(statement);
  if (name == "atom" || name == "red") return atomic(statement);
  if (name == "cp" && !statement.has("bulk") && !statement.has("mbarrier"))
    return copy_async(statement);
  if (name == "pass") return pass(statement);
  return std::nullopt;
}

}  // namespace emulator

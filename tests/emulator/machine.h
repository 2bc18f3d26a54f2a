// The state of a running kernel. One host thread runs all of it, a warp at a time.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <utility>

#include "ptx.h"

namespace emulator {

using Mask = std::uint32_t;
using Lanes = std::array<Word, 32>;
using Triple = std::array<unsigned, 3>;

template <class Work>
[[gnu::always_inline]] inline void for_lanes(Mask mask, const Work& work) {
  if (mask == ~Mask{0}) {
    for (int lane = 0; lane < 32; ++lane) work(lane);
  } else {
    for (; mask != 0; mask &= mask - 1) work(std::countr_zero(mask));
  }
}

template <class T>
T from_word(Word word) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<float>(static_cast<std::uint32_t>(word));
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<double>(word);
  else
    return static_cast<T>(word);
}

template <class T>
Word to_word(T value) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<std::uint32_t>(value);
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<Word>(value);
  else
    return static_cast<Word>(value);
}

/// The blocks of host memory that stand for the device's.
class Allocations {
 public:
  struct Range {
    Word start = 0;
    Word bytes = 0;
    bool is_pinned = false;
  };

  void add(const Range& range) { ranges_[range.start] = range; }
  void remove(Word start) { ranges_.erase(start), last_ = {}; }
  std::optional<Range> find(Word address) const;
  /// Fails unless all of those bytes are in one block.
  char* at(Word address, Word bytes) {
    if (address - last_.start >= last_.bytes || address + bytes > last_.start + last_.bytes)
      look_up(address, bytes);
    return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  void look_up(Word address, Word bytes);

  std::map<Word, Range> ranges_;
  Range last_;
};

/// A barrier that counts warps.
struct Rendezvous {
  int arrived = 0;
  int phase = 0;
  /// How many threads gave a true predicate in this phase, and in the last.
  int votes = 0;
  int last_votes = 0;
};

/// Work whose effects are put off for as long as the hardware might, to show a missing wait.
struct Deferred {
  std::vector<std::function<void()>> open;
  std::deque<std::vector<std::function<void()>>> committed;

  void commit() { committed.push_back(std::exchange(open, {})); }
  void finish_all_but(std::size_t groups);
};

struct Block;
struct Cluster;

struct Warp {
  /// Lanes that are at one statement.
  struct Path {
    std::size_t statement;
    Mask lanes;
    bool is_waiting = false;
  };

  Block* block = nullptr;
  int index = 0;
  std::vector<Lanes> registers;
  std::vector<char> local;
  std::vector<Path> paths;
  Mask alive = 0;
  Mask carries = 0;
  Lanes targets{};
  /// The phase in which it arrived at the barrier that it waits for.
  std::optional<int> block_phase;
  int cluster_phase = 0;
  std::array<Deferred, 32> copies;
  std::array<Deferred, 32> bulk_stores;
  std::size_t product_groups = 0;

  Lanes& operator[](int reg) { return registers[reg]; }
  /// Checks a generic address, and gives the host's.
  char* memory(Word address, int lane, Word bytes, Word alignment);
};

struct Block {
  Cluster* cluster = nullptr;
  int rank = 0;
  std::vector<char> shared;
  std::vector<Warp> warps;
  int live_warps = 0;
  std::array<Rendezvous, 16> barriers;
  /// For each warpgroup: by their group's number, checks that operands of wgmma have not changed.
  std::array<std::multimap<std::size_t, std::function<void()>>, 8> products_in_flight;

  /// Bits 24 and up are zero for the block's own memory, and otherwise one more than a rank.
  char* shared_memory(Word address, Word bytes);
};

struct Cluster {
  Allocations* allocations = nullptr;
  std::vector<Block> blocks;
  Rendezvous barrier;
  /// Counts stores and the like. While it stands still, the cluster is only waiting.
  Word effects = 0;

  int live_warps() const;
};

enum class Flow { next, jump, exit, yield, retry };

using Action = std::function<Flow(Warp&, Mask)>;

struct Instruction {
  Action action;
  /// A register that names the lanes that must have come here, or `whole_warp`.
  std::optional<int> members = {};
};

constexpr int whole_warp = -1;

/// Each gives nothing for a statement that is not of its kind.
std::optional<Instruction> decode_integer(const Statement&);
std::optional<Instruction> decode_float(const Statement&);
std::optional<Instruction> decode_movement(const Statement&);
std::optional<Instruction> decode_access(const Statement&);
std::optional<Instruction> decode_control(const Statement&);
std::optional<Instruction> decode_bulk_copy(const Statement&);
std::optional<Instruction> decode_matrix(const Statement&);

/// An instruction that does `work(warp, lane)` for each lane.
template <class Work>
Instruction each_lane(Work work, Flow flow = Flow::next) {
  return {[work, flow](Warp& warp, Mask mask) {
    for_lanes(mask, [&](int lane) { work(warp, lane); });
    return flow;
  }};
}

/// An instruction that gives its first operand a function of the next four, as far as they exist.
template <class Function>
Instruction map_lanes(const Statement& statement, Function function) {
  std::array<int, 5> at{};
  for (std::size_t i = 0; i < at.size(); ++i)
    at[i] = statement.reg(std::min(i, statement.operands.size() - 1));
  return {[at, function](Warp& warp, Mask mask) {
    Lanes &to = warp[at[0]], &a = warp[at[1]], &b = warp[at[2]], &c = warp[at[3]], &d = warp[at[4]];
    for_lanes(mask, [&](int i) { to[i] = to_word(function(a[i], b[i], c[i], d[i])); });
    return Flow::next;
  }};
}

/// The generic address of a memory operand.
struct Address {
  Address(const Operand& operand, Word window)
      : reg(operand.registers.at(0)), offset(operand.offset), window(window) {}

  Word of(Warp& warp, int lane) const {
    const Word sum = warp[reg][lane] + offset;
    return window == 0 ? sum : window + static_cast<std::uint32_t>(sum);
  }

  int reg;
  Word offset;
  Word window;
};

/// The window of the first state space that the statement names.
Word window_of(const Statement& statement);

/// Tells the transaction barrier at a generic address that bytes have come.
void complete_bytes(Warp& warp, Word barrier, Word bytes);

}  // namespace emulator

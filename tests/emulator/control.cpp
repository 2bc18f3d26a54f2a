// Branches and barriers.
#include <set>

#include "machine.h"

namespace emulator {
namespace {

Instruction always(Flow flow) {
  return {[flow](Warp&, Mask) { return flow; }};
}

Instruction branch(const Statement& s) {
  const int chosen = s.reg(0);
  if (s.opcode[0] == "bra")
    return each_lane([=](Warp& warp, int lane) { warp.targets[lane] = warp[chosen][lane]; },
                     Flow::jump);
  return each_lane(
      [=, table = s.operands.at(1).registers](Warp& warp, int lane) {
        warp.targets[lane] = warp[table.at(std::uint32_t(warp[chosen][lane]))][lane];
      },
      Flow::jump);
}

/// Whoever waits calls this too, since a warp that ends lowers the number that is expected.
void release_if_full(Rendezvous& barrier, int expected, Cluster& cluster) {
  if (barrier.arrived < expected) return;
  barrier = {0, barrier.phase + 1, 0, barrier.votes};
  ++cluster.effects;
}

Instruction cluster_barrier(const Statement& s) {
  return {[arrives = s.has("arrive")](Warp& warp, Mask) {
            Cluster& cluster = *warp.block->cluster;
            if (arrives) warp.cluster_phase = cluster.barrier.phase, ++cluster.barrier.arrived;
            release_if_full(cluster.barrier, cluster.live_warps(), cluster);
            return arrives || cluster.barrier.phase != warp.cluster_phase ? Flow::next
                                                                          : Flow::retry;
          },
          whole_warp};
}

Instruction block_barrier(const Statement& s) {
  const bool reduces = s.has("red"), waits = !s.has("arrive");
  const bool has_count = s.operands.size() == (reduces ? 4 : 2);
  const int to = s.reg(0), name = s.reg(reduces), count = s.reg(reduces + has_count);
  const Operand& vote = s.operands.back();
  // For `and`, the votes are those against.
  const bool is_and = s.has("and"), counts = s.has("popc"), flips = vote.is_negated != is_and;
  return {[=](Warp& warp, Mask mask) {
            const int first = std::countr_zero(mask);
            Block& block = *warp.block;
            Rendezvous& barrier = block.barriers.at(std::uint32_t(warp[name][first]));
            if (!warp.block_phase) {
              warp.block_phase = barrier.phase;
              ++barrier.arrived;
              for_lanes(reduces ? mask : 0, [&](int lane) {
                barrier.votes += (warp[vote.registers[0]][lane] & 1) != flips;
              });
            }
            release_if_full(barrier, has_count ? int(warp[count][first]) / 32 : block.live_warps,
                            *block.cluster);
            if (waits && barrier.phase == *warp.block_phase) return Flow::retry;
            warp.block_phase.reset();
            if (reduces)
              warp[to].fill(counts ? barrier.last_votes : (barrier.last_votes > 0) != is_and);
            return Flow::next;
          },
          whole_warp};
}

/// An mbarrier's 8 bytes.
struct Transactions {
  Word phase : 1;
  Word expected : 20;
  Word pending : 20;
  std::int64_t bytes : 23;

  static Transactions& at(Warp& warp, Word address) {
    return *reinterpret_cast<Transactions*>(warp.memory(address, 0, 8, 8));
  }

  void update(Warp& warp, Word arrivals, std::int64_t more_bytes) {
    if (expected == 0xFFFFF) fail("the barrier has not been initialized");
    if (arrivals > pending) fail("more threads arrive at the barrier than it expects");
    pending -= arrivals;
    bytes += more_bytes;
    if (pending == 0 && bytes == 0) phase ^= 1, pending = expected;
    ++warp.block->cluster->effects;
  }
};

Instruction wait_for_phase(const Statement& s, const Address& address) {
  return {[=, to = s.reg(0), phase = s.reg(2), blocks = s.has("try_wait")](Warp& warp, Mask mask) {
    bool are_all_over = true;
    for_lanes(mask, [&](int lane) {
      const bool is_over =
          Transactions::at(warp, address.of(warp, lane)).phase != (warp[phase][lane] & 1);
      warp[to][lane] = is_over;
      are_all_over &= is_over;
    });
    return are_all_over ? Flow::next : blocks ? Flow::retry : Flow::yield;
  }};
}

Instruction transaction_barrier(const Statement& s) {
  const bool waits = s.has("try_wait") || s.has("test_wait"), arrives = s.has("arrive");
  const std::size_t first = waits || arrives ? 1 : 0;
  const Address address(s.operands.at(first), window_of(s));
  if (waits) return wait_for_phase(s, address);
  if (s.has("inval")) return always(Flow::next);
  const bool has_count = s.operands.size() > first + 1, initializes = s.has("init");
  const int sign = s.has("expect_tx") ? 1 : s.has("complete_tx") ? -1 : 0;
  return each_lane([=, to = s.reg(0), last = s.reg(s.operands.size() - 1)](Warp& warp, int lane) {
    Transactions& barrier = Transactions::at(warp, address.of(warp, lane));
    const std::uint32_t count = has_count ? warp[last][lane] : 1;
    if (arrives) warp[to][lane] = barrier.phase;
    if (initializes)
      barrier = {0, count, count, 0};
    else
      barrier.update(warp, !arrives ? 0 : sign != 0 ? 1 : count, sign * std::int64_t{count});
  });
}

}  // namespace

void complete_bytes(Warp& warp, Word barrier, Word bytes) {
  Transactions::at(warp, barrier).update(warp, 0, -static_cast<std::int64_t>(bytes));
}

std::optional<Instruction> decode_control(const Statement& statement) {
  // Memory is coherent here, there are no caches, and kernels do not overlap.
  static const std::set<std::string> idle{
      "fence", "membar", "prefetch", "prefetchu", "setmaxnreg", "createpolicy", "griddepcontrol"};
  const std::string& name = statement.opcode[0];
  if (idle.contains(name) || statement.has("prefetch")) return always(Flow::next);
  if (name == "bra" || name == "brx") return branch(statement);
  if (name == "exit") return always(Flow::exit);
  if (name == "nanosleep") return always(Flow::yield);
  if (name == "trap") return Instruction{[](Warp&, Mask) -> Flow { fail("the kernel traps"); }};
  if (name == "mbarrier") return transaction_barrier(statement);
  if (name != "bar" && name != "barrier") return std::nullopt;
  if (statement.has("warp")) return Instruction{always(Flow::next).action, statement.reg(0)};
  return statement.has("cluster") ? cluster_barrier(statement) : block_barrier(statement);
}

}  // namespace emulator

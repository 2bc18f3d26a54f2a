#include "kernel.h"

#include <algorithm>
#include <list>

namespace emulator {
namespace {

Instruction decode(const Statement& statement) {
  try {
    for (const auto decoder : {decode_control, decode_movement, decode_access, decode_bulk_copy,
                               decode_matrix, decode_float, decode_integer}) {
      if (std::optional<Instruction> found = decoder(statement)) return *std::move(found);
    }
  } catch (const std::exception& error) {
    fail("cannot emulate '{}': {}", statement.text, error.what());
  }
  fail("'{}' is not emulated", statement.text);
}

Word volume(const Triple& sizes) { return Word{sizes[0]} * sizes[1] * sizes[2]; }

Triple unravel(Word index, const Triple& sizes) {
  return {unsigned(index % sizes[0]), unsigned(index / sizes[0] % sizes[1]),
          unsigned(index / sizes[0] / sizes[1])};
}

/// Lanes join the path that is already at that statement.
void add_path(Warp& warp, std::size_t statement, Mask lanes, bool is_waiting) {
  if (lanes == 0) return;
  const auto same = std::ranges::find(warp.paths, statement, &Warp::Path::statement);
  if (same == warp.paths.end()) return warp.paths.push_back({statement, lanes, is_waiting});
  *same = {statement, same->lanes | lanes, is_waiting};
}

Mask guarded(const Operand& guard, Warp& warp, Mask lanes) {
  if (guard.registers.empty()) return lanes;
  const Lanes& values = warp[guard.registers[0]];
  Mask holds = 0;
  for (int lane = 0; lane < 32; ++lane) holds |= Mask(values[lane] & 1) << lane;
  return lanes & (guard.is_negated ? ~holds : holds);
}

bool lacks_members(const Instruction& instruction, Warp& warp, Mask here, Mask active) {
  if (!instruction.members || here == warp.alive) return false;
  if (*instruction.members == whole_warp) return true;
  Mask members = 0;
  for_lanes(active, [&](int lane) { members |= warp[*instruction.members][lane]; });
  return (members & warp.alive & ~here) != 0;
}

}  // namespace

/// Each warp runs for as long as it can, so warps drift as far apart as their barriers allow.
class Launch {
 public:
  Launch(const Kernel& kernel, const Grid& grid, Allocations& allocations)
      : kernel_(kernel), ptx_(kernel.ptx_), grid_(grid), allocations_(allocations) {
    for (int axis = 0; axis < 3; ++axis) clusters_[axis] = grid.blocks[axis] / grid.cluster[axis];
  }

  /// A further cluster starts only when those before it have ended or are stuck.
  Word run(int multiprocessors) {
    constexpr Word shared_bytes = 228 << 10;
    const Word per_multiprocessor =
        std::min({Word{32}, 2048 / volume(grid_.threads),
                  shared_bytes / (ptx_.dynamic_shared_address + grid_.shared_bytes)});
    const Word most_running =
        std::max<Word>(multiprocessors * per_multiprocessor / volume(grid_.cluster), 1);
    std::list<Cluster> running, spare;
    for (Word next = 0, idle_rounds = 0; next < volume(clusters_) || !running.empty();) {
      if ((running.empty() || idle_rounds > 64) && next < volume(clusters_) &&
          running.size() < most_running) {
        if (spare.empty()) spare.emplace_back();
        running.splice(running.end(), spare, spare.begin());
        start(running.back(), next++);
      }
      if (++idle_rounds > 100'000) fail_as_stuck(running.front());
      for (auto cluster = running.begin(); cluster != running.end();) {
        if (advance(*cluster)) idle_rounds = 0;
        const auto current = cluster++;
        if (current->live_warps() == 0) spare.splice(spare.end(), running, current);
      }
    }
    return count_;
  }

 private:
  void start(Cluster& cluster, Word index) {
    cluster.allocations = &allocations_;
    cluster.barrier = {};
    cluster.blocks.resize(volume(grid_.cluster));
    for (int rank = 0; Block & block : cluster.blocks) {
      block.cluster = &cluster;
      block.rank = rank++;
      block.barriers = {};
      block.products_in_flight = {};
      block.shared.assign(ptx_.dynamic_shared_address + grid_.shared_bytes, '\xFF');
      block.live_warps = static_cast<int>((volume(grid_.threads) + 31) / 32);
      block.warps.resize(block.live_warps);
      for (int number = 0; Warp & warp : block.warps) {
        warp.block = &block;
        warp.index = number++;
        warp.cluster_phase = -1;
        start(warp, unravel(index, clusters_));
      }
    }
  }

  void start(Warp& warp, const Triple& cluster) {
    if (warp.registers.empty()) {
      warp.registers.resize(ptx_.registers);
      warp.local.resize(32 * ((ptx_.local_bytes + 15) / 16 * 16));
      for (const auto& [value, reg] : ptx_.constants) warp[reg].fill(value);
    }
    warp.alive = ~Mask{0} >> (32 - std::min<Word>(32, volume(grid_.threads) - 32 * warp.index));
    warp.paths = {{ptx_.entry, warp.alive}};
    warp.product_groups = 0;
    for (const auto& [name, reg] : ptx_.special) set_special(name, warp, cluster, warp[reg]);
  }

  void set_special(std::string_view name, const Warp& warp, const Triple& cluster,
                   Lanes& to) const {
    const int axis = name.back() - 'x';
    const auto each = [&](const auto& value) {
      for_lanes(~Mask{0}, [&](int lane) { to[lane] = value(lane); });
    };
    const Triple within = unravel(warp.block->rank, grid_.cluster);
    if (name.starts_with("%tid."))
      return each([&](int lane) { return unravel(32 * warp.index + lane, grid_.threads)[axis]; });
    if (name.starts_with("%ntid.")) return to.fill(grid_.threads[axis]);
    if (name.starts_with("%ctaid."))
      return to.fill(cluster[axis] * grid_.cluster[axis] + within[axis]);
    if (name.starts_with("%nctaid.")) return to.fill(grid_.blocks[axis]);
    if (name.starts_with("%clusterid.")) return to.fill(cluster[axis]);
    if (name.starts_with("%nclusterid.")) return to.fill(clusters_[axis]);
    if (name.starts_with("%cluster_ctaid.")) return to.fill(within[axis]);
    if (name.starts_with("%cluster_nctaid.")) return to.fill(grid_.cluster[axis]);
    if (name == "%cluster_ctarank") return to.fill(warp.block->rank);
    if (name == "%cluster_nctarank") return to.fill(volume(grid_.cluster));
    if (name == "%dynamic_smem_size") return to.fill(grid_.shared_bytes);
    if (name == "%laneid") return each([](int lane) { return lane; });
    if (name == "%lanemask_lt") return each([](int lane) { return (Word{1} << lane) - 1; });
    if (name == "%lanemask_le") return each([](int lane) { return (Word{2} << lane) - 1; });
    if (name == "WARP_SZ") return to.fill(32);
    if (name != "_") fail("'{}' is not emulated", name);
  }

  bool advance(Cluster& cluster) {
    const Word before = cluster.effects;
    for (Block& block : cluster.blocks) {
      for (Warp& warp : block.warps) {
        if (warp.alive != 0) advance(warp);
      }
    }
    return cluster.effects != before;
  }

  /// The path that is furthest behind goes first, which is how paths come to meet again.
  void advance(Warp& warp) {
    for (Warp::Path& path : warp.paths) path.is_waiting = false;
    while (!warp.paths.empty()) {
      const auto first = std::ranges::min_element(warp.paths, {}, [](const Warp::Path& path) {
        return std::pair(path.is_waiting, path.statement);
      });
      if (first->is_waiting) return;
      Warp::Path path = *first;
      warp.paths.erase(first);
      try {
        follow(warp, path);
      } catch (const std::exception& error) {
        fail("{}, in warp {} at '{}'", error.what(), warp.index,
             ptx_.statements[path.statement].text);
      }
    }
    for (int lane = 0; lane < 32; ++lane) {
      warp.copies[lane].open.clear();
      warp.copies[lane].committed.clear();
      if (!warp.bulk_stores[lane].open.empty() || !warp.bulk_stores[lane].committed.empty())
        fail("warp {} ends while TMA may still read its shared memory", warp.index);
    }
    --warp.block->live_warps;
    // It is no longer expected, so its arrival must not stand for another's.
    Rendezvous& barrier = warp.block->cluster->barrier;
    barrier.arrived -= warp.cluster_phase == barrier.phase;
    ++warp.block->cluster->effects;
  }

  /// Runs a path up to its next branch or wait, or until it meets another.
  void follow(Warp& warp, Warp::Path& path) {
    std::size_t meeting = ptx_.statements.size();
    for (const Warp::Path& other : warp.paths) {
      if (other.statement > path.statement) meeting = std::min(meeting, other.statement);
    }
    Flow flow = Flow::next;
    Mask active = 0;
    for (; path.statement != meeting; ++path.statement, ++count_) {
      active = guarded(ptx_.statements[path.statement].guard, warp, path.lanes);
      if (active == 0) continue;
      const Instruction& instruction = kernel_.instructions_[path.statement];
      flow = lacks_members(instruction, warp, path.lanes, active)
                 ? Flow::retry
                 : instruction.action(warp, active);
      if (flow != Flow::next) break;
    }
    if (flow == Flow::next || flow == Flow::retry)
      return add_path(warp, path.statement, path.lanes, flow == Flow::retry);
    if (flow == Flow::yield) return add_path(warp, path.statement + 1, path.lanes, true);
    add_path(warp, path.statement + 1, path.lanes & ~active, false);
    if (flow == Flow::exit) warp.alive &= ~std::exchange(active, 0), ++warp.block->cluster->effects;
    while (active != 0) {
      const Word target = warp.targets[std::countr_zero(active)];
      Mask same = 0;
      for_lanes(active, [&](int lane) { same |= Mask(warp.targets[lane] == target) << lane; });
      add_path(warp, target, same, false);
      active &= ~same;
    }
  }

  [[noreturn]] void fail_as_stuck(const Cluster& cluster) const {
    std::string text;
    for (const Block& block : cluster.blocks) {
      for (const Warp& warp : block.warps) {
        for (const Warp::Path& path : warp.paths)
          text += fmt::format("\n  block {}, warp {}, lanes {:#x}: {}", block.rank, warp.index,
                              path.lanes, ptx_.statements[path.statement].text);
      }
    }
    fail("all threads wait for ever:{}", text);
  }

  const Kernel& kernel_;
  const Ptx& ptx_;
  const Grid& grid_;
  Allocations& allocations_;
  Triple clusters_{};
  Word count_ = 0;
};

Kernel::Kernel(std::string_view text) : ptx_(read_ptx(text)) {
  for (const Statement& statement : ptx_.statements) instructions_.push_back(decode(statement));
}

Word Kernel::run(const Grid& grid, int multiprocessors, Allocations& allocations) const {
  return Launch(*this, grid, allocations).run(multiprocessors);
}

}  // namespace emulator

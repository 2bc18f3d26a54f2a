#include "machine.h"

namespace emulator {

std::optional<Allocations::Range> Allocations::find(Word address) const {
  const auto after = ranges_.upper_bound(address);
  if (after == ranges_.begin()) return std::nullopt;
  const Range& range = std::prev(after)->second;
  return address - range.start < range.bytes ? std::optional(range) : std::nullopt;
}

void Allocations::look_up(Word address, Word bytes) {
  last_ = find(address).value_or(Range{});
  if (address + bytes > last_.start + last_.bytes)
    fail("{} bytes at {:#x} are outside the device's memory", bytes, address);
}

void Deferred::finish_all_but(std::size_t groups) {
  for (; committed.size() > groups; committed.pop_front()) {
    for (const std::function<void()>& work : committed.front()) work();
  }
}

char* Warp::memory(Word address, int lane, Word bytes, Word alignment) {
  if ((address & (alignment - 1)) != 0)
    fail("lane {}'s address {:#x} is not a multiple of {}", lane, address, alignment);
  if (address < shared_window) return block->cluster->allocations->at(address, bytes);
  if (address < local_window) return block->shared_memory(address - shared_window, bytes);
  const Word each = local.size() / 32;
  const Word offset = address - local_window;
  if (offset + bytes > each) fail("byte {} is outside lane {}'s local memory", offset, lane);
  return &local[lane * each + offset];
}

char* Block::shared_memory(Word address, Word bytes) {
  const Word owner = address >> 24;
  const Word offset = address & 0xFFFFFF;
  if (owner > cluster->blocks.size() || offset < first_shared_address ||
      offset + bytes > shared.size())
    fail("{} bytes at {:#x} are outside shared memory, which ends at {:#x}", bytes, address,
         shared.size());
  Block& block = owner == 0 ? *this : cluster->blocks[owner - 1];
  if (block.live_warps == 0 && &block != this)
    fail("block {} of the cluster has ended", block.rank);
  return &block.shared[offset];
}

int Cluster::live_warps() const {
  int count = 0;
  for (const Block& block : blocks) count += block.live_warps;
  return count;
}

Word window_of(const Statement& statement) {
  for (const std::string& word : statement.opcode) {
    if (word.starts_with("shared")) return shared_window;
    if (word == "local") return local_window;
    if (word == "global") break;
  }
  return 0;
}

}  // namespace emulator

#include "cuda/tables.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"

namespace tenon::cuda {

std::size_t Tables::add(const Tensor& table) {
  constexpr std::size_t alignment = 32;
  const std::size_t bytes = table.bytes();
  if (bytes == 0) return 0;
  for (const Entry& entry : entries_) {
    if (entry.bytes == bytes && std::memcmp(&bytes_[entry.offset], table.data(), bytes) == 0)
      return entry.offset;
  }
  const std::size_t offset = bytes_.size();
  bytes_.resize(round_up(offset + bytes, alignment));
  std::memcpy(&bytes_[offset], table.data(), bytes);
  entries_.push_back({offset, bytes});
  return offset;
}

std::shared_ptr<void> TablePool::take(const Gpu& gpu, std::size_t bytes) {
  // The driver is slow to allocate, so small blocks are cut from larger ones.
  constexpr std::size_t least_allocated = 256 << 10;
  std::size_t index = 0, block_bytes = most_bytes >> 2 * (size_count - 1);
  for (; block_bytes < bytes; block_bytes *= 4) ++index;
  Blocks& blocks = by_size_.at(index);
  std::unique_lock lock(mutex_);
  if (blocks.unused.empty()) {
    const std::size_t count = std::max<std::size_t>(least_allocated / block_bytes, 1);
    // Dropping a block must not fail.
    blocks.unused.reserve((blocks.all.size() + 1) * count);
    auto* const first =
        static_cast<char*>(blocks.all.emplace_back(gpu.allocate(count * block_bytes)).get());
    for (std::size_t i = 0; i < count; ++i) blocks.unused.push_back(first + i * block_bytes);
  }
  void* const address = blocks.unused.back();
  blocks.unused.pop_back();
  lock.unlock();
  return {address, [pool = shared_from_this(), &blocks](void* block) {
            if (is_forked_child()) return;
            const std::lock_guard held(pool->mutex_);
            blocks.unused.push_back(block);
          }};
}

}  // namespace tenon::cuda

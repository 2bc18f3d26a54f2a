#include "base/os/memory.h"

#include <algorithm>
#include <atomic>
#include <new>

#include "base/error.h"
#include "base/os/file.h"
#include "base/os/native.h"

namespace tenon {
namespace {

std::atomic<std::size_t> bytes_held = 0;

/// The deleter of what allocate_host() gives.
struct HostBlock {
  static constexpr std::size_t huge_page = 2 << 20;
  static constexpr std::size_t largest_page = 64 << 10;

  std::size_t bytes;
  bool is_on_disk = false;

  bool is_large() const { return bytes >= 2 * huge_page; }
  std::align_val_t alignment() const { return std::align_val_t{is_large() ? huge_page : 64}; }
  std::size_t whole_page_bytes() const { return bytes / largest_page * largest_page; }

  void operator()(void* memory) const {
    if (is_on_disk) back_with_zeros(memory, whole_page_bytes());
    operator delete(memory, alignment());
    bytes_held -= bytes;
  }
};

}  // namespace

void require_host_memory(std::size_t bytes) {
  static const std::size_t limit = memory_limit();
  if (const std::size_t held = bytes_held; bytes > limit - std::min(held, limit)) {
    exhausted(
        "out of host memory: {} bytes are needed, but Tenon holds {} of the {} that there are",
        bytes, held, limit);
  }
}

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  require_host_memory(bytes);
  const HostBlock block{bytes};
  void* memory = operator new(std::max<std::size_t>(bytes, 1), block.alignment(), std::nothrow);
  if (memory == nullptr) exhausted("out of host memory: cannot allocate {} bytes", bytes);
  if (block.is_large()) prefer_huge_pages(memory, bytes);  // Far fewer page faults.
  bytes_held += bytes;
  return {memory, block};
}

void move_to_disk(const std::shared_ptr<void>& block, const std::string& folder) {
  auto* const owner = std::get_deleter<HostBlock>(block);
  if (owner == nullptr || !owner->is_large() || std::atomic_ref(owner->is_on_disk).exchange(true))
    return;
  require(!folder.empty(), "there is no cache folder; set TENON_CACHE_DIR");
  create_folders(folder);
  back_with_file(block.get(), owner->whole_page_bytes(), folder);
}

Blob Blob::copy_of(std::string_view bytes) {
  Blob blob{allocate_host(bytes.size()), bytes.size()};
  bytes.copy(static_cast<char*>(blob.memory.get()), bytes.size());
  return blob;
}

}  // namespace tenon

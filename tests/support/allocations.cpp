#include "support/allocations.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace tenon::testing {
namespace {

std::atomic<std::ptrdiff_t> blocks = 0;
std::atomic<std::size_t> bytes_held = 0;

void* allocate(std::size_t bytes, std::align_val_t alignment) noexcept {
  void* memory = nullptr;
  if ((refuses_allocation != nullptr && refuses_allocation(bytes)) ||
      posix_memalign(&memory, std::max(static_cast<std::size_t>(alignment), sizeof(void*)),
                     bytes) != 0)
    return nullptr;
  ++blocks;
  bytes_held += malloc_usable_size(memory);
  return memory;
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

void release(void* memory) noexcept {
  if (memory == nullptr) return;
  --blocks;
  bytes_held -= malloc_usable_size(memory);
  std::free(memory);
}

constexpr std::align_val_t usual{alignof(std::max_align_t)};

}  // namespace

bool (*refuses_allocation)(std::size_t) = nullptr;

std::ptrdiff_t live_blocks() { return blocks; }

std::size_t live_bytes() { return bytes_held; }

}  // namespace tenon::testing

// Sanitizers bring their own version of each form, so that none may be left to call the others.
using namespace tenon::testing;
using std::align_val_t, std::nothrow_t, std::size_t;

// clang-format off
void* operator new(size_t bytes) { return or_throw(allocate(bytes, usual)); }
void* operator new(size_t bytes, align_val_t to) { return or_throw(allocate(bytes, to)); }
void* operator new(size_t bytes, const nothrow_t&) noexcept { return allocate(bytes, usual); }
void* operator new(size_t bytes, align_val_t to, const nothrow_t&) noexcept { return allocate(bytes, to); }
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t) noexcept { release(memory); }
void operator delete(void* memory, align_val_t) noexcept { release(memory); }
void operator delete(void* memory, size_t, align_val_t) noexcept { release(memory); }
// clang-format on

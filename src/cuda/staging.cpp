#include "cuda/staging.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "base/os/system.h"
#include "base/os/threads.h"

namespace tenon::cuda {
namespace {

constexpr std::size_t part_bytes = 512 << 10;
constexpr std::size_t segment_bytes = 64 << 20;

std::size_t count_parts(std::size_t bytes) { return (bytes + part_bytes - 1) / part_bytes; }

/// Calls `after(part, thread)` on the thread that has copied that part. The caller's is 0.
void copy_in_parts(char* to, const char* from, std::size_t bytes,
                   const std::function<void(std::size_t, int)>& after) {
  // Finding it reads several files.
  static const int most_threads = std::min(available_processors(), 6);
  const std::size_t parts = count_parts(bytes);
  std::atomic<std::size_t> next = 0;
  run_together(std::min(most_threads, static_cast<int>(parts)), [&](int thread) {
    for (std::size_t part = next++; part < parts; part = next++) {
      const std::size_t offset = part * part_bytes;
      std::memcpy(to + offset, from + offset, std::min(part_bytes, bytes - offset));
      after(part, thread);
    }
  });
}

void transfer(void* to, const void* from, std::size_t bytes, CUstream stream) {
  check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), bytes, stream),
        "copy an input or output");
}

}  // namespace

char* Staging::reserve(std::size_t bytes) {
  if (drained_ == nullptr) drained_ = gpu_.create_event(CU_EVENT_DISABLE_TIMING);
  check(driver().cuEventSynchronize(drained_.get()), "wait for an input's copy");
  if (room_ < bytes) {
    const std::size_t room = std::min(std::max(bytes, 2 * room_), segment_bytes);
    void* block = nullptr;
    check(driver().cuMemHostAlloc(&block, room, 0), "allocate pinned host memory");
    buffer_ = gpu_.own(block, driver().cuMemFreeHost);
    room_ = room;
  }
  return static_cast<char*>(buffer_.get());
}

void Staging::upload_segment(char* to, const char* from, std::size_t bytes, CUstream stream) {
  char* const buffer = reserve(bytes);
  std::vector<std::atomic<bool>> is_ready(count_parts(bytes));
  std::size_t sent = 0;
  // Only the caller's thread has the context, and means the same by its default stream.
  const auto send_what_is_ready = [&] {
    std::size_t end = sent;
    while (end < bytes && is_ready[end / part_bytes]) end = std::min(end + part_bytes, bytes);
    if (end > sent) transfer(to + sent, buffer + sent, end - sent, stream);
    sent = end;
  };
  copy_in_parts(buffer, from, bytes, [&](std::size_t part, int thread) {
    is_ready[part] = true;
    if (thread == 0) send_what_is_ready();
  });
  send_what_is_ready();
  check(driver().cuEventRecord(drained_.get(), stream), "record a CUDA event");
}

void Staging::upload(void* to, const void* from, std::size_t bytes, CUstream stream) {
  for (std::size_t offset = 0; offset < bytes; offset += segment_bytes) {
    upload_segment(static_cast<char*>(to) + offset, static_cast<const char*>(from) + offset,
                   std::min(segment_bytes, bytes - offset), stream);
  }
}

void Staging::download(void* to, const void* from, std::size_t bytes, CUstream stream) {
  for (std::size_t offset = 0; offset < bytes; offset += segment_bytes) {
    const std::size_t length = std::min(segment_bytes, bytes - offset);
    char* const buffer = reserve(length);
    transfer(buffer, static_cast<const char*>(from) + offset, length, stream);
    check(driver().cuStreamSynchronize(stream), "finish the GPU's work");
    copy_in_parts(static_cast<char*>(to) + offset, buffer, length, [](std::size_t, int) {});
  }
}

}  // namespace tenon::cuda

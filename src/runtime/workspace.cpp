#include "runtime/workspace.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "runtime/guards.h"

namespace tenon::runtime {

Workspace::Workspace(std::shared_ptr<const Executable> whole, int threads, Progress report)
    : executable(std::move(whole)),
      queue(executable->backend->create_queue(threads)),
      progress(std::move(report)),
      has_guards(wants_guards()) {}

void Workspace::read(const Operand& operand, void* to) {
  if (operand.bytes == 0) return;
  if (operand.known != nullptr) {
    std::memcpy(to, operand.known.get(), operand.bytes);
    return;
  }
  if (operand.on_host) {
    if (operand.is_pinned && !capturing) {
      // A stream that has no work of its own would not wait for the default stream.
      make_usable({operand.data, nullptr, 1}, fence);
      queue->wait();
    }
    std::memcpy(to, operand.data, operand.bytes);
    return;
  }
  require(!capturing,
          "a shape or a branch depends on elements in GPU memory, so the run cannot be captured "
          "into a CUDA graph");
  queue->copy(to, operand.data, operand.bytes);
  queue->wait();
  queue->report_faults();
}

Operand Workspace::reserve(Buffer& buffer, const Dims* shape, std::size_t bytes) {
  Backend& backend = *executable->backend;
  if (buffer.memory == nullptr || buffer.bytes < bytes) {
    refuse_capture();
    // What has grown once tends to grow again, as a loop's state does.
    const std::size_t room = std::max(bytes, buffer.bytes + buffer.bytes / 4);
    buffer = {};  // Free the old block first: both may not fit.
    const std::size_t margin = has_guards ? guard_bytes : 0;
    const std::shared_ptr<void> block = backend.allocate(room + 2 * margin);
    buffer = {{block, static_cast<char*>(block.get()) + margin}, room};
  }
  keep_for_capture(buffer.memory);
  return local(buffer.memory.get(), shape, bytes);
}

Operand Workspace::local(const void* address, const Dims* shape, std::size_t bytes) const {
  return {address, shape, bytes, true, executable->backend->device() == cpu_device};
}

Operand Workspace::reserve_arena(std::size_t bytes) {
  // Guards lie on both sides of the arena, where the caller has left no room.
  if (lent_arena.data() == nullptr || has_guards || bytes == 0)
    return reserve(arena, nullptr, bytes);
  if (bytes <= lent_arena.size()) return local(lent_arena.data(), nullptr, bytes);
  if (!std::exchange(has_warned_of_lent_arena, true)) {
    log(Severity::warning,
        fmt::format("the run needs {} bytes of working memory on its device, from a multiple of {} "
                    "on, but was given {} such bytes; it allocates its own",
                    bytes, arena_alignment, lent_arena.size()));
  }
  return reserve(arena, nullptr, bytes);
}

Operand Workspace::make_usable(const Operand& operand, Buffer& buffer) {
  if (operand.usable_in_place) return operand;
  const Operand copy = reserve(buffer, operand.shape, operand.bytes);
  queue->copy(buffer.memory.get(), operand.data, operand.bytes);
  return copy;
}

void Workspace::keep_for_capture(const std::shared_ptr<const void>& resource) {
  if (capturing && std::ranges::find(captured, resource) == captured.end())
    captured.push_back(resource);
}

void Workspace::refuse_capture() const {
  require(!capturing, "run these shapes once before capturing them into a CUDA graph");
}

void Workspace::report_round(std::int64_t round, std::int64_t limit) {
  constexpr std::chrono::milliseconds interval(100);
  if (capturing) return;
  const auto now = std::chrono::steady_clock::now();
  if (next_report && now < *next_report) return;
  if (!std::exchange(next_report, now + interval)) return;
  // The host must not get far ahead of the device, or a cancelled loop would go on there.
  queue->wait();
  report(progress, "looping", round, limit);
}

}  // namespace tenon::runtime

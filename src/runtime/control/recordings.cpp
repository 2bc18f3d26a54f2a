#include "runtime/control/recordings.h"

#include <algorithm>
#include <utility>

namespace tenon::runtime {

void RecordedRounds::record(Workspace& workspace, const std::function<void()>& work) {
  const auto toggle = [&] {
    std::swap(resources, workspace.captured);
    workspace.capturing = !workspace.capturing;
  };
  toggle();
  try {
    recording = dynamic_cast<GpuQueue&>(*workspace.queue).record(work);
  } catch (...) {
    toggle();
    resources.clear();
    throw;
  }
  toggle();
}

std::pair<RecordedRounds&, bool> Recordings::find(const Dims& key) {
  constexpr std::size_t most_entries = 32;
  const auto found = std::ranges::find(entries_, key, &RecordedRounds::key);
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return {entries_.front(), false};
  }
  if (entries_.size() == most_entries) entries_.pop_back();
  return {entries_.emplace_front(RecordedRounds{key}), true};
}

void Recordings::follow(const Workspace& workspace) {
  if (std::exchange(arena_, workspace.arena.memory.get()) != arena_) entries_.clear();
}

}  // namespace tenon::runtime

#include "core/log.h"

#include <cstdio>
#include <mutex>

namespace tenon::compat {

struct Log::RecorderSlot {
  std::mutex mutex;
  std::shared_ptr<const Recorder> recorder;
};

Log::Log(Sink sink) : slot_(std::make_shared<RecorderSlot>()) {
  const auto state = std::make_shared<State>();
  state->sink = sink ? std::move(sink) : write_to_stderr;
  state->handler = [&sink = state->sink](tenon::Severity severity, std::string_view message) {
    sink(severity == tenon::Severity::warning ? Severity::warning
         : severity == tenon::Severity::info  ? Severity::info
                                              : Severity::verbose,
         std::string(message));
  };
  state_ = state;
}

Log Log::child() const {
  Log child = *this;
  child.slot_ = std::make_shared<RecorderSlot>();
  child.slot_->recorder = recorder();
  return child;
}

void Log::set_recorder(std::shared_ptr<const Recorder> recorder) {
  const std::lock_guard lock(slot_->mutex);
  slot_->recorder.swap(recorder);  // The old one calls the program as it goes, so after the lock.
}

std::shared_ptr<const Log::Recorder> Log::recorder() const {
  const std::lock_guard lock(slot_->mutex);
  return slot_->recorder;
}

void Log::error(const std::string& message) const {
  if (const std::shared_ptr<const Recorder> target = recorder()) target->record(message);
  state_->sink(Severity::error, message);
}

void Log::write_to_stderr(Severity severity, const std::string& message) {
  if (severity > Severity::warning) return;
  std::fprintf(stderr, "tenon: %s: %s\n", severity == Severity::warning ? "warning" : "error",
               message.c_str());
}

}  // namespace tenon::compat

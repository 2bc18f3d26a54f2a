#include "core/log.h"

#include <cstdio>

namespace tenon::compat {

Log::Log(Sink sink) {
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

void Log::write_to_stderr(Severity severity, const std::string& message) {
  if (severity > Severity::warning) return;
  std::fprintf(stderr, "tenon: %s: %s\n", severity == Severity::warning ? "warning" : "error",
               message.c_str());
}

}  // namespace tenon::compat

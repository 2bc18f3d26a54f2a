#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

#include "tenon/error.h"

namespace tenon {

enum class Severity { debug, info, warning };

using LogHandler = std::function<void(Severity, std::string_view message)>;

/// Sends the process's messages to `handler`, which may be called from any thread. An empty handler
/// restores the default: warnings go to stderr, and so does the rest if TENON_LOG is info or debug.
TENON_API void set_log_handler(LogHandler handler);

/// While it lives, the messages of the calling thread go to `handler`, which must outlive it, and
/// not to the process's handler.
class TENON_API LogScope {
 public:
  explicit LogScope(const LogHandler& handler);
  LogScope(const LogScope&) = delete;
  LogScope& operator=(const LogScope&) = delete;
  ~LogScope();

 private:
  const LogHandler* outer_;
};

/// Hears of long work on the calling thread. Throwing from it cancels the work.
using Progress = std::function<void(std::string_view phase, std::size_t done, std::size_t total)>;

}  // namespace tenon

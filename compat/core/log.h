#pragma once

#include <functional>
#include <memory>
#include <string>

#include "tenon/log.h"

namespace tenon::compat {

/// A handle to a program's logger. Copies share it.
class TENON_API Log {
 public:
  /// Numbered as ILogger::Severity is.
  enum class Severity { internal_error, error, warning, info, verbose };
  using Sink = std::function<void(Severity, const std::string& message)>;

  /// Without a sink, warnings and errors go to stderr.
  explicit Log(Sink sink = {});
  static void write_to_stderr(Severity severity, const std::string& message);

  void error(const std::string& message) const { state_->sink(Severity::error, message); }
  void warning(const std::string& message) const { state_->sink(Severity::warning, message); }
  void info(const std::string& message) const { state_->sink(Severity::info, message); }
  void verbose(const std::string& message) const { state_->sink(Severity::verbose, message); }

  /// Brings Tenon's own messages here, for as long as the result lives.
  LogScope capture() const { return LogScope(state_->handler); }

 private:
  struct State {
    Sink sink;
    LogHandler handler;
  };

  std::shared_ptr<const State> state_;
};

}  // namespace tenon::compat

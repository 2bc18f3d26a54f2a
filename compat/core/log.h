#pragma once

#include <functional>
#include <memory>
#include <string>

#include "tenon/log.h"

namespace tenon::compat {

/// A handle to a program's logger and error recorder. Copies share them.
class TENON_API Log {
 public:
  /// Numbered as ILogger::Severity is.
  enum class Severity { internal_error, error, warning, info, verbose };
  using Sink = std::function<void(Severity, const std::string& message)>;

  /// Hears of errors, as the sink does.
  class TENON_API Recorder {
   public:
    virtual ~Recorder() = default;
    virtual void record(const std::string& message) const = 0;
  };

  /// Without a sink, warnings and errors go to stderr.
  explicit Log(Sink sink = {});
  static void write_to_stderr(Severity severity, const std::string& message);

  /// For a new object, which starts with this one's recorder but can be given its own.
  Log child() const;
  void set_recorder(std::shared_ptr<const Recorder> recorder);
  std::shared_ptr<const Recorder> recorder() const;

  void error(const std::string& message) const;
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

  struct RecorderSlot;

  std::shared_ptr<const State> state_;
  std::shared_ptr<RecorderSlot> slot_;
};

}  // namespace tenon::compat

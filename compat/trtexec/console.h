// Lines in trtexec's form: I and V go to stdout, W and E to stderr.
#pragma once

#include <string>

#include "core/error.h"
#include "core/log.h"

namespace tenon::compat::trtexec {

void set_verbose(bool verbose);
void print_line(Log::Severity severity, const std::string& text);
/// For the messages of the builder and the runtime.
Log library_log();

template <class... Args>
void say(fmt::format_string<Args...> format, Args&&... args) {
  print_line(Log::Severity::info, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  print_line(Log::Severity::warning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tenon::compat::trtexec

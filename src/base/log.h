#pragma once

#include <string_view>

#include "tenon/log.h"

namespace tenon {

void log(Severity severity, std::string_view message);

inline void report(const Progress& progress, std::string_view phase, std::size_t done,
                   std::size_t total) {
  if (progress) progress(phase, done, total);
}

}  // namespace tenon

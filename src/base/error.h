#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "tenon/error.h"

namespace tenon {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(format, std::forward<Args>(args)...);
}

/// Runs `work`, and puts `describe()` in front of the message of an Error that it throws.
template <class Describe, class Work>
decltype(auto) with_context(const Describe& describe, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(std::string(describe()) + ": " + error.what());
  }
}

}  // namespace tenon

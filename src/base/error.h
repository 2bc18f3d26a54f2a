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

/// Memory or one of Tenon's limits has run out. Code that works around a faulty part of a model
/// must let this pass.
class Exhausted : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void exhausted(fmt::format_string<Args...> format, Args&&... args) {
  throw Exhausted(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `work`, and puts `describe()` in front of the message of an Error that it throws.
template <class Describe, class Work>
decltype(auto) with_context(const Describe& describe, const Work& work) {
  try {
    return work();
  } catch (const Exhausted& error) {
    throw Exhausted(std::string(describe()) + ": " + error.what());
  } catch (const Error& error) {
    throw Error(std::string(describe()) + ": " + error.what());
  }
}

}  // namespace tenon

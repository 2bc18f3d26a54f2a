// Failures are tenon::Error here too. Each front end turns them into TensorRT's logged nulls.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "tenon/tensor.h"

namespace tenon::compat {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(format, std::forward<Args>(args)...);
}

/// "1x3x-1", as TensorRT's tools write shapes.
inline std::string dims_text(const Dims& dims) {
  std::string text;
  for (const std::int64_t size : dims) text += (text.empty() ? "" : "x") + std::to_string(size);
  return dims.empty() ? "scalar" : text;
}

/// "'a', 'b'" for anything with names.
template <class Items>
std::string names_text(const Items& items) {
  std::string text;
  for (const auto& item : items) text += fmt::format("{}'{}'", text.empty() ? "" : ", ", item.name);
  return text;
}

}  // namespace tenon::compat

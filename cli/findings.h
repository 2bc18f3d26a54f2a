#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/doctor.h"

namespace tenon::cli {

/// In the order of Finding::Status.
inline constexpr std::array<std::string_view, 4> status_names{"ok", "absent", "warning", "error"};

inline std::string_view status_name(Finding::Status status) {
  return status_names.at(static_cast<std::size_t>(status));
}

/// A fact on which two machines differ. A side that lacks it is empty.
struct Difference {
  std::string topic;
  std::string fact;
  std::string here;
  std::string there;
};

}  // namespace tenon::cli

#pragma once

#include <cstdlib>
#include <string>

namespace tenon::cuda {

/// Temporary, for one round of measurements.
inline int knob(const std::string& name, int usual) {
  const char* text = std::getenv(("TENON_X_" + name).c_str());
  return text != nullptr ? std::atoi(text) : usual;
}

}  // namespace tenon::cuda

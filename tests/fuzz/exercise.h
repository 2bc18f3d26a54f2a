#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

#include "tenon/tenon.h"

extern "C" {
int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);
}

namespace tenon::testing {

inline std::string_view view_of(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Plans and runs the engine that `open` gives, at several shapes. Any step may be refused. The
/// process ends if one reports an internal error, or if the engine does not load once it is saved.
void exercise(const std::function<Engine()>& open);

}  // namespace tenon::testing

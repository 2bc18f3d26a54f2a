#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tenon {

/// XXH3, 64 bits.
std::uint64_t checksum(std::string_view bytes);

/// The checksum of bytes that come in pieces.
class RunningChecksum {
 public:
  RunningChecksum();
  void add(std::string_view bytes);
  std::uint64_t value() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// XXH3, 128 bits, as hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace tenon

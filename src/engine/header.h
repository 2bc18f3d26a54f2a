#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/hash.h"

namespace tenon::engine {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian");

/// The first byte and the line ending give away a transfer in text mode.
inline constexpr std::string_view signature = "\x89TENON\r\n";
inline constexpr std::size_t section_alignment = 4096;
inline constexpr std::size_t weight_alignment = 256;

/// The start of the file. The description follows, padded with zeros up to the weights.
struct Header {
  std::array<char, 8> signature{};
  std::uint32_t version = 0;
  std::uint32_t reserved = 0;
  std::uint64_t description_bytes = 0;
  std::uint64_t weights_offset = 0;
  std::uint64_t weights_bytes = 0;
  /// Of everything between the header and the weights.
  std::uint64_t description_checksum = 0;
  std::uint64_t weights_checksum = 0;
  /// Of the fields above.
  std::uint64_t header_checksum = 0;

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof(Header)}; }
  std::uint64_t own_checksum() const {
    return checksum(bytes().substr(0, offsetof(Header, header_checksum)));
  }
};

static_assert(sizeof(Header) == 64);

}  // namespace tenon::engine

#include "base/text.h"

#include <fmt/core.h>

#include <bit>

namespace tenon {
namespace {

/// The length of the UTF-8 character that starts `text`, or 0 if it is malformed.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  std::uint32_t code = lead & (0xFFU >> (length + 1));
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  const std::uint32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return code >= least && code <= 0x10FFFF && !surrogate ? length : 0;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string quote(std::string_view name) {
  std::string text = "'";
  while (!name.empty()) {
    const auto lead = static_cast<unsigned char>(name[0]);
    const std::size_t length = lead < 0x20 || lead == 0x7F ? 0 : character_length(name);
    text += length == 0 ? fmt::format("\\x{:02x}", lead) : std::string(name.substr(0, length));
    name.remove_prefix(length == 0 ? 1 : length);
  }
  return text + "'";
}

std::string to_string(const Dims& dims) {
  return "[" + join(dims, ", ", [](std::int64_t dim) { return std::to_string(dim); }) + "]";
}

}  // namespace tenon

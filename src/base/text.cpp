#include "base/text.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace tenon {
namespace {

struct Character {
  utf8proc_int32_t code;
  /// 0 if it is malformed.
  std::size_t length;
};

Character first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  return {code, static_cast<std::size_t>(std::max<utf8proc_ssize_t>(length, 0))};
}

std::string map_characters(std::string_view text, utf8proc_int32_t (*map)(utf8proc_int32_t)) {
  std::string mapped;
  while (!text.empty()) {
    const Character character = first_character(text);
    std::array<utf8proc_uint8_t, 4> bytes{static_cast<utf8proc_uint8_t>(text[0])};
    const utf8proc_ssize_t length =
        character.length == 0 ? 1 : utf8proc_encode_char(map(character.code), bytes.data());
    mapped.append(bytes.begin(), bytes.begin() + length);
    text.remove_prefix(std::max<std::size_t>(character.length, 1));
  }
  return mapped;
}

/// Levenshtein's.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 0; i < b.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == b[i] ? 0 : 1);
      diagonal = std::exchange(row[i + 1], std::min({replaced, row[i] + 1, row[i + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = first_character(text).length;
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string lower_case(std::string_view text) { return map_characters(text, utf8proc_tolower); }

std::string upper_case(std::string_view text) { return map_characters(text, utf8proc_toupper); }

std::string quote(std::string_view name) {
  std::string text = "'";
  while (!name.empty()) {
    const auto lead = static_cast<unsigned char>(name[0]);
    const std::size_t length = lead < 0x20 || lead == 0x7F ? 0 : first_character(name).length;
    text += length == 0 ? fmt::format("\\x{:02x}", lead) : std::string(name.substr(0, length));
    name.remove_prefix(length == 0 ? 1 : length);
  }
  return text + "'";
}

std::string suggestion(std::string_view given, const std::vector<std::string>& names) {
  const auto comparable = [](std::string_view name) { return lower_case(name.substr(0, 256)); };
  const auto distance = [&](const std::string& name) {
    return edit_distance(comparable(given), comparable(name));
  };
  const auto best = std::ranges::min_element(names, {}, distance);
  if (best == names.end() || 2 * distance(*best) > std::max(given.size(), best->size())) return "";
  return fmt::format("; did you mean {}?", quote(*best));
}

std::string to_string(const Dims& dims) {
  return "[" + join(dims, ", ", [](std::int64_t dim) { return std::to_string(dim); }) + "]";
}

}  // namespace tenon

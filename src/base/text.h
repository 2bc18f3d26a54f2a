#pragma once

#include <string>
#include <string_view>

#include "tenon/tensor.h"

namespace tenon {

/// A user's name in quotes, with control characters and invalid UTF-8 escaped.
std::string quote(std::string_view name);

bool is_utf8(std::string_view text);

// By Unicode's simple mappings, in no locale. Bytes that are not UTF-8 stay as they are.
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

/// "; did you mean 'images'?" if one of `names` is close to `given`, and otherwise nothing.
std::string suggestion(std::string_view given, const std::vector<std::string>& names);

template <class Range, class ToText>
std::string join(const Range& items, std::string_view separator, const ToText& to_text) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text.append(before).append(to_text(item));
    before = separator;
  }
  return text;
}

template <class Range>
std::string join(const Range& texts, std::string_view separator) {
  return join(texts, separator, [](const auto& text) { return text; });
}

/// "[1, 3, 8]"
std::string to_string(const Dims& dims);

}  // namespace tenon

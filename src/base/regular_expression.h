#pragma once

#include <memory>
#include <string_view>

namespace re2 {
class RE2;
}

namespace tenon {

/// A regular expression in RE2's syntax. Matching takes linear time and no stack, whatever a model
/// asks for.
class RegularExpression {
 public:
  explicit RegularExpression(std::string_view text);

  bool matches_all_of(std::string_view text) const;

 private:
  std::shared_ptr<const re2::RE2> compiled_;
};

}  // namespace tenon

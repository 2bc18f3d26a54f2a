#include "base/regular_expression.h"

#include <re2/re2.h>

#include "base/error.h"
#include "base/text.h"

namespace tenon {

RegularExpression::RegularExpression(std::string_view text)
    : compiled_(std::make_shared<const re2::RE2>(std::string(text), re2::RE2::Quiet)) {
  require(compiled_->ok(), "the pattern {} is not valid: {}", quote(text), compiled_->error());
}

bool RegularExpression::matches_all_of(std::string_view text) const {
  return re2::RE2::FullMatch({text.data(), text.size()}, *compiled_);
}

}  // namespace tenon

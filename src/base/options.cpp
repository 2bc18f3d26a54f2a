#include "tenon/options.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace tenon {
namespace {

constexpr std::array<std::string_view, 6> precision_names = {"fp32", "tf32", "fp16",
                                                             "bf16", "int8", "fp8"};

}  // namespace

std::string_view name_of(Precision precision) {
  const auto index = static_cast<std::size_t>(precision);
  require(index < precision_names.size(), "{} is not a precision", index);
  return precision_names[index];
}

Precision parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(precision_names, name);
  require(found != precision_names.end(), "the precision {} is not supported; use one of {}",
          quote(name), join(precision_names, ", "));
  return static_cast<Precision>(found - precision_names.begin());
}

}  // namespace tenon

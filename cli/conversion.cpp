#include "conversion.h"

#include <fmt/core.h>

#include <cmath>

#include "console.h"

namespace tenon::cli {
namespace {

bool is_kind(DType dtype, std::string_view kind) {
  return name_of(dtype).find(kind) != std::string_view::npos;
}

}  // namespace

Tensor converted_for(const TensorInfo& input, const Tensor& given) {
  const auto both_are = [&](std::string_view kind) {
    return is_kind(input.dtype, kind) && is_kind(given.dtype(), kind);
  };
  const bool are_floats = both_are("float");
  if (given.dtype() == input.dtype || !(are_floats || both_are("int"))) return given;
  Tensor converted = given.cast(input.dtype);
  const Tensor before = given.cast(DType::float64);
  const Tensor after = converted.cast(DType::float64);
  for (std::int64_t i = 0; i < given.size(); ++i) {
    const double was = before.data<double>()[i];
    const double is = after.data<double>()[i];
    if (are_floats ? std::isfinite(was) && !std::isfinite(is) : was != is)
      throw Error(fmt::format("input '{}' must be {}, but is {} and holds {}, which does not fit",
                              printable(input.name), name_of(input.dtype), name_of(given.dtype()),
                              was));
  }
  print_note(fmt::format("converted input '{}' from {} to {}", printable(input.name),
                         name_of(given.dtype()), name_of(input.dtype)));
  return converted;
}

}  // namespace tenon::cli

#include "api/check/deviation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/elements.h"
#include "base/text.h"

namespace tenon::checking {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Deviation compare_reals(const Tensor& found, const Tensor& expected) {
  // Masks this large would hide every other element in the norm.
  constexpr double least_mask = 1e8;
  const std::vector<double> ours = elements_of<double>(found);
  const std::vector<double> right = elements_of<double>(expected);
  long double squared_error = 0;
  long double squared_norm = 0;
  std::size_t not_finite = 0;
  std::size_t lost_infinities = 0;
  for (std::size_t i = 0; i < right.size(); ++i) {
    if (std::isnan(right[i]) || (ours[i] == right[i] && std::fabs(right[i]) >= least_mask))
      continue;
    if (std::isinf(right[i])) {
      ++lost_infinities;
    } else if (!std::isfinite(ours[i])) {
      ++not_finite;
    } else {
      const long double difference = static_cast<long double>(ours[i]) - right[i];
      squared_error += difference * difference;
      squared_norm += static_cast<long double>(right[i]) * right[i];
    }
  }
  if (not_finite > 0)
    return {infinity, "",
            fmt::format("is NaN or infinite in {} of {} elements where the reference is finite",
                        not_finite, right.size())};
  if (lost_infinities > 0)
    return {infinity, "",
            fmt::format("differs in {} of {} elements where the reference is infinite",
                        lost_infinities, right.size())};
  const auto error =
      static_cast<double>(std::sqrt(squared_error / (squared_norm > 0 ? squared_norm : 1)));
  return {error, "", fmt::format("has a relative error of {:.2g}", error)};
}

Deviation compare_integers(const Tensor& found, const Tensor& expected) {
  const Dims ours = elements_of<std::int64_t>(found);
  const Dims right = elements_of<std::int64_t>(expected);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < right.size(); ++i) wrong += ours[i] != right[i] ? 1 : 0;
  return {wrong == 0 ? 0 : static_cast<double>(wrong) / static_cast<double>(right.size()), "",
          fmt::format("differs in {} of {} elements", wrong, right.size())};
}

Deviation compare(const Tensor& found, const Tensor& expected) {
  const DType dtype = expected.dtype();
  if (found.dtype() != dtype || found.shape() != expected.shape())
    return {infinity, "",
            fmt::format("is {}{}, but the reference is {}{}", name_of(found.dtype()),
                        to_string(found.shape()), name_of(dtype), to_string(expected.shape()))};
  if (is_float(dtype) || is_compact(dtype)) return compare_reals(found, expected);
  if (is_integer(dtype) || dtype == DType::boolean) return compare_integers(found, expected);
  return {0, "", "is not numeric, and so not compared"};
}

}  // namespace

Deviation deviation_of(const std::string& name, const Tensor& found, const Tensor& expected) {
  const Deviation deviation = compare(found, expected);
  return {deviation.error, name, quote(name) + " " + deviation.text};
}

bool holds_nan_or_infinity(const Tensor& tensor) {
  return is_float(tensor.dtype()) &&
         !std::ranges::all_of(elements_of<double>(tensor),
                              [](double value) { return std::isfinite(value); });
}

}  // namespace tenon::checking

// Arithmetic on sizes that come from users: overflow is an error, never a wrap.
#pragma once

#include <cstdint>
#include <span>

#include "base/error.h"

namespace tenon {

inline std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "the size {} + {} does not fit in 64 bits", a, b);
  return sum;
}

inline std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  require(!__builtin_mul_overflow(a, b, &result), "the size {} x {} does not fit in 64 bits", a, b);
  return result;
}

inline std::int64_t product(std::span<const std::int64_t> factors) {
  std::int64_t result = 1;
  for (const std::int64_t factor : factors) result = checked_multiply(result, factor);
  return result;
}

inline std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  require(b != 0, "a size is divided by zero");
  if (b == -1) return checked_multiply(a, -1);
  return a / b - ((a % b != 0 && (a < 0) != (b < 0)) ? 1 : 0);
}

inline std::int64_t ceil_divide(std::int64_t a, std::int64_t positive) {
  return floor_divide(checked_add(a, positive - 1), positive);
}

inline std::size_t round_up(std::size_t value, std::size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace tenon

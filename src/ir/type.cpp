#include "ir/type.h"

#include <algorithm>

#include "base/elements.h"
#include "base/error.h"

namespace tenon::ir {

Type Type::of(const Tensor& value) {
  Type type{value.dtype(), to_shape(value.shape()), value};
  if (type.can_hold_sizes() && type.dtype != DType::uint64) {
    for (const std::int64_t number : elements_of<std::int64_t>(value))
      type.elements.emplace_back(number);
  }
  return type;
}

bool Type::is_small() const {
  std::int64_t count = 1;
  for (const Size& size : shape) {
    if (!size.is_number() || size.number() > max_shape_elements) return false;
    count *= size.number();
    if (count > max_shape_elements) return false;
  }
  return true;
}

bool Type::can_hold_sizes() const {
  return (is_integer(dtype) || dtype == DType::boolean) && is_small();
}

Elements Type::sizes() const {
  if (!can_hold_sizes()) {
    fail(
        "sizes must be integers, at most {} and of a number known when the engine is built, but "
        "the operand is {}",
        max_shape_elements, to_string(*this));
  }
  return elements.empty() ? Elements(count().number()) : elements;
}

std::optional<double> Type::scalar() const {
  if (!value || value->size() != 1) return std::nullopt;
  return elements_of<double>(*value)[0];
}

std::string to_string(const Type& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

}  // namespace tenon::ir

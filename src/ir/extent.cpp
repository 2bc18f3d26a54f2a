#include "ir/extent.h"

#include "base/error.h"

namespace tenon {
namespace {

using ir::Size;

template <class Operation>
Extent combine(const Extent& a, const Extent& b, const Operation& operation) {
  Extent::State result{operation(a.state().size, b.state().size), {}};
  const std::optional<Extent::Hints> left = a.hints();
  const std::optional<Extent::Hints> right = b.hints();
  if (!left || !right) return Extent(result);
  try {
    result.hints = {operation(left->min, right->min).number(),
                    operation(left->opt, right->opt).number(),
                    operation(left->max, right->max).number()};
  } catch (const Error&) {
    // A hinted shape that cannot run does not keep the others from running.
  }
  return Extent(result);
}

}  // namespace

Extent::Extent(std::int64_t number) : Extent(State{number, {}}) {}

Extent::Extent(const State& state) : state_(std::make_shared<const State>(state)) {}

std::optional<std::int64_t> Extent::number() const {
  return state_->size.is_number() ? std::optional(state_->size.number()) : std::nullopt;
}

std::optional<Extent::Hints> Extent::hints() const {
  if (const std::optional<std::int64_t> fixed = number()) return Hints{*fixed, *fixed, *fixed};
  return state_->hints;
}

Extent Extent::operator+(const Extent& other) const {
  return combine(*this, other, std::plus<Size>());
}

Extent Extent::operator-(const Extent& other) const {
  return combine(*this, other, std::minus<Size>());
}

Extent Extent::operator*(const Extent& other) const {
  return combine(*this, other, std::multiplies<Size>());
}

Extent Extent::operator/(const Extent& other) const {
  return combine(*this, other, [](const Size& a, const Size& b) { return ir::floor_divide(a, b); });
}

Extent Extent::at_least(const Extent& other) const { return combine(*this, other, ir::maximum); }

Extent Extent::at_most(const Extent& other) const { return combine(*this, other, ir::minimum); }

}  // namespace tenon

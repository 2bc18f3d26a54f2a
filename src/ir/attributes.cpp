#include "ir/attributes.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace tenon::ir {

template <class T>
const T& Attributes::get(std::string_view name) const {
  const auto found = entries_.find(name);
  const T* value = found == entries_.end() ? nullptr : std::get_if<T>(&found->second);
  require(value != nullptr, "the attribute {} is missing or of the wrong kind", name);
  return *value;
}

std::int64_t Attributes::integer(std::string_view name) const { return get<std::int64_t>(name); }

double Attributes::real(std::string_view name) const { return get<double>(name); }

const std::string& Attributes::text(std::string_view name) const { return get<std::string>(name); }

const Dims& Attributes::integers(std::string_view name) const { return get<Dims>(name); }

const Body& Attributes::body(std::string_view name) const { return get<Body>(name); }

int Attributes::position(std::string_view name,
                         std::initializer_list<std::string_view> names) const {
  const auto* found = std::ranges::find(names, text(name));
  if (found == names.end())
    fail("{} = {} is not supported; the choices are {}", name, quote(text(name)),
         join(names, ", "));
  return static_cast<int>(found - names.begin());
}

Attributes Attributes::with(const std::string& name, Attribute value) const {
  Attributes copy = *this;
  copy.set(name, std::move(value));
  return copy;
}

std::string Attributes::to_string() const {
  return join(entries_, " ", [](const Map::value_type& entry) {
    const auto& [name, value] = entry;
    if (const auto* number = std::get_if<std::int64_t>(&value))
      return fmt::format("{}={}", name, *number);
    if (const auto* number = std::get_if<double>(&value))
      return fmt::format("{}={}", name, *number);
    if (const auto* text = std::get_if<std::string>(&value)) return name + "=" + quote(*text);
    if (const auto* body = std::get_if<Body>(&value))
      return fmt::format("{}={}", name, static_cast<const void*>(body->get()));
    return name + "=" + tenon::to_string(std::get<Dims>(value));
  });
}

}  // namespace tenon::ir

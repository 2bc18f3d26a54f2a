#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "tenon/tensor.h"

namespace tenon::ir {

class Graph;

/// A graph that a node runs. It reads nothing but its own inputs and constants.
using Body = std::shared_ptr<const Graph>;

/// An alternative that is never used. Without one like it, libstdc++ 12 takes it that a variant of
/// its own containers always has a value, and crashes if copying it runs out of memory.
struct VariantGuard {
  std::string not_trivial;
};

using Attribute = std::variant<std::int64_t, double, std::string, Dims, Body, VariantGuard>;

/// A node's settings. Reading one that is missing or of another kind throws, so that type rules
/// validate engine files as a matter of course.
class Attributes {
 public:
  using Map = std::map<std::string, Attribute, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> entries) : entries_(entries) {}

  bool has(std::string_view name) const { return entries_.contains(name); }
  std::int64_t integer(std::string_view name) const;
  /// False if missing.
  bool flag(std::string_view name) const { return has(name) && integer(name) != 0; }
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Dims& integers(std::string_view name) const;
  const Body& body(std::string_view name) const;

  /// The position of a text attribute among `names`, as the enumeration that mirrors them.
  template <class Enum>
  Enum choice(std::string_view name, std::initializer_list<std::string_view> names) const {
    return static_cast<Enum>(position(name, names));
  }

  void set(const std::string& name, Attribute value) { entries_[name] = std::move(value); }
  void erase(const std::string& name) { entries_.erase(name); }
  Attributes with(const std::string& name, Attribute value) const;
  const Map& entries() const { return entries_; }

  /// Exact: equal texts mean equal attributes.
  std::string to_string() const;

 private:
  template <class T>
  const T& get(std::string_view name) const;
  int position(std::string_view name, std::initializer_list<std::string_view> names) const;

  Map entries_;
};

}  // namespace tenon::ir

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tenon/tensor.h"

namespace tenon::ir {

struct Term;
struct Atom;

/// An integer that may depend on symbols, which stand for sizes known only at run time and are
/// never negative. It is kept as a canonical polynomial, so that `==` is a proof of equality.
/// A plain number allocates nothing: type rules run on numbers whenever a shape is planned.
class Size {
 public:
  using SymbolId = std::uint64_t;

  Size(std::int64_t number = 0) : constant_(number) {}  // NOLINT(google-explicit-constructor)
  /// A symbol equal to no other. The name is only for people.
  static Size fresh(std::string name = {});

  bool is_number() const { return terms_ == nullptr; }
  /// Throws unless is_number().
  std::int64_t number() const;
  /// The id, if this is one symbol and nothing more.
  std::optional<SymbolId> symbol() const;
  /// A lone symbol's name, or else empty.
  std::string name() const;
  /// True only where it can be proved; likewise below.
  bool is_nonnegative() const;
  bool is_multiple_of(std::int64_t factor) const;
  bool all_symbols(const std::function<bool(SymbolId)>& test) const;

  bool operator==(const Size& other) const;
  Size operator+(const Size& other) const;
  Size operator-(const Size& other) const;
  Size operator*(const Size& other) const;

  /// Appends a postfix program that computes this size. `operand` numbers the symbols.
  void encode(const std::function<std::int64_t(SymbolId)>& operand, Dims& program) const;
  /// Runs a program, which need not be trusted, and returns the sizes it leaves on the stack.
  static std::vector<Size> decode(const Dims& program, std::span<const Size> operands);

  std::string to_string() const;

 private:
  friend struct SizeAlgebra;

  std::int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

Size floor_divide(const Size& a, const Size& b);
Size ceil_divide(const Size& a, std::int64_t positive);
Size minimum(const Size& a, const Size& b);
Size maximum(const Size& a, const Size& b);
/// The size that `a` and `b` broadcast to. Throws if they are numbers that cannot.
Size broadcast(const Size& a, const Size& b);
/// False only if the two certainly differ.
bool may_equal(const Size& a, const Size& b);

using Shape = std::vector<Size>;

Shape to_shape(const Dims& dims);
/// Throws unless is_static(shape).
Dims to_dims(const Shape& shape);
/// With -1 for each size that is not a number.
Dims known_dims(const Shape& shape);
bool is_static(const Shape& shape);
Size product(std::span<const Size> sizes);
Shape broadcast(const Shape& a, const Shape& b);
std::string to_string(const Shape& shape);

}  // namespace tenon::ir

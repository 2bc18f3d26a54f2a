// PTX's types.
#pragma once

#include <string_view>

#include "machine.h"

namespace emulator {

struct Type {
  enum Kind { unsigned_integer, signed_integer, f16, bf16, tf32, f32, f64, e4m3, e5m2 };

  explicit Type(std::string_view name);

  bool is_float() const { return kind > signed_integer; }
  Word mask() const { return ~Word{0} >> (64 - bits); }
  /// An integer's low bits, extended by its sign or by zeros.
  Word extend(Word word) const {
    const int spare = 64 - bits;
    return kind == signed_integer ? Word(std::int64_t(word << spare) >> spare) : word & mask();
  }
  /// The value of the element in the low bits.
  double decode(Word word) const;
  /// A float's nearest element; ties go to even.
  Word encode(double value) const;
  /// A float's largest finite value.
  double largest() const;

  Kind kind = unsigned_integer;
  /// Of one element.
  int bits = 1;
  /// Elements in a register.
  int count = 1;
};

/// Makes an instruction round as the statement's .rz, .rm or .rp says.
Instruction with_rounding(const Statement& statement, Instruction instruction);

}  // namespace emulator

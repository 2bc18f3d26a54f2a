#include "numbers.h"

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

namespace emulator {
namespace {

/// A float of fewer bits than float32's.
struct Narrow {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity = true;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  Word not_a_number() const { return (Word{1} << (exponent_bits + fraction_bits)) - 1; }
  Word infinity() const { return not_a_number() >> fraction_bits << fraction_bits; }
  Word largest() const { return (has_infinity ? infinity() : not_a_number()) - 1; }

  double decode(Word word) const {
    const Word size = word & not_a_number();
    const double sign = word >> (exponent_bits + fraction_bits) & 1 ? -1 : 1;
    if (has_infinity && size == infinity()) return sign * std::numeric_limits<double>::infinity();
    if (size > largest()) return std::numeric_limits<double>::quiet_NaN();
    const int exponent = std::max(static_cast<int>(size >> fraction_bits), 1);
    const Word digits = size - (Word(exponent - 1) << fraction_bits);
    return sign * std::ldexp(static_cast<double>(digits), exponent - bias() - fraction_bits);
  }

  Word encode(double value) const {
    if (std::isnan(value)) return not_a_number();
    const int exponent = std::clamp(std::ilogb(value), 1 - bias(), bias() + 2);
    const double digits = std::fabs(std::nearbyint(std::ldexp(value, fraction_bits - exponent)));
    const Word size = (Word(exponent + bias() - 1) << fraction_bits) + Word(std::min(digits, 1e9));
    const Word sign = std::signbit(value) ? not_a_number() + 1 : 0;
    return sign | std::min(size, largest() + 1);
  }
};

Narrow narrow_of(Type::Kind kind) {
  if (kind == Type::e4m3) return {4, 3, false};
  if (kind == Type::e5m2) return {5, 2};
  if (kind == Type::f16) return {5, 10};
  return {8, kind == Type::bf16 ? 7 : 10};
}

double decode_half(Word word) {
  static const std::vector<float> values = [] {
    std::vector<float> all(1 << 16);
    for (Word bits = 0; bits < all.size(); ++bits)
      all[bits] = static_cast<float>(narrow_of(Type::f16).decode(bits));
    return all;
  }();
  return values[word & 0xFFFF];
}

}  // namespace

Type::Type(std::string_view name) {
  if (name == "pred") return;
  if (name.ends_with("x2")) count = 2, name.remove_suffix(2);
  const std::map<std::string_view, Kind> floats{{"f16", f16},  {"bf16", bf16}, {"tf32", tf32},
                                                {"f32", f32},  {"f64", f64},   {"e4m3", e4m3},
                                                {"e5m2", e5m2}};
  if (floats.contains(name)) kind = floats.at(name);
  if (name[0] == 's') kind = signed_integer;
  bits = name[0] == 'e' ? 8 : std::stoi(std::string(name.substr(name.find_first_of("123468"))));
}

double Type::decode(Word word) const {
  switch (kind) {
    case unsigned_integer: return static_cast<double>(extend(word));
    case signed_integer: return static_cast<double>(static_cast<std::int64_t>(extend(word)));
    case f16: return decode_half(word);
    case bf16: return from_word<float>(word << 16);
    case tf32: return from_word<float>(word >> 13 << 13);
    case f32: return from_word<float>(word);
    case f64: return from_word<double>(word);
    default: return narrow_of(kind).decode(word);
  }
}

Word Type::encode(double value) const {
  if (kind == f64) return to_word(value);
  if (kind == f32) return to_word(static_cast<float>(value));
  return narrow_of(kind).encode(value) << (kind == tf32 ? 13 : 0);
}

double Type::largest() const { return narrow_of(kind).decode(narrow_of(kind).largest()); }

Instruction with_rounding(const Statement& statement, Instruction instruction) {
  const auto has = [&](const std::string& mode) {
    return statement.has(mode) || statement.has(mode + "i");
  };
  const int mode = has("rz")   ? FE_TOWARDZERO
                   : has("rm") ? FE_DOWNWARD
                   : has("rp") ? FE_UPWARD
                               : FE_TONEAREST;
  if (mode == FE_TONEAREST) return instruction;
  return {[mode, action = std::move(instruction.action)](Warp& warp, Mask mask) {
    std::fesetround(mode);
    const Flow flow = action(warp, mask);
    std::fesetround(FE_TONEAREST);
    return flow;
  }};
}

}  // namespace emulator

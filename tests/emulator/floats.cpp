// Floating-point arithmetic. The approximate instructions are as exact as the others.
#include <algorithm>
#include <cmath>

#include "numbers.h"

namespace emulator {
namespace {

using Function = double (*)(double, double, double);

double least(double a, double b, double) {
  return a == b ? (std::signbit(a) ? a : b) : std::fmin(a, b);
}
double most(double a, double b, double) { return -least(-a, -b, 0); }

/// Null if it is none of these.
Function function_named(const std::string& name) {
  static const std::map<std::string, Function> functions{
      {"add", [](double a, double b, double) { return a + b; }},
      {"sub", [](double a, double b, double) { return a - b; }},
      {"mul", [](double a, double b, double) { return a * b; }},
      {"div", [](double a, double b, double) { return a / b; }},
      {"fma", [](double a, double b, double c) { return std::fma(a, b, c); }},
      {"mad", [](double a, double b, double c) { return std::fma(a, b, c); }},
      {"neg", [](double a, double, double) { return -a; }},
      {"abs", [](double a, double, double) { return std::fabs(a); }},
      {"copysign", [](double a, double b, double) { return std::copysign(b, a); }},
      {"rcp", [](double a, double, double) { return 1 / a; }},
      {"sqrt", [](double a, double, double) { return std::sqrt(a); }},
      {"rsqrt", [](double a, double, double) { return 1 / std::sqrt(a); }},
      {"sin", [](double a, double, double) { return std::sin(a); }},
      {"cos", [](double a, double, double) { return std::cos(a); }},
      {"lg2", [](double a, double, double) { return std::log2(a); }},
      {"ex2", [](double a, double, double) { return std::exp2(a); }},
      {"tanh", [](double a, double, double) { return std::tanh(a); }},
      {"min", least},
      {"max", most},
  };
  return functions.contains(name) ? functions.at(name) : nullptr;
}

/// What the modifiers do to a value.
struct Limits {
  Limits(const Statement& s, Type type)
      : tiny(s.has("ftz") && type.kind != Type::f64 ? 0x1p-126 : 0),
        largest(s.has("satfinite") ? type.largest() : HUGE_VAL),
        saturates(s.has("sat")),
        is_relu(s.has("relu")) {}

  double flush(double value) const {
    return std::fabs(value) < tiny ? std::copysign(0.0, value) : value;
  }
  double apply(double value) const {
    if (saturates) return value > 0 ? std::min(value, 1.0) : 0;
    return is_relu && value < 0 ? 0 : flush(std::clamp(value, -largest, largest));
  }

  double tiny;
  double largest;
  bool saturates;
  bool is_relu;
};

template <class Operation>
Instruction on_float32(const Statement& s, Operation operation) {
  return map_lanes(s, [=](Word a, Word b, Word c, Word) {
    return operation(from_word<float>(a), from_word<float>(b), from_word<float>(c));
  });
}

/// The instructions that take most of the time.
std::optional<Instruction> common_case(const Statement& s) {
  if (!s.has("f32") || s.opcode.size() != 2U + s.has("rn")) return std::nullopt;
  const std::string& name = s.opcode[0];
  if (name == "add") return on_float32(s, [](float a, float b, float) { return a + b; });
  if (name == "sub") return on_float32(s, [](float a, float b, float) { return a - b; });
  if (name == "mul") return on_float32(s, [](float a, float b, float) { return a * b; });
  if (name == "fma")
    return on_float32(s, [](float a, float b, float c) { return std::fma(a, b, c); });
  return std::nullopt;
}

Instruction arithmetic(const Statement& s, Function function, Type type) {
  const Limits limits(s, type);
  return map_lanes(s, [=, keeps_nan = s.has("NaN")](Word a, Word b, Word c, Word) {
    Word result = 0;
    for (int bit = 0; bit < type.count * type.bits; bit += type.bits) {
      const auto read = [&](Word word) { return limits.flush(type.decode(word >> bit)); };
      const bool is_nan = keeps_nan && std::isunordered(read(a), read(b));
      result |= type.encode(is_nan ? NAN : limits.apply(function(read(a), read(b), read(c))))
                << bit;
    }
    return result;
  });
}

Word to_integer(Type type, long double value) {
  if (std::isnan(value)) return type.bits == 64 ? Word{1} << 63 : 0;
  const bool is_signed = type.kind == Type::signed_integer;
  const long double top = type.mask() >> is_signed;
  const long double clamped = std::clamp<long double>(value, is_signed ? -top - 1 : 0, top);
  return is_signed ? Word(static_cast<std::int64_t>(clamped)) : static_cast<Word>(clamped);
}

Instruction pack_integers(const Statement& s, Type to) {
  return map_lanes(s, [=](Word a, Word b, Word rest, Word) {
    const auto narrow = [&](Word word) { return to_integer(to, std::int32_t(word)) & to.mask(); };
    return (rest << to.bits | narrow(a)) << to.bits | narrow(b);
  });
}

Instruction convert(const Statement& s) {
  const Type to(s.types().at(0)), from(s.types().at(1));
  if (s.has("pack")) return pack_integers(s, to);
  if (s.has("rna"))
    return map_lanes(s, [](Word a, Word, Word, Word) {
      return std::isfinite(from_word<float>(a)) ? (a + 0x1000) >> 13 << 13 : a;
    });
  if (!to.is_float() && !from.is_float() && !s.has("sat"))
    return map_lanes(s, [=](Word a, Word, Word, Word) { return to.extend(from.extend(a)); });
  const bool is_whole = s.has("rni") || s.has("rzi") || s.has("rmi") || s.has("rpi");
  const auto one = [=, limits = Limits(s, to)](Word word) {
    const double value =
        is_whole ? std::nearbyint(limits.flush(from.decode(word))) : from.decode(word);
    return to.is_float() ? to.encode(limits.apply(value)) : to_integer(to, value);
  };
  return map_lanes(s, [=](Word a, Word b, Word, Word) {
    if (to.count == 1) return one(a);
    return from.count == 2 ? one(a >> from.bits) << to.bits | one(a) : one(a) << to.bits | one(b);
  });
}

Instruction classify(const Statement& s, Type type) {
  const std::map<std::string, bool (*)(double)> tests{
      {"finite", [](double a) { return std::isfinite(a); }},
      {"infinite", [](double a) { return std::isinf(a); }},
      {"number", [](double a) { return !std::isnan(a); }},
      {"notanumber", [](double a) { return std::isnan(a); }}};
  return map_lanes(s, [=, test = tests.at(s.opcode[1])](Word a, Word, Word, Word) {
    return test(type.decode(a));
  });
}

}  // namespace

std::optional<Instruction> decode_float(const Statement& statement) {
  const std::string& name = statement.opcode[0];
  if (name == "cvt") return with_rounding(statement, convert(statement));
  if (name == "testp") return classify(statement, Type(statement.types().at(0)));
  const Function function = function_named(name);
  if (function == nullptr) return std::nullopt;
  if (std::optional<Instruction> found = common_case(statement)) return found;
  const Type type(statement.types().at(0));
  if (!type.is_float()) return std::nullopt;
  return with_rounding(statement, arithmetic(statement, function, type));
}

}  // namespace emulator

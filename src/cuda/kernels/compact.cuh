// The element types of eight bits or fewer, which kernels hold as bytes. This mirrors
// CompactFormat.
#pragma once

#include "common.cuh"

namespace tenon {

template <int Kind, int Bits, int Mantissa, int Bias, int Largest, int Infinity, int NotANumber>
struct Compact {
  enum { integer, unsigned_integer, real, power_of_two };
  static constexpr int sign_bit = 1 << (Bits - 1);

  TENON_INLINE static auto decode(uint8 code) {
    const int all = code & (2 * sign_bit - 1);
    if constexpr (Kind == integer || Kind == unsigned_integer)
      return Kind == integer ? (all ^ sign_bit) - sign_bit : all;
    else
      return decode_real(all);
  }

  TENON_INLINE static float decode_real(int all) {
    if (all == NotANumber) return __int_as_float(0x7FC00000);
    if (Kind == power_of_two) return ldexpf(1.0f, all - Bias);
    const int magnitude = all & (sign_bit - 1);
    const int exponent = max(magnitude >> Mantissa, 1);
    float value =
        ldexpf(float(magnitude - ((exponent - 1) << Mantissa)), exponent - Bias - Mantissa);
    if (magnitude > Largest)
      value = __int_as_float(magnitude == Infinity ? 0x7F800000 : 0x7FC00000);
    return all >= sign_bit ? -value : value;
  }

  template <class T>
  TENON_INLINE static uint8 encode(T number) {
    constexpr bool is_integer = Kind == integer || Kind == unsigned_integer;
    if constexpr (!is_real<T>) {
      return is_integer ? uint8(number) & (2 * sign_bit - 1) : encode(double(number));
    } else if constexpr (is_integer) {
      const bool fits = number > (Kind == integer ? -sign_bit : 0) - 1 && number < Largest + 1;
      return fits ? int(number) & (2 * sign_bit - 1) : 0;
    } else if constexpr (Kind == power_of_two) {
      const T magnitude = fabs(number);
      if (!(magnitude <= T(0x1p127))) return NotANumber;
      const int exponent = max(ilogb(magnitude), -Bias);
      return exponent + Bias + (magnitude > ldexp(T(1), exponent));
    } else {
      const int sign = signbit(number) ? sign_bit : 0;
      if (number != number) return NotANumber < 0 ? sign_bit : NotANumber | sign;
      const T magnitude = fmin(fabs(number), T(0x1p20));
      const int exponent = max(ilogb(magnitude), 1 - Bias);
      int code =
          ((exponent - 1 + Bias) << Mantissa) + int(rint(ldexp(magnitude, Mantissa - exponent)));
      if (code > Largest) code = Infinity >= 0 ? Infinity : max(NotANumber, Largest);
      return code == 0 && NotANumber == sign_bit ? 0 : code | sign;
    }
  }
};

}  // namespace tenon

#include "ir/quantized.h"

#include <algorithm>

#include "base/compact.h"
#include "base/error.h"

namespace tenon::ir {

DType sum_dtype(const Call& call) {
  const DType dtype = call.input(0).dtype;
  if (!call.attributes.flag("quantized")) return call.result_dtype(dtype);
  require(is_quantized_type(dtype) && !call.attributes.has("dtype"),
          "a quantized product takes int8 or float8_e4m3fn, not {}, and gives float32",
          name_of(dtype));
  return DType::float32;
}

void quantize(const float* from, float factor, void* to, DType dtype, std::int64_t count) {
  if (dtype != DType::int8) {
    const CompactFormat& format = compact_format(dtype);
    const float limit = quantized_limit(dtype);
    for (std::int64_t i = 0; i < count; ++i)
      static_cast<std::uint8_t*>(to)[i] =
          format.encode(std::clamp(from[i] * factor, -limit, limit));
    return;
  }
  constexpr float has_no_fraction = 0x1.8p23F;  // Adding it rounds, and unlike rint it vectorizes.
  for (std::int64_t i = 0; i < count; ++i) {
    const float steps = from[i] * factor;
    const float bounded = steps == steps ? std::min(std::max(steps, -128.0F), 127.0F) : 0.0F;
    static_cast<std::int8_t*>(to)[i] =
        static_cast<std::int8_t>(bounded + has_no_fraction - has_no_fraction);
  }
}

}  // namespace tenon::ir

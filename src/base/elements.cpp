#include "base/elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/text.h"

namespace tenon {
namespace {

struct Description {
  DType dtype;
  std::string_view name;
  std::size_t bytes;
};

constexpr std::array descriptions = std::to_array<Description>({
    {DType::float32, "float32", 4},
    {DType::int64, "int64", 8},
    {DType::float16, "float16", 2},
    {DType::bfloat16, "bfloat16", 2},
    {DType::float64, "float64", 8},
    {DType::boolean, "bool", 1},
    {DType::int8, "int8", 1},
    {DType::int16, "int16", 2},
    {DType::int32, "int32", 4},
    {DType::uint8, "uint8", 1},
    {DType::uint16, "uint16", 2},
    {DType::uint32, "uint32", 4},
    {DType::uint64, "uint64", 8},
    {DType::string, "string", 8},
    {DType::float8_e4m3fn, "float8_e4m3fn", 1},
    {DType::float8_e4m3fnuz, "float8_e4m3fnuz", 1},
    {DType::float8_e5m2, "float8_e5m2", 1},
    {DType::float8_e5m2fnuz, "float8_e5m2fnuz", 1},
    {DType::float8_e8m0fnu, "float8_e8m0fnu", 1},
    {DType::float6_e2m3fn, "float6_e2m3fn", 1},
    {DType::float6_e3m2fn, "float6_e3m2fn", 1},
    {DType::float4_e2m1fn, "float4_e2m1fn", 1},
    {DType::int4, "int4", 1},
    {DType::uint4, "uint4", 1},
    {DType::int2, "int2", 1},
    {DType::uint2, "uint2", 1},
});

const Description& describe(DType dtype) {
  const auto* found = std::ranges::find(descriptions, dtype, &Description::dtype);
  require(found != descriptions.end(), "{} is not an element type", static_cast<int>(dtype));
  return *found;
}

struct Float16 {
  std::uint16_t bits;

  static Float16 from(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7FFFFFFFU;
    // Adding 0.5 leaves a subnormal's bits, correctly rounded, at the bottom of the mantissa.
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::fabs(value) + 0.5F) - 0x3F000000U;
    const std::uint32_t normal = (magnitude - 0x38000000U + 0xFFFU + (magnitude >> 13 & 1U)) >> 13;
    std::uint32_t result = magnitude < 0x38800000U ? subnormal : std::min(normal, 0x7C00U);
    result = magnitude > 0x7F800000U ? 0x7E00U : result;
    return {static_cast<std::uint16_t>(result | (word >> 16 & 0x8000U))};
  }

  float number() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
    const std::uint32_t bias = magnitude >= 0x7C00U ? 0x70000000U : 0x38000000U;
    const float value =
        magnitude < 0x400U ? subnormal : std::bit_cast<float>((magnitude << 13) + bias);
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

struct BFloat16 {
  std::uint16_t bits;

  static BFloat16 from(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = (word + 0x7FFFU + (word >> 16 & 1U)) >> 16;
    return {static_cast<std::uint16_t>(std::isnan(value) ? 0x7FC0U : rounded)};
  }

  float number() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

/// Any byte may be read as one of these, which is not so for bool.
struct Boolean {
  std::uint8_t byte;

  std::uint8_t number() const { return byte != 0 ? 1 : 0; }
};

template <class Work>
void with_storage_type(DType dtype, const Work& work) {
  switch (dtype) {
    case DType::float32: return work(float{});
    case DType::float64: return work(double{});
    case DType::float16: return work(Float16{});
    case DType::bfloat16: return work(BFloat16{});
    case DType::boolean: return work(Boolean{});
    case DType::int8: return work(std::int8_t{});
    case DType::int16: return work(std::int16_t{});
    case DType::int32: return work(std::int32_t{});
    case DType::string:
    case DType::int64: return work(std::int64_t{});
    case DType::uint8: return work(std::uint8_t{});
    case DType::uint16: return work(std::uint16_t{});
    case DType::uint32: return work(std::uint32_t{});
    case DType::uint64: return work(std::uint64_t{});
    default: fail("{} has no arithmetic", name_of(dtype));
  }
}

template <class To, class From>
To convert_one(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert_one<To>(value.number());
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {static_cast<std::uint8_t>(value != 0)};
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// By way of doubles, which hold every compact number exactly.
void convert_compact(const void* from, DType from_type, void* to, DType to_type,
                     std::int64_t count) {
  if (is_integer(to_type) && compact_format(from_type).is_integer()) {
    // Not by way of doubles, which would saturate where integers wrap.
    std::vector<std::int64_t> numbers(count);
    const CompactFormat& format = compact_format(from_type);
    for (std::int64_t i = 0; i < count; ++i)
      numbers[i] =
          static_cast<std::int64_t>(format.decode(static_cast<const std::uint8_t*>(from)[i]));
    return convert(numbers.data(), DType::int64, to, to_type, count);
  }
  std::vector<double> values(count);
  if (is_compact(from_type)) {
    const CompactFormat& format = compact_format(from_type);
    std::transform(static_cast<const std::uint8_t*>(from),
                   static_cast<const std::uint8_t*>(from) + count, values.begin(),
                   [&](std::uint8_t code) { return format.decode(code); });
  } else {
    convert(from, from_type, values.data(), DType::float64, count);
  }
  if (!is_compact(to_type)) return convert(values.data(), DType::float64, to, to_type, count);
  const CompactFormat& format = compact_format(to_type);
  const bool is_real =
      is_compact(from_type) ? !compact_format(from_type).is_integer() : is_float(from_type);
  std::ranges::transform(values, static_cast<std::uint8_t*>(to), [&](double value) {
    // ONNX leaves this open. Its tests, like ml_dtypes, have 0.
    const bool overflows = format.is_integer() && is_real &&
                           (value <= format.lowest() - 1 || value >= format.highest() + 1);
    return format.encode(overflows ? 0 : value);
  });
}

/// Hands a tensor to `work` in cache-sized runs of floats, with the position of each.
template <class Work>
void for_each_run(const Tensor& tensor, const Work& work) {
  std::vector<float> run(std::min<std::int64_t>(tensor.size(), 4096));
  for (std::int64_t start = 0; start < tensor.size(); start += std::ssize(run)) {
    run.resize(std::min(std::ssize(run), tensor.size() - start));
    convert(tensor.data<char>() + start * size_of(tensor.dtype()), tensor.dtype(), run.data(),
            DType::float32, std::ssize(run));
    work(run, start);
  }
}

}  // namespace

std::string_view name_of(DType dtype) { return describe(dtype).name; }

std::size_t size_of(DType dtype) { return describe(dtype).bytes; }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(descriptions, name, &Description::name);
  require(found != descriptions.end(), "the element type {} is not supported; use one of {}",
          quote(name),
          join(descriptions, ", ", [](const Description& entry) { return entry.name; }));
  return found->dtype;
}

bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

bool is_float(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || is_half(dtype);
}

bool is_integer(DType dtype) {
  return !is_float(dtype) && !is_compact(dtype) && dtype != DType::boolean &&
         dtype != DType::string;
}

bool is_unsigned(DType dtype) { return is_integer(dtype) && name_of(dtype).starts_with("uint"); }

std::optional<DType> dtype_from_number(std::int64_t number) {
  for (const Description& entry : descriptions) {
    if (static_cast<std::int64_t>(entry.dtype) == number) return entry.dtype;
  }
  return std::nullopt;
}

double largest_finite(DType dtype) {
  if (dtype == DType::float16) return Float16{0x7BFF}.number();
  if (dtype == DType::bfloat16) return BFloat16{0x7F7F}.number();
  return dtype == DType::float32 ? std::numeric_limits<float>::max()
                                 : std::numeric_limits<double>::max();
}

void convert(const void* from, DType from_type, void* to, DType to_type, std::int64_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memmove(to, from, count * size_of(to_type));
    return;
  }
  if (is_compact(from_type) || is_compact(to_type))
    return convert_compact(from, from_type, to, to_type, count);
  with_storage_type(from_type, [&]<class From>(From) {
    with_storage_type(to_type, [&]<class To>(To) {
      const auto* source = static_cast<const From*>(from);
      auto* target = static_cast<To*>(to);
      const std::int64_t length = count;
      for (std::int64_t i = 0; i < length; ++i) target[i] = convert_one<To>(source[i]);
    });
  });
}

double largest_magnitude(const Tensor& tensor) {
  std::int32_t largest = 0;  // Magnitudes order as their bits do, and integers vectorize.
  for_each_run(tensor, [&](const std::vector<float>& run, std::int64_t) {
    std::int32_t in_run = 0;
    for (const float value : run) {
      const std::int32_t bits = std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF;
      in_run = std::max(in_run, bits < 0x7F800000 ? bits : 0);
    }
    largest = std::max(largest, in_run);
  });
  return std::bit_cast<float>(largest);
}

Tensor narrow_saturating(const Tensor& tensor, DType dtype) {
  const auto limit = static_cast<float>(largest_finite(dtype));
  if (largest_magnitude(tensor) <= limit) return tensor.cast(dtype);
  Tensor result(dtype, tensor.shape());
  for_each_run(tensor, [&](std::vector<float>& run, std::int64_t start) {
    for (float& value : run) value = std::isinf(value) ? value : std::clamp(value, -limit, limit);
    convert(run.data(), DType::float32, result.data<char>() + start * size_of(dtype), dtype,
            std::ssize(run));
  });
  return result;
}

}  // namespace tenon

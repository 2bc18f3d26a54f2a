// The one place that dispatches on element type. Everything else computes in double, int64_t or
// uint64_t and converts on the way in and out.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/compact.h"
#include "tenon/tensor.h"

namespace tenon {

/// These four are false for strings and the compact types.
bool is_float(DType dtype);
/// float16 or bfloat16.
bool is_half(DType dtype);
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
/// The type with that ONNX number, if Tenon has it.
std::optional<DType> dtype_from_number(std::int64_t number);
/// The largest finite value of a floating-point type.
double largest_finite(DType dtype);

/// Converts as ONNX's Cast does. Floats out of an integer's range saturate, and NaN becomes 0.
void convert(const void* from, DType from_type, void* to, DType to_type, std::int64_t count);

template <class T>
struct DTypeOf;
template <>
struct DTypeOf<float> {
  static constexpr DType value = DType::float32;
};
template <>
struct DTypeOf<double> {
  static constexpr DType value = DType::float64;
};
template <>
struct DTypeOf<std::int64_t> {
  static constexpr DType value = DType::int64;
};
template <>
struct DTypeOf<std::uint64_t> {
  static constexpr DType value = DType::uint64;
};

template <class T>
std::vector<T> elements_of(const Tensor& tensor) {
  std::vector<T> elements(tensor.size());
  convert(tensor.data(), tensor.dtype(), elements.data(), DTypeOf<T>::value, tensor.size());
  return elements;
}

template <class T>
void store_elements(const std::vector<T>& elements, const Tensor& tensor) {
  convert(elements.data(), DTypeOf<T>::value, tensor.data(), tensor.dtype(), tensor.size());
}

template <class T>
Tensor make_tensor(DType dtype, Dims shape, const std::vector<T>& elements) {
  Tensor tensor(dtype, std::move(shape));
  store_elements(elements, tensor);
  return tensor;
}

/// Calls `work` with a zero of the type in which arithmetic on `dtype` is done.
template <class Work>
void with_arithmetic_type(DType dtype, const Work& work) {
  if (is_float(dtype) || is_compact(dtype)) {
    work(double{});
  } else if (dtype == DType::uint64) {
    work(std::uint64_t{});
  } else {
    work(std::int64_t{});
  }
}

/// The largest absolute value among the finite elements.
double largest_magnitude(const Tensor& tensor);

/// Converts to a narrower floating-point type; finite values stay finite and infinities infinite.
Tensor narrow_saturating(const Tensor& tensor, DType dtype);

}  // namespace tenon

// The kernels of the primitives that order, select, gather and scatter. They take any elements.
#pragma once

#include "cpu/epilogue.h"

namespace tenon::cpu {

/// For all three gathers.
std::optional<Kernel> gather_kernel(StepContext& step, const Result& result);
std::optional<Kernel> scatter_kernel(StepContext& step, const Result& result);
std::optional<Kernel> scan_kernel(StepContext& step, const Result& result);
std::optional<Kernel> compact_kernel(StepContext& step, const Result& result);
/// For top_k too.
std::optional<Kernel> sort_kernel(StepContext& step, const Result& result);
std::optional<Kernel> suppress_kernel(StepContext& step, const Result& result);

/// Gives `make` a zero of the elements' type, if that is one of those that models compute with.
template <class Make>
std::optional<Kernel> for_wide_numbers(DType dtype, const Make& make) {
  switch (dtype) {
    case DType::float32: return make(float{});
    case DType::float64: return make(double{});
    case DType::int32: return make(std::int32_t{});
    case DType::int64: return make(std::int64_t{});
    default: return std::nullopt;
  }
}

/// Integers wrap.
template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                             std::type_identity<T>>::type;

[[noreturn]] void refuse_index(std::int64_t index, std::int64_t size);

}  // namespace tenon::cpu

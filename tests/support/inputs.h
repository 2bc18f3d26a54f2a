#pragma once

#include <algorithm>

#include "tenon/tenon.h"

namespace tenon::testing {

/// Inputs whose dynamic sizes are all `size`, and whose elements count through `period` small
/// numbers from `first`.
inline TensorMap make_inputs(const Engine& engine, std::int64_t size, int first = 1,
                             int period = 2) {
  TensorMap inputs;
  for (const TensorInfo& input : engine.inputs()) {
    Dims shape = input.shape;
    std::ranges::replace(shape, -1, size);
    const Tensor numbers(DType::int32, shape);
    for (std::int64_t i = 0; i < numbers.size(); ++i)
      numbers.data<std::int32_t>()[i] = first + static_cast<int>(i % period);
    inputs[input.name] = numbers.cast(input.dtype);
  }
  return inputs;
}

}  // namespace tenon::testing

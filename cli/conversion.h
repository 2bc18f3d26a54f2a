#pragma once

#include "tenon/tensor.h"

namespace tenon::cli {

/// NumPy's default types are seldom a model's. So floats become floats of the input's width, and
/// integers integers, with a note; an element that does not fit is an error. All else is unchanged.
Tensor converted_for(const TensorInfo& input, const Tensor& given);

}  // namespace tenon::cli

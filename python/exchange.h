// DLPack's C exchange API, by which a library lends an array without running any Python code.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>

#include "tenon/tensor.h"

namespace tenon {

/// The array as a tensor, which must be dropped with the GIL held. Nothing unless its library has
/// that API, and it is a contiguous array of `type` on the host, or on a GPU whose current stream
/// is the default one. `dtype` is the same type.
std::optional<Tensor> borrow_by_exchange(nanobind::handle array, DType dtype,
                                         nanobind::dlpack::dtype type);

}  // namespace tenon

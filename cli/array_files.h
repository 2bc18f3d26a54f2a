#pragma once

#include <string>

#include "tenon/tenon.h"

namespace tenon::cli {

/// Reads a NumPy .npy file or an ONNX TensorProto.
Tensor read_array(const std::string& path);
/// Reads a NumPy .npz file.
TensorMap read_archive(const std::string& path);
/// Writes .npy. NumPy has no bfloat16, so that is written as float32.
void write_array(const std::string& path, const Tensor& tensor);
/// Writes .npz, likewise. There must be at least one tensor.
void write_archive(const std::string& path, const TensorMap& tensors);

}  // namespace tenon::cli

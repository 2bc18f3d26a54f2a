#pragma once

#include <optional>
#include <string_view>

#include "tenon/tensor.h"

namespace tenon::compat {

/// The major version of TensorRT whose behaviour a program gets.
enum class Level { v8 = 8, v10 = 10, v11 = 11 };

struct Version {
  int major;
  int minor;
  int patch;
  int build;
  /// As in NV_TENSORRT_VERSION.
  int number;
};

TENON_API Version version_of(Level level);
TENON_API Level parse_level(std::string_view text);
/// From TRT_COMPAT_LEVEL, and 10 without it.
TENON_API Level level_from_environment();

/// The nearest type that programs of this level know.
TENON_API DType visible_type(DType dtype, Level level);

/// Of the visible types.
inline bool is_float(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16;
}

/// TensorRT's DataType, as its number.
TENON_API int data_type_of(DType dtype);
/// Throws for the quantized types that Tenon lacks.
TENON_API DType dtype_of(int data_type);

}  // namespace tenon::compat

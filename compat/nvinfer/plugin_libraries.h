// What trtexec and Python need of libnvinfer, without TensorRT's headers. All of it throws.
#pragma once

#include <string>

#include "tenon/error.h"

namespace tenon::compat {

/// As IPluginRegistry's methods of these names.
TENON_API void* load_library(const std::string& path);
TENON_API void deregister_library(void* handle);

/// Only the first call does anything.
TENON_API void register_built_in_creators();

}  // namespace tenon::compat

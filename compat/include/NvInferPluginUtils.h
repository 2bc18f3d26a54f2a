// Tenon's implementation of TensorRT's API.
#pragma once

#include "NvInferRuntimeCommon.h"

// Programs name it in using-directives.
namespace nvinfer1 {
namespace plugin {}
}  // namespace nvinfer1

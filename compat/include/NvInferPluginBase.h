// Tenon's implementation of TensorRT's API. Plugins are not supported, so these are only names.
#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

using PluginFormat = TensorFormat;

class IPluginCreator;
class IPluginCreatorInterface;

}  // namespace nvinfer1

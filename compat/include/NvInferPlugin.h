// Tenon's implementation of TensorRT's API: libnvinfer_plugin.
#pragma once

#include "NvInfer.h"
#include "NvInferPluginUtils.h"

/// Has nothing to do: the plugins that Tenon has built in are always there, in every namespace.
extern "C" TENSORRTAPI bool initLibNvInferPlugins(void* logger, char const* libNamespace);

// Tenon's implementation of TensorRT's API: libnvinfer_plugin.
#pragma once

#include "NvInfer.h"
#include "NvInferPluginUtils.h"

/// Succeeds, and registers nothing. A model that needs a plugin is refused by name when it is
/// parsed.
extern "C" TENSORRTAPI bool initLibNvInferPlugins(void* logger, char const* libNamespace);

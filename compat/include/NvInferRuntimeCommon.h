// Tenon's implementation of TensorRT's API: the plugin registry, which is always empty.
#pragma once

#include "NvInferRuntimePlugin.h"

namespace nvinfer1 {

class TENSORRTAPI IPluginRegistry : public INoCopy {
 public:
  using PluginLibraryHandle = void*;

  IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept;
  /// These log that plugins are not supported, and fail.
  IPluginCreator* getPluginCreator(char const* name, char const* version,
                                   char const* pluginNamespace = "") noexcept;
  IPluginCreatorInterface* getCreator(char const* name, char const* version,
                                      char const* pluginNamespace = "") noexcept;
  PluginLibraryHandle loadLibrary(char const* path) noexcept;

 protected:
  ~IPluginRegistry() = default;
};

}  // namespace nvinfer1

extern "C" TENSORRTAPI nvinfer1::IPluginRegistry* getPluginRegistry() noexcept;
/// The logger of the latest builder or runtime, if it is still alive.
extern "C" TENSORRTAPI nvinfer1::ILogger* getLogger() noexcept;

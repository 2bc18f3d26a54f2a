// Tenon's implementation of TensorRT's API: loading and running engines.
#pragma once

#include "NvInferLegacyDims.h"
#include "NvInferRuntimeCommon.h"
#include "tenon_nvinfer/engine.h"
#include "tenon_nvinfer/refitter.h"

namespace nvinfer1 {

class IPluginFactory;

struct Weights {
  DataType type;
  void const* values;
  int64_t count;
};

enum class DeviceType : int32_t { kGPU, kDLA };
enum class SeekPosition : int32_t { kSET, kCUR, kEND };

class TENSORRTAPI IStreamReader : public detail::Callback {
 public:
  virtual int64_t read(void* destination, int64_t nbBytes) = 0;
};

/// The destination is always host memory.
class TENSORRTAPI IStreamReaderV2 : public detail::Callback {
 public:
  virtual int64_t read(void* destination, int64_t nbBytes, cudaStream_t stream) noexcept = 0;
  virtual bool seek(int64_t offset, SeekPosition where) noexcept = 0;
};

class TENSORRTAPI IRuntime : public detail::Owned {
 public:
  /// The bytes are copied. A plan that TensorRT built gives null and a message.
  ICudaEngine* deserializeCudaEngine(void const* plan, std::size_t size,
                                     IPluginFactory* unused = nullptr) noexcept;
  ICudaEngine* deserializeCudaEngine(IStreamReader& reader) noexcept;
  ICudaEngine* deserializeCudaEngine(IStreamReaderV2& reader) noexcept;

  ILogger* getLogger() const noexcept;
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }
  void setEngineHostCodeAllowed(bool allowed) noexcept;
  bool getEngineHostCodeAllowed() const noexcept;
  bool setMaxThreads(int32_t threads) noexcept { return threads > 0; }
  void setDLACore(int32_t core) noexcept;
  int32_t getDLACore() const noexcept { return -1; }
  int32_t getNbDLACores() const noexcept { return 0; }
  void setGpuAllocator(IGpuAllocator* allocator) noexcept;
  void setErrorRecorder(IErrorRecorder* recorder) noexcept;
  IErrorRecorder* getErrorRecorder() const noexcept;
};

namespace detail {
TENSORRTAPI IRuntime* createRuntime(ILogger* logger, int32_t level) noexcept;
}  // namespace detail

inline namespace TENON_TRT_NAMESPACE {
inline IRuntime* createInferRuntime(ILogger& logger) noexcept {
  return detail::createRuntime(&logger, TRT_COMPAT_LEVEL);
}
}  // namespace TENON_TRT_NAMESPACE

}  // namespace nvinfer1

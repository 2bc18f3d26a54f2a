// The options of a build.
#pragma once

#include "calibrators.h"
#include "network.h"

namespace nvinfer1 {

// Every level has every name. One that a version of TensorRT lacks has a number that it left free.
// clang-format off
inline namespace TENON_TRT_NAMESPACE {

enum class BuilderFlag : int32_t {
  kFP16, kINT8, kDEBUG, kGPU_FALLBACK,
  kREFIT = TENON_TRT_BY_LEVEL(5, 4, 4), kDISABLE_TIMING_CACHE, kTF32, kSPARSE_WEIGHTS, kSAFETY_SCOPE,
  kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS, kDIRECT_IO,
  kVERSION_COMPATIBLE = TENON_TRT_BY_LEVEL(15, 13, 12), kEXCLUDE_LEAN_RUNTIME, kFP8,
  kERROR_ON_TIMING_CACHE_MISS, kBF16, kDISABLE_COMPILATION_CACHE, kSTRIP_PLAN, kREFIT_IDENTICAL,
  kWEIGHT_STREAMING, kINT4, kREFIT_INDIVIDUAL, kSTRICT_NANS, kMONITOR_MEMORY, kFP4,
  kEDITABLE_TIMING_CACHE,
  kREJECT_EMPTY_ALGORITHMS = TENON_TRT_BY_LEVEL(13, 12, 29),
  kSTRICT_TYPES = TENON_TRT_BY_LEVEL(4, 30, 30),
  kENABLE_TACTIC_HEURISTIC = TENON_TRT_BY_LEVEL(14, 31, 31),
};

enum class PreviewFeature : int32_t {
  kFASTER_DYNAMIC_SHAPES_0805 = TENON_TRT_BY_LEVEL(0, 2, 2),
  kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805 = TENON_TRT_BY_LEVEL(1, 3, 3),
  kPROFILE_SHARING_0806 = TENON_TRT_BY_LEVEL(2, 0, 0),
  kALIASED_PLUGIN_IO_10_03 = TENON_TRT_BY_LEVEL(3, 1, 1),
};

}  // namespace TENON_TRT_NAMESPACE
// clang-format on

using BuilderFlags = uint32_t;

enum class QuantizationFlag : int32_t { kCALIBRATE_BEFORE_FUSION };
using QuantizationFlags = uint32_t;

enum class MemoryPoolType : int32_t {
  kWORKSPACE,
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY
};

enum class TacticSource : int32_t {
  kCUBLAS,
  kCUBLAS_LT,
  kCUDNN,
  kEDGE_MASK_CONVOLUTIONS,
  kJIT_CONVOLUTIONS
};
using TacticSources = uint32_t;

/// The builder owns it.
class TENSORRTAPI IOptimizationProfile : public INoCopy {
 public:
  bool setDimensions(char const* input, OptProfileSelector selector, Dims const& dims) noexcept;
  Dims getDimensions(char const* input, OptProfileSelector selector) const noexcept;
  bool setShapeValues(char const* input, OptProfileSelector selector, int32_t const* values,
                      int32_t count) noexcept;
  bool setShapeValuesV2(char const* input, OptProfileSelector selector, int64_t const* values,
                        int32_t count) noexcept;
  int32_t getNbShapeValues(char const* input) const noexcept;
  int32_t const* getShapeValues(char const* input, OptProfileSelector selector) const noexcept;
  int64_t const* getShapeValuesV2(char const* input, OptProfileSelector selector) const noexcept;
  bool isValid() const noexcept;

 protected:
  ~IOptimizationProfile() = default;
};

class TENSORRTAPI ITimingCache : public detail::Owned {
 public:
  IHostMemory* serialize() const noexcept;
  /// Choices are kept by GPU model, so caches never mismatch.
  bool combine(ITimingCache const& other, bool ignoreMismatch) noexcept;
  bool reset() noexcept;
};

/// It is called on the thread that builds. A step that returns false cancels the build.
class TENSORRTAPI IProgressMonitor : public detail::Callback {
 public:
  virtual void phaseStart(char const* phase, char const* parent, int32_t nbSteps) noexcept = 0;
  virtual bool stepComplete(char const* phase, int32_t step) noexcept = 0;
  virtual void phaseFinish(char const* phase) noexcept = 0;
};

class TENSORRTAPI IBuilderConfig : public detail::Owned {
 public:
  void setFlag(BuilderFlag flag) noexcept;
  void clearFlag(BuilderFlag flag) noexcept;
  bool getFlag(BuilderFlag flag) const noexcept;
  TENON_TRT_TAG void setFlags(BuilderFlags flags) noexcept;
  TENON_TRT_TAG BuilderFlags getFlags() const noexcept;
  void reset() noexcept;

  /// The profile's index, or -1.
  int32_t addOptimizationProfile(IOptimizationProfile const* profile) noexcept;
  int32_t getNbOptimizationProfiles() const noexcept;
  void setProfilingVerbosity(ProfilingVerbosity verbosity) noexcept;
  ProfilingVerbosity getProfilingVerbosity() const noexcept;
  /// At 0, kernels are tuned when they first run. All other levels are alike.
  void setBuilderOptimizationLevel(int32_t level) noexcept;
  int32_t getBuilderOptimizationLevel() const noexcept;

  ITimingCache* createTimingCache(void const* data, std::size_t size) const noexcept;
  bool setTimingCache(ITimingCache const& cache, bool ignoreMismatch) noexcept;
  ITimingCache const* getTimingCache() const noexcept;

  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept;
  IInt8Calibrator* getInt8Calibrator() const noexcept;
  /// Batches have its kOPT shapes, or without it those of the first profile.
  bool setCalibrationProfile(IOptimizationProfile const* profile) noexcept;
  IOptimizationProfile const* getCalibrationProfile() noexcept;
  void setProgressMonitor(IProgressMonitor* monitor) noexcept;
  IProgressMonitor* getProgressMonitor() const noexcept;

  // Tenon always calibrates before it fuses, so the one flag changes nothing.
  void setQuantizationFlags(QuantizationFlags flags) noexcept;
  QuantizationFlags getQuantizationFlags() const noexcept;
  void setQuantizationFlag(QuantizationFlag /*flag*/) noexcept { setQuantizationFlags(1); }
  void clearQuantizationFlag(QuantizationFlag /*flag*/) noexcept { setQuantizationFlags(0); }
  bool getQuantizationFlag(QuantizationFlag /*flag*/) const noexcept {
    return (getQuantizationFlags() & 1U) != 0;
  }

  // Hints, which change no result and which Tenon does not need.
  void setMemoryPoolLimit(MemoryPoolType pool, std::size_t bytes) noexcept;
  std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept;
  void setMaxWorkspaceSize(std::size_t bytes) noexcept {
    setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, bytes);
  }
  std::size_t getMaxWorkspaceSize() const noexcept {
    return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE);
  }
  bool setTacticSources(TacticSources sources) noexcept;
  TacticSources getTacticSources() const noexcept;
  void setPreviewFeature(PreviewFeature feature, bool enable) noexcept;
  bool getPreviewFeature(PreviewFeature feature) const noexcept;
  void setProfileStream(cudaStream_t stream) noexcept;
  cudaStream_t getProfileStream() const noexcept;
  void setAvgTimingIterations(int32_t /*iterations*/) noexcept {}
  void setMinTimingIterations(int32_t /*iterations*/) noexcept {}
  void setMaxAuxStreams(int32_t /*streams*/) noexcept {}
  void setHardwareCompatibilityLevel(HardwareCompatibilityLevel /*level*/) noexcept {}

  // What these ask for is not supported. The call warns, or the build fails, by name.
  void setDefaultDeviceType(DeviceType type) noexcept;
  DeviceType getDefaultDeviceType() const noexcept;
  void setDeviceType(ILayer const* layer, DeviceType type) noexcept;
  bool canRunOnDLA(ILayer const* /*layer*/) const noexcept { return false; }
  void setDLACore(int32_t core) noexcept;
  int32_t getDLACore() const noexcept;
  void setEngineCapability(EngineCapability capability) noexcept;
  EngineCapability getEngineCapability() const noexcept;
};

}  // namespace nvinfer1

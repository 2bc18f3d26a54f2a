// A network before it is built. It owns its tensors and layers.
#pragma once

#include "../NvInferRuntime.h"

namespace nvinfer1 {

// Every level has every name. One that a version of TensorRT lacks has a number that it left free.
// clang-format off
inline namespace TENON_TRT_NAMESPACE {

enum class NetworkDefinitionCreationFlag : int32_t {
  kEXPLICIT_BATCH = TENON_TRT_BY_LEVEL(0, 0, 1),
  kEXPLICIT_PRECISION = TENON_TRT_BY_LEVEL(1, 2, 2),
  kSTRONGLY_TYPED = TENON_TRT_BY_LEVEL(2, 1, 0),
};

enum class LayerType : int32_t {
  kCONVOLUTION = 0,
  kACTIVATION = 2, kPOOLING, kLRN, kSCALE, kSOFTMAX, kDECONVOLUTION, kCONCATENATION, kELEMENTWISE,
  kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE, kTOPK, kGATHER, kMATRIX_MULTIPLY, kRAGGED_SOFTMAX,
  kCONSTANT,
  kIDENTITY = TENON_TRT_BY_LEVEL(21, 20, 20), kPLUGIN_V2, kSLICE, kSHAPE, kPARAMETRIC_RELU, kRESIZE,
  kTRIP_LIMIT, kRECURRENCE, kITERATOR, kLOOP_OUTPUT, kSELECT, kFILL, kQUANTIZE, kDEQUANTIZE,
  kCONDITION, kCONDITIONAL_INPUT, kCONDITIONAL_OUTPUT, kSCATTER, kEINSUM, kASSERTION, kONE_HOT,
  kNON_ZERO, kGRID_SAMPLE, kNMS, kREVERSE_SEQUENCE, kNORMALIZATION,
  kPLUGIN_V3 = TENON_TRT_BY_LEVEL(48, 46, 46), kSQUEEZE, kUNSQUEEZE, kCUMULATIVE, kDYNAMIC_QUANTIZE,
  kCAST = TENON_TRT_BY_LEVEL(47, 1, 1),
  kFULLY_CONNECTED = TENON_TRT_BY_LEVEL(1, 100, 100),
  kRNN_V2 = TENON_TRT_BY_LEVEL(20, 101, 101),
};

}  // namespace TENON_TRT_NAMESPACE
// clang-format on

using NetworkDefinitionCreationFlags = uint32_t;

enum class InterpolationMode : int32_t { kNEAREST, kLINEAR, kCUBIC };
using ResizeMode = InterpolationMode;
enum class ResizeCoordinateTransformation : int32_t { kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL };
enum class ResizeRoundMode : int32_t { kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL };

class TENSORRTAPI ITensor : public INoCopy {
 public:
  void setName(char const* name) noexcept;
  char const* getName() const noexcept;
  void setDimensions(Dims const& dims) noexcept;
  Dims getDimensions() const noexcept;
  /// Has an effect on inputs and outputs, whose buffers then hold that type.
  void setType(DataType type) noexcept;
  DataType getType() const noexcept;
  bool isNetworkInput() const noexcept;
  bool isNetworkOutput() const noexcept;
  bool isShapeTensor() const noexcept;
  bool isExecutionTensor() const noexcept;
  /// The build fails unless kLINEAR is among them.
  void setAllowedFormats(TensorFormats formats) noexcept;
  TensorFormats getAllowedFormats() const noexcept;

  // A range has no effect without kINT8, which is not supported.
  bool setDynamicRange(float min, float max) noexcept;
  bool dynamicRangeIsSet() const noexcept;
  void resetDynamicRange() noexcept;
  float getDynamicRangeMin() const noexcept;
  float getDynamicRangeMax() const noexcept;

 protected:
  ~ITensor() = default;
};

/// Each node of a parsed model is a layer, of the nearest type.
class TENSORRTAPI ILayer : public INoCopy {
 public:
  LayerType getType() const noexcept;
  void setName(char const* name) noexcept;
  char const* getName() const noexcept;
  int32_t getNbInputs() const noexcept;
  int32_t getNbOutputs() const noexcept;
  /// Null for an optional input that is left out.
  ITensor* getInput(int32_t index) const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  void setInput(int32_t index, ITensor& tensor) noexcept;

  void setPrecision(DataType type) noexcept;
  DataType getPrecision() const noexcept;
  bool precisionIsSet() const noexcept;
  void resetPrecision() noexcept;
  void setOutputType(int32_t index, DataType type) noexcept;
  DataType getOutputType(int32_t index) const noexcept;

 protected:
  ~ILayer() = default;
};

class TENSORRTAPI ISoftMaxLayer : public ILayer {
 public:
  void setAxes(uint32_t axes) noexcept;
  uint32_t getAxes() const noexcept;

 protected:
  ~ISoftMaxLayer() = default;
};

/// A second input gives the output's shape at run time.
class TENSORRTAPI IResizeLayer : public ILayer {
 public:
  void setOutputDimensions(Dims const& dims) noexcept;
  Dims getOutputDimensions() const noexcept;
  void setScales(float const* scales, int32_t count) noexcept;
  void setResizeMode(InterpolationMode mode) noexcept;
  InterpolationMode getResizeMode() const noexcept;
  void setCoordinateTransformation(ResizeCoordinateTransformation transformation) noexcept;
  void setAlignCorners(bool align) noexcept;
  void setNearestRounding(ResizeRoundMode rounding) noexcept;
  void setCubicCoeff(float coefficient) noexcept;
  void setExcludeOutside(bool exclude) noexcept;

 protected:
  ~IResizeLayer() = default;
};

class TENSORRTAPI INetworkDefinition : public detail::Owned {
 public:
  void setName(char const* name) noexcept;
  char const* getName() const noexcept;
  NetworkDefinitionCreationFlags getFlags() const noexcept;
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept;
  bool hasImplicitBatchDimension() const noexcept;
  void setErrorRecorder(IErrorRecorder* recorder) noexcept;
  IErrorRecorder* getErrorRecorder() const noexcept;

  int32_t getNbInputs() const noexcept;
  int32_t getNbOutputs() const noexcept;
  int32_t getNbLayers() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  ILayer* getLayer(int32_t index) const noexcept;

  ITensor* addInput(char const* name, DataType type, Dims const& dims) noexcept;
  void markOutput(ITensor& tensor) noexcept;
  void unmarkOutput(ITensor& tensor) noexcept;
  IResizeLayer* addResize(ITensor& input) noexcept;
  ISoftMaxLayer* addSoftMax(ITensor& input) noexcept;
};

}  // namespace nvinfer1

// Tensors, and what all layers have.
#pragma once

#include "layer_settings.h"

namespace nvinfer1 {

// Every level has every name. One that a version of TensorRT lacks has a number that it left free.
// clang-format off
inline namespace TENON_TRT_NAMESPACE {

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

  /// Shape tensors are on the host. Tenon takes any tensor from either side, so this only warns.
  void setLocation(TensorLocation location) noexcept;
  TensorLocation getLocation() const noexcept;
  /// Whether all of an implicit batch shares it, as it does a constant.
  bool getBroadcastAcrossBatch() const noexcept;
  /// A name is only kept. Null takes it away, and is what an axis without one gives.
  void setDimensionName(int32_t index, char const* name) noexcept;
  char const* getDimensionName(int32_t index) const noexcept;

  // A range has no effect without kINT8.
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
  void setMetadata(char const* metadata) noexcept;
  char const* getMetadata() const noexcept;
  int32_t getNbInputs() const noexcept;
  int32_t getNbOutputs() const noexcept;
  /// Null for an optional input that is left out.
  ITensor* getInput(int32_t index) const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  void setInput(int32_t index, ITensor& tensor) noexcept;

  // With one of the flags for precision constraints, kFLOAT keeps the layer in float32.
  void setPrecision(DataType type) noexcept;
  DataType getPrecision() const noexcept;
  bool precisionIsSet() const noexcept;
  void resetPrecision() noexcept;
  void setOutputType(int32_t index, DataType type) noexcept;
  DataType getOutputType(int32_t index) const noexcept;
  bool outputTypeIsSet(int32_t index) const noexcept;
  void resetOutputType(int32_t index) noexcept;

 protected:
  ~ILayer() = default;

  // `method` is the caller's name, for errors.
  bool change(char const* method, detail::Setting const& setting) noexcept;
  detail::Value read(char const* method, char const* key) const noexcept;
};

}  // namespace nvinfer1

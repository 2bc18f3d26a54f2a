// CenterRows of version 2, as an IPluginV3.
#include <new>

#include "center_rows.h"

using namespace nvinfer1;

namespace center_rows {
namespace {

class Plugin final : public IPluginV3,
                     public IPluginV3OneCore,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime {
 public:
  explicit Plugin(float gain) : gain_(gain) {}

  IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(gain_); }
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }

  char const* getPluginName() const noexcept override { return "CenterRows"; }
  char const* getPluginVersion() const noexcept override { return "2"; }
  char const* getPluginNamespace() const noexcept override { return ""; }

  int32_t getNbOutputs() const noexcept override { return 1; }
  int32_t getOutputDataTypes(DataType* outputs, int32_t, DataType const* inputs,
                             int32_t count) const noexcept override {
    if (count != 1) return -1;
    outputs[0] = inputs[0];
    return 0;
  }
  int32_t getOutputShapes(DimsExprs const* inputs, int32_t count, DimsExprs const*, int32_t,
                          DimsExprs* outputs, int32_t, IExprBuilder&) noexcept override {
    if (count != 1) return -1;
    outputs[0] = inputs[0];
    return 0;
  }
  bool supportsFormatCombination(int32_t position, DynamicPluginTensorDesc const* tensors, int32_t,
                                 int32_t) noexcept override {
    return is_plain_float(tensors[position].desc);
  }
  int32_t configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                          int32_t) noexcept override {
    return 0;
  }
  size_t getWorkspaceSize(DynamicPluginTensorDesc const* inputs, int32_t,
                          DynamicPluginTensorDesc const*, int32_t) const noexcept override {
    return rows_of(inputs[0].max) * sizeof(float);
  }

  PluginFieldCollection const* getFieldsToSerialize() noexcept override { return &state_; }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  int32_t onShapeChange(PluginTensorDesc const*, int32_t, PluginTensorDesc const*,
                        int32_t) noexcept override {
    return 0;
  }
  int32_t enqueue(PluginTensorDesc const* in, PluginTensorDesc const*, void const* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
    return center_rows::enqueue(in[0].dims, inputs[0], outputs[0], workspace, gain_, stream);
  }

 private:
  float gain_;
  PluginField field_{"gain", &gain_, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection state_{1, &field_};
};

class CreatorV3 final : public IPluginCreatorV3One {
 public:
  char const* getPluginName() const noexcept override { return "CenterRows"; }
  char const* getPluginVersion() const noexcept override { return "2"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  PluginFieldCollection const* getFieldNames() noexcept override { return field_names(); }

  IPluginV3* createPlugin(char const*, PluginFieldCollection const* fields,
                          TensorRTPhase) noexcept override {
    return new (std::nothrow) Plugin(gain_in(*fields));
  }
};

REGISTER_TENSORRT_PLUGIN(CreatorV3);

}  // namespace
}  // namespace center_rows

// CenterRows of version 1, as an IPluginV2DynamicExt.
#include <new>
#include <string>

#include "center_rows.h"

using namespace nvinfer1;

namespace center_rows {
namespace {

class Plugin final : public IPluginV2DynamicExt {
 public:
  explicit Plugin(float gain) : gain_(gain) {}

  char const* getPluginType() const noexcept override { return "CenterRows"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(char const* name) noexcept override { namespace_ = name; }
  IPluginV2DynamicExt* clone() const noexcept override { return new (std::nothrow) Plugin(*this); }
  void destroy() noexcept override { delete this; }
  size_t getSerializationSize() const noexcept override { return sizeof gain_; }
  void serialize(void* to) const noexcept override { std::memcpy(to, &gain_, sizeof gain_); }

  int32_t getNbOutputs() const noexcept override { return 1; }
  DataType getOutputDataType(int32_t, DataType const* inputs, int32_t) const noexcept override {
    return inputs[0];
  }
  DimsExprs getOutputDimensions(int32_t, DimsExprs const* inputs, int32_t,
                                IExprBuilder&) noexcept override {
    return inputs[0];
  }
  bool supportsFormatCombination(int32_t position, PluginTensorDesc const* tensors, int32_t,
                                 int32_t) noexcept override {
    return is_plain_float(tensors[position]);
  }
  void configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                       int32_t) noexcept override {}
  size_t getWorkspaceSize(PluginTensorDesc const* inputs, int32_t, PluginTensorDesc const*,
                          int32_t) const noexcept override {
    return rows_of(inputs[0].dims) * sizeof(float);
  }

  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  int32_t enqueue(PluginTensorDesc const* in, PluginTensorDesc const*, void const* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
    return center_rows::enqueue(in[0].dims, inputs[0], outputs[0], workspace, gain_, stream);
  }

 private:
  float gain_;
  std::string namespace_;
};

class CreatorV2 final : public IPluginCreator {
 public:
  char const* getPluginName() const noexcept override { return "CenterRows"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(char const* name) noexcept override { namespace_ = name; }
  PluginFieldCollection const* getFieldNames() noexcept override { return field_names(); }

  IPluginV2* createPlugin(char const*, PluginFieldCollection const* fields) noexcept override {
    return new (std::nothrow) Plugin(gain_in(*fields));
  }

  IPluginV2* deserializePlugin(char const*, void const* data, size_t bytes) noexcept override {
    float gain = 0;
    if (bytes != sizeof gain) return nullptr;
    std::memcpy(&gain, data, bytes);
    return new (std::nothrow) Plugin(gain);
  }

 private:
  std::string namespace_;
};

REGISTER_TENSORRT_PLUGIN(CreatorV2);

}  // namespace
}  // namespace center_rows

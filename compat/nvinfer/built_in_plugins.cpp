// The creators of the operators that Tenon lowers by itself. Their plugins only carry the fields to
// a network, and decline every call that would run them.

// The narrowest Dims is the one that a caller of any level has room for.
#define TRT_COMPAT_LEVEL 8

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/error.h"
#include "nvinfer/callbacks.h"
#include "nvinfer/plugins.h"

using namespace nvinfer1;

namespace tenon::compat {
namespace {

class BuiltInPlugin final : public IPluginV2 {
 public:
  BuiltInPlugin(const char* type, std::vector<double> values)
      : type_(type), values_(std::move(values)) {}

  char const* getPluginType() const override { return type_; }
  char const* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(char const* /*name*/) override {}
  char const* getPluginNamespace() const override { return ""; }
  int32_t getNbOutputs() const override { return 4; }
  size_t getSerializationSize() const override { return values_.size() * sizeof(double); }
  void serialize(void* buffer) const override {
    std::memcpy(buffer, values_.data(), getSerializationSize());
  }
  IPluginV2* clone() const override { return new BuiltInPlugin(type_, values_); }
  void destroy() override { delete this; }

  nvinfer1::Dims getOutputDimensions(int32_t, nvinfer1::Dims const*, int32_t) override {
    return {-1, {}};
  }
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
  void configureWithFormat(nvinfer1::Dims const*, int32_t, nvinfer1::Dims const*, int32_t, DataType,
                           PluginFormat, int32_t) override {}
  int32_t initialize() override { return -1; }
  void terminate() override {}
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  int32_t enqueue(int32_t, void const* const*, void* const*, void*, cudaStream_t) override {
    return -1;
  }

 private:
  const char* type_;
  std::vector<double> values_;
};

template <class T>
double read_as(const PluginField& field) {
  T value{};
  std::memcpy(&value, field.data, sizeof value);
  return static_cast<double>(value);
}

double number_in(const PluginField& field) {
  switch (field.type) {
    case PluginFieldType::kFLOAT32: return read_as<float>(field);
    case PluginFieldType::kFLOAT64: return read_as<double>(field);
    case PluginFieldType::kINT8: return read_as<int8_t>(field);
    case PluginFieldType::kINT16: return read_as<int16_t>(field);
    case PluginFieldType::kINT32: return read_as<int32_t>(field);
    case PluginFieldType::kINT64: return read_as<int64_t>(field);
    default: fail("the field '{}' must be an integer, a float32 or a float64", field.name);
  }
}

class BuiltInCreator final : public IPluginCreator {
 public:
  BuiltInCreator(const char* name, std::initializer_list<const char*> reals,
                 std::initializer_list<const char*> integers)
      : name_(name) {
    for (const char* field : reals)
      fields_.emplace_back(field, nullptr, PluginFieldType::kFLOAT32, 1);
    for (const char* field : integers)
      fields_.emplace_back(field, nullptr, PluginFieldType::kINT32, 1);
    collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
  }

  char const* getPluginName() const override { return name_; }
  char const* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(char const* /*name*/) override {}
  char const* getPluginNamespace() const override { return ""; }
  PluginFieldCollection const* getFieldNames() override { return &collection_; }

  IPluginV2* createPlugin(char const* /*name*/, PluginFieldCollection const* given) override {
    try {
      std::vector<double> values(fields_.size(), std::numeric_limits<double>::quiet_NaN());
      for (int32_t i = 0; given != nullptr && i < given->nbFields; ++i) {
        const PluginField& field = given->fields[i];
        if (field.name == nullptr || field.data == nullptr) continue;
        const auto known =
            std::ranges::find(fields_, std::string_view(field.name), &PluginField::name);
        if (known != fields_.end()) values[known - fields_.begin()] = number_in(field);
      }
      return new BuiltInPlugin(name_, values);
    } catch (const Error& error) {
      latest_log().error(fmt::format("{}: {}", name_, error.what()));
      return nullptr;
    }
  }

  IPluginV2* deserializePlugin(char const* /*name*/, void const* data, size_t bytes) override {
    std::vector<double> values(fields_.size());
    if (data == nullptr || bytes != values.size() * sizeof(double)) return nullptr;
    std::memcpy(values.data(), data, bytes);
    return new BuiltInPlugin(name_, values);
  }

 private:
  const char* name_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_;
};

}  // namespace

std::vector<IPluginCreator*> built_in_creators() {
  static BuiltInCreator efficient(
      "EfficientNMS_TRT", {"score_threshold", "iou_threshold"},
      {"max_output_boxes", "background_class", "score_activation", "class_agnostic", "box_coding"});
  static BuiltInCreator batched(
      "BatchedNMSDynamic_TRT", {"scoreThreshold", "iouThreshold"},
      {"shareLocation", "backgroundLabelId", "numClasses", "topK", "keepTopK", "isNormalized",
       "clipBoxes", "scoreBits", "caffeSemantics"});
  return {&efficient, &batched};
}

}  // namespace tenon::compat

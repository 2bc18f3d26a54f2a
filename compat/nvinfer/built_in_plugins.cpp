// The creators of the operators that Tenon lowers by itself. Their plugins only carry the fields to
// a network, and decline every call that would run them.

// The narrowest Dims is the one that a caller of any level has room for.
#define TRT_COMPAT_LEVEL 8

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <span>

#include "core/error.h"
#include "nvinfer/callbacks.h"
#include "nvinfer/plugins.h"

using namespace nvinfer1;

namespace tenon::compat {
namespace {

class BuiltInPlugin final : public IPluginV2 {
 public:
  BuiltInPlugin(const char* type, int32_t outputs, std::vector<double> values)
      : type_(type), outputs_(outputs), values_(std::move(values)) {}

  char const* getPluginType() const override { return type_; }
  char const* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(char const* /*name*/) override {}
  char const* getPluginNamespace() const override { return ""; }
  int32_t getNbOutputs() const override { return outputs_; }
  size_t getSerializationSize() const override { return values_.size() * sizeof(double); }
  void serialize(void* buffer) const override {
    std::ranges::copy(std::as_bytes(std::span(values_)), static_cast<std::byte*>(buffer));
  }
  IPluginV2* clone() const override { return new BuiltInPlugin(type_, outputs_, values_); }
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
  int32_t outputs_;
  std::vector<double> values_;
};

template <class T>
double read_as(const PluginField& field, int32_t index) {
  T value{};
  std::memcpy(&value, static_cast<const std::byte*>(field.data) + index * sizeof value,
              sizeof value);
  return static_cast<double>(value);
}

double number_in(const PluginField& field, int32_t index) {
  switch (field.type) {
    case PluginFieldType::kFLOAT32: return read_as<float>(field, index);
    case PluginFieldType::kFLOAT64: return read_as<double>(field, index);
    case PluginFieldType::kINT8: return read_as<int8_t>(field, index);
    case PluginFieldType::kINT16: return read_as<int16_t>(field, index);
    case PluginFieldType::kINT32: return read_as<int32_t>(field, index);
    case PluginFieldType::kINT64: return read_as<int64_t>(field, index);
    default: fail("the field '{}' must be an integer, a float32 or a float64", field.name);
  }
}

/// The last of that name that has data, or null.
const PluginField* find_field(const PluginFieldCollection* given, std::string_view name) {
  for (int32_t i = given != nullptr ? given->nbFields : 0; i-- > 0;) {
    const PluginField& field = given->fields[i];
    if (field.name != nullptr && field.data != nullptr && field.name == name) return &field;
  }
  return nullptr;
}

class BuiltInCreator final : public IPluginCreator {
 public:
  using Names = std::initializer_list<const char*>;

  BuiltInCreator(const char* name, int32_t outputs, Names reals, Names integers, Names lists = {},
                 int32_t list_length = 0)
      : name_(name), outputs_(outputs) {
    for (const char* field : reals)
      fields_.emplace_back(field, nullptr, PluginFieldType::kFLOAT32, 1);
    for (const char* field : integers)
      fields_.emplace_back(field, nullptr, PluginFieldType::kINT32, 1);
    for (const char* field : lists)
      fields_.emplace_back(field, nullptr, PluginFieldType::kINT32, list_length);
    collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
  }

  char const* getPluginName() const override { return name_; }
  char const* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(char const* /*name*/) override {}
  char const* getPluginNamespace() const override { return ""; }
  PluginFieldCollection const* getFieldNames() override { return &collection_; }

  IPluginV2* createPlugin(char const* /*name*/, PluginFieldCollection const* given) override {
    try {
      std::vector<double> values;
      for (const PluginField& declared : fields_) {
        const PluginField* field = find_field(given, declared.name);
        require(field == nullptr || declared.length == 1 || field->length == declared.length,
                "the field '{}' must have {} numbers", declared.name, declared.length);
        for (int32_t i = 0; i < declared.length; ++i)
          values.push_back(field != nullptr ? number_in(*field, i) : not_given);
      }
      return new BuiltInPlugin(name_, outputs_, values);
    } catch (const Error& error) {
      latest_log().error(fmt::format("{}: {}", name_, error.what()));
      return nullptr;
    }
  }

  IPluginV2* deserializePlugin(char const* /*name*/, void const* data, size_t bytes) override {
    std::vector<double> values;
    for (const PluginField& declared : fields_) values.resize(values.size() + declared.length);
    if (bytes != values.size() * sizeof(double) || (data == nullptr && bytes > 0)) return nullptr;
    if (bytes > 0) std::memcpy(values.data(), data, bytes);
    return new BuiltInPlugin(name_, outputs_, values);
  }

 private:
  static constexpr double not_given = std::numeric_limits<double>::quiet_NaN();

  const char* name_;
  int32_t outputs_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_;
};

}  // namespace

std::vector<IPluginCreator*> built_in_creators() {
  const BuiltInCreator::Names thresholds{"score_threshold", "iou_threshold"};
  const BuiltInCreator::Names combined{"max_output_size_per_class", "max_total_size",
                                       "pad_per_class", "clip_boxes"};
  const BuiltInCreator::Names batched_thresholds{"scoreThreshold", "iouThreshold"};
  const BuiltInCreator::Names batched{"shareLocation", "backgroundLabelId", "numClasses",
                                      "topK",          "keepTopK",          "isNormalized",
                                      "clipBoxes",     "scoreBits",         "caffeSemantics"};
  const BuiltInCreator::Names ssd_thresholds{"confidenceThreshold", "nmsThreshold"};
  const BuiltInCreator::Names ssd{"shareLocation",
                                  "varianceEncodedInTarget",
                                  "backgroundLabelId",
                                  "numClasses",
                                  "topK",
                                  "keepTopK",
                                  "confSigmoid",
                                  "isNormalized",
                                  "codeType",
                                  "scoreBits",
                                  "isBatchAgnostic"};
  static std::array creators{
      BuiltInCreator("EfficientNMS_TRT", 4, thresholds,
                     {"max_output_boxes", "background_class", "score_activation", "class_agnostic",
                      "box_coding"}),
      BuiltInCreator("EfficientNMS_ONNX_TRT", 1, thresholds,
                     {"max_output_boxes_per_class", "center_point_box"}),
      BuiltInCreator("EfficientNMS_Explicit_TF_TRT", 4, thresholds, combined),
      BuiltInCreator("EfficientNMS_Implicit_TF_TRT", 4, thresholds, combined),
      BuiltInCreator("BatchedNMSDynamic_TRT", 4, batched_thresholds, batched),
      BuiltInCreator("BatchedNMS_TRT", 4, batched_thresholds, batched),
      BuiltInCreator("NMSDynamic_TRT", 2, ssd_thresholds, ssd, {"inputOrder"}, 3),
      BuiltInCreator("NMS_TRT", 2, ssd_thresholds, ssd, {"inputOrder"}, 3),
      BuiltInCreator("GroupNormalizationPlugin", 1, {"eps"}, {"num_groups"}),
      BuiltInCreator("MultiscaleDeformableAttnPlugin_TRT", 1, {}, {}),
      BuiltInCreator("ModulatedDeformConv2d", 1, {}, {"group", "deformable_group"},
                     {"stride", "padding", "dilation"}, 2),
      BuiltInCreator("ROIAlign_TRT", 1, {"spatial_scale"},
                     {"coordinate_transformation_mode", "mode", "output_height", "output_width",
                      "sampling_ratio"})};
  std::vector<IPluginCreator*> pointers;
  for (BuiltInCreator& creator : creators) pointers.push_back(&creator);
  return pointers;
}

}  // namespace tenon::compat

// An IPluginV3 as a Plugin.
#pragma once

#include "nvinfer/by_level/plugin_values.h"

namespace tenon::compat {
inline namespace TENON_TRT_NAMESPACE {

class PluginV3 final : public Plugin {
 public:
  /// Takes what `method` has returned.
  PluginV3(trt::IPluginV3* object, const char* method, std::shared_ptr<const HeldFields> fields)
      : fields_(std::move(fields)), original_(object) {
    require(object != nullptr, "its {} returned null", method);
  }

  void* object() const override { return original_.get(); }
  bool is_v3() const override { return true; }
  OperatorId id() const override {
    const auto& core = capability<trt::IPluginV3OneCore>(Kind::kCORE, "it has no core capability");
    return {text_or_empty(core.getPluginName()), text_or_empty(core.getPluginVersion()),
            text_or_empty(core.getPluginNamespace())};
  }
  int output_count() const override { return checked_output_count(build().getNbOutputs()); }
  std::unique_ptr<Plugin> clone() const override {
    return std::make_unique<PluginV3>(original_->clone(), "clone", fields_);
  }
  Fields state() override { return copy_fields(runtime().getFieldsToSerialize(), true); }

  std::vector<DType> output_types(const std::vector<DType>& inputs) override {
    std::vector<trt::DataType> given;
    for (const DType dtype : inputs) given.push_back(to_data_type(dtype));
    std::vector<trt::DataType> types(output_count());
    check_status(
        build().getOutputDataTypes(types.data(), count_of(types), given.data(), count_of(given)),
        "getOutputDataTypes");
    std::vector<DType> outputs;
    for (const trt::DataType type : types) outputs.push_back(dtype_of(static_cast<int>(type)));
    return outputs;
  }

  std::vector<CustomOutput> output_shapes(const CustomNode& node) override {
    refuse_aliases();
    Expressions expressions;
    const std::vector<trt::DimsExprs> inputs = expressions.wrap(node.inputs);
    std::vector<trt::DimsExprs> values;
    for (const Extents& elements : node.shape_inputs) values.push_back(expressions.wrap(elements));
    std::vector<trt::DimsExprs> shapes(output_count());
    check_status(
        build().getOutputShapes(inputs.data(), count_of(inputs), values.data(), count_of(values),
                                shapes.data(), count_of(shapes), expressions),
        "getOutputShapes");
    std::vector<CustomOutput> outputs;
    for (const trt::DimsExprs& shape : shapes) outputs.push_back(expressions.result(shape));
    return outputs;
  }

  bool supports(const PluginPorts& ports, int position) override {
    return build().supportsFormatCombination(position, dynamic_descriptions(ports).data(),
                                             ports.input_count(), ports.output_count());
  }

  void configure(const PluginPorts& ports) override {
    const auto all = dynamic_descriptions(ports);
    check_status(build().configurePlugin(all.data(), ports.input_count(), all.data() + ports.inputs,
                                         ports.output_count()),
                 "configurePlugin");
  }

  std::size_t workspace_bytes(const PluginPorts& ports) override {
    const auto all = dynamic_descriptions(at_largest(ports));
    return build().getWorkspaceSize(all.data(), ports.input_count(), all.data() + ports.inputs,
                                    ports.output_count());
  }

  int first_tactic() override {
    const int32_t count = build().getNbTactics();
    require(count >= 0 && count <= 1 << 20, "its getNbTactics returned {}", count);
    if (count == 0) return 0;
    std::vector<int32_t> tactics(count);
    check_status(build().getValidTactics(tactics.data(), count), "getValidTactics");
    return tactics[0];
  }

  void initialize() override {}

  void attach(const PluginAllocate& allocate, int tactic) override {
    if (resources_ == nullptr) {
      auto resources = std::make_unique<Resources>(allocate);
      trt::IPluginV3* attached = runtime().attachToContext(resources.get());
      require(attached != nullptr, "its attachToContext returned null");
      resources_ = std::move(resources);
      if (attached != original_.get()) attached_.reset(attached);
    }
    check_status(runtime().setTactic(tactic), "setTactic");
  }

  void set_shapes(const PluginPorts& ports) override {
    input_count_ = ports.inputs;
    descriptions_ = descriptions(ports);
    check_status(runtime().onShapeChange(descriptions_.data(), ports.input_count(),
                                         descriptions_.data() + input_count_, ports.output_count()),
                 "onShapeChange");
  }

  void enqueue(const void* const* inputs, void* const* outputs, void* workspace,
               void* stream) override {
    check_status(runtime().enqueue(descriptions_.data(), descriptions_.data() + input_count_,
                                   inputs, outputs, workspace, static_cast<cudaStream_t>(stream)),
                 "enqueue");
  }

 private:
  using Kind = trt::PluginCapabilityType;

  template <class T>
  static int32_t count_of(const std::vector<T>& list) {
    return static_cast<int32_t>(list.size());
  }

  template <class Capability>
  Capability& capability(Kind kind, const char* failure) const {
    trt::IPluginCapability* found =
        (attached_ != nullptr ? attached_ : original_)->getCapabilityInterface(kind);
    if (found == nullptr) throw Error(failure);
    return static_cast<Capability&>(*found);
  }

  trt::IPluginV3OneBuild& build() const {
    return capability<trt::IPluginV3OneBuild>(
        Kind::kBUILD,
        "it has no build capability, which a build needs, and so does a run with shapes outside "
        "the range that the engine was built for");
  }

  trt::IPluginV3OneRuntime& runtime() const {
    return capability<trt::IPluginV3OneRuntime>(Kind::kRUNTIME, "it has no runtime capability");
  }

  void refuse_aliases() const {
    if (build().getInterfaceInfo().major < 2) return;
    for (int i = 0, count = output_count(); i < count; ++i) {
      require(static_cast<trt::IPluginV3OneBuildV2&>(build()).getAliasedInput(i) < 0,
              "an output that is aliased to an input is not supported");
    }
  }

  // In this order, so that each outlives those that may point into it.
  std::shared_ptr<const HeldFields> fields_;
  std::unique_ptr<Resources> resources_;
  std::unique_ptr<trt::IPluginV3> original_;
  std::unique_ptr<trt::IPluginV3> attached_;
  std::vector<trt::PluginTensorDesc> descriptions_;
  std::size_t input_count_ = 0;
};

}  // namespace TENON_TRT_NAMESPACE
}  // namespace tenon::compat

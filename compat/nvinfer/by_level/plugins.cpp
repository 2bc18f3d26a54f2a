// The program's creators, as PluginCreators.
#include "nvinfer/by_level/plugin_v2.h"
#include "nvinfer/by_level/plugin_v3.h"
#include "nvinfer/callbacks.h"

namespace tenon::compat {
namespace {

/// For IPluginCreator or IPluginCreatorV3One.
template <class Interface>
class Creator final : public PluginCreator {
 public:
  explicit Creator(trt::IPluginCreatorInterface& creator)
      : creator_(static_cast<Interface*>(&creator)) {}

  void* object() const override {
    return static_cast<trt::IPluginCreatorInterface*>(creator_.get());
  }
  bool is_v3() const override { return makes_v3; }
  OperatorId id() const override {
    return {text_or_empty(alive().getPluginName()), text_or_empty(alive().getPluginVersion()),
            text_or_empty(alive().getPluginNamespace())};
  }
  Fields declared_fields() const override { return copy_fields(alive().getFieldNames(), false); }

  std::unique_ptr<Plugin> create(const std::string& name, Fields fields,
                                 bool for_runtime) const override {
    const auto held = std::make_shared<const HeldFields>(name, std::move(fields));
    if constexpr (makes_v3) {
      const auto phase = for_runtime ? trt::TensorRTPhase::kRUNTIME : trt::TensorRTPhase::kBUILD;
      return std::make_unique<PluginV3>(
          alive().createPlugin(held->name(), held->collection(), phase), "createPlugin", held);
    } else {
      return std::make_unique<PluginV2>(alive().createPlugin(held->name(), held->collection()),
                                        "createPlugin", held);
    }
  }

  std::unique_ptr<Plugin> restore(const std::string& name, Fields state) const override {
    if constexpr (makes_v3) {
      return create(name, std::move(state), true);
    } else {
      require(state.size() == 1, "its state is not that of an IPluginV2");
      const auto held = std::make_shared<const HeldFields>(name, std::move(state));
      const std::string& bytes = held->fields()[0].bytes;
      return std::make_unique<PluginV2>(
          alive().deserializePlugin(held->name(), bytes.data(), bytes.size()), "deserializePlugin",
          held);
    }
  }

 private:
  static constexpr bool makes_v3 = std::is_same_v<Interface, trt::IPluginCreatorV3One>;

  Interface& alive() const {
    Interface* creator = creator_.get();
    require(creator != nullptr, "its creator has been destroyed");
    return *creator;
  }

  Watched<Interface> creator_;
};

}  // namespace

template <int level>
SharedCreator PluginWrappers<level>::wrap(nvinfer1::IPluginCreatorInterface& creator) {
  const std::string kind = text_or_empty(creator.getInterfaceInfo().kind);
  if (kind == "PLUGIN CREATOR_V1") return std::make_shared<Creator<trt::IPluginCreator>>(creator);
  require(kind == "PLUGIN CREATOR_V3ONE", "a creator of the kind '{}' is not supported", kind);
  return std::make_shared<Creator<trt::IPluginCreatorV3One>>(creator);
}

template <int level>
std::unique_ptr<Plugin> PluginWrappers<level>::copy_of(nvinfer1::IPluginV2& plugin) {
  return std::make_unique<PluginV2>(plugin.clone(), "clone", nullptr);
}

template <int level>
std::unique_ptr<Plugin> PluginWrappers<level>::copy_of(nvinfer1::IPluginV3& plugin) {
  return std::make_unique<PluginV3>(plugin.clone(), "clone", nullptr);
}

template struct PluginWrappers<TRT_COMPAT_LEVEL>;

}  // namespace tenon::compat

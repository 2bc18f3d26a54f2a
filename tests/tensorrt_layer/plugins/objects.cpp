// The registry in C++, and plugins that a program makes itself and adds to a network.
#include <tenon/tenon.h>

#include "../clients/client.h"
#include "nvinfer/plugins.h"

using namespace nvinfer1;
using tenon::DType;
using tenon::compat::copy_of;
using tenon::compat::plugin_node;
using tenon::compat::PluginNode;

namespace {

using Floats = std::vector<float>;

/// The first output, by way of the engine's bytes.
Floats run(const PluginNode& added, const tenon::TensorMap& inputs, size_t output = 0) {
  tenon::Network network;
  for (const auto& [name, tensor] : inputs) network.set_input(name, tensor.dtype(), tensor.shape());
  const int64_t two = 2;
  network.set_constant("two", {DType::int64, {1}, &two});
  network.add_node(added.node);
  network.mark_output(added.node.outputs.at(output));
  const tenon::Tensor y =
      tenon::deserialize(tenon::build(network).serialize()).session().run(inputs).begin()->second;
  return {y.data<float>(), y.data<float>() + y.size()};
}

void add_objects(IPluginRegistry& registry) {
  const Floats x{1, -2, 3, 4};
  const tenon::TensorMap inputs{{"x", {DType::float32, {2, 2}, x.data()}}};
  const Dims dims = Dims2(1, 3);
  const PluginField field("dims", &dims, PluginFieldType::kDIMS, 1);
  const PluginFieldCollection fields{1, &field};

  IPluginV2* v2 = registry.getPluginCreator("RepeatIOExt", "1")->createPlugin("", &fields);
  PluginNode added = plugin_node(*copy_of(*v2), "layer", {"x"});
  v2->destroy();
  CHECK(run(added, inputs) == Floats({1, 1, 1, -2, -2, -2, 3, 3, 3, 4, 4, 4}));
  added.lease.reset();
  try {
    run(added, inputs);
    CHECK(false);
  } catch (const tenon::Error& error) {
    CHECK(std::strstr(error.what(), "no longer exists") != nullptr);
  }

  auto* creator = static_cast<IPluginCreatorV3One*>(registry.getCreator("Positives", "1", "tests"));
  added = plugin_node(*copy_of(*own(creator->createPlugin("", &fields, TensorRTPhase::kBUILD))),
                      "layer", {"x"}, {"two"});
  CHECK(added.node.outputs.size() == 2 && run(added, inputs) == Floats({3, 9}));
}

void add_built_in(IPluginRegistry& registry) {
  const Floats boxes{0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3};
  const Floats scores{0.5, 0.75, 0.25};
  const int32_t most = 3;
  const PluginField field("max_output_boxes", &most, PluginFieldType::kINT32, 1);
  const PluginFieldCollection fields{1, &field};
  IPluginV2* nms = registry.getPluginCreator("EfficientNMS_TRT", "1")->createPlugin("", &fields);
  const PluginNode added = plugin_node(*copy_of(*nms), "nms", {"boxes", "scores"});
  nms->destroy();
  const tenon::TensorMap inputs{{"boxes", {DType::float32, {1, 3, 4}, boxes.data()}},
                                {"scores", {DType::float32, {1, 3, 1}, scores.data()}}};
  CHECK(added.node.outputs.size() == 4 && run(added, inputs, 2) == Floats({0.75, 0.25, 0}));
}

struct Mortal : IPluginCreatorV3One {
  char const* getPluginName() const noexcept override { return "Mortal"; }
  char const* getPluginVersion() const noexcept override { return "1"; }
  char const* getPluginNamespace() const noexcept override { return ""; }
  PluginFieldCollection const* getFieldNames() noexcept override { return nullptr; }
  IPluginV3* createPlugin(char const*, PluginFieldCollection const*,
                          TensorRTPhase) noexcept override {
    return nullptr;
  }
};

void register_by_hand(IPluginRegistry& registry, const Logger& logger) {
  for (int round = 0; round < 2; ++round) {
    CHECK(registry.getCreator("Mortal", "1", "mine") == nullptr);
    Mortal creator;
    CHECK(registry.registerCreator(creator, "mine"));
    CHECK(!registry.registerCreator(creator, "mine") && logger.said("already registered"));
    CHECK(registry.getCreator("Mortal", "1", "mine") == &creator);
    CHECK(registry.getPluginCreator("Mortal", "1", "mine") == nullptr);
    if (round == 1)
      CHECK(registry.deregisterCreator(creator) && !registry.deregisterCreator(creator));
  }
}

struct Shared : IPluginResource {
  explicit Shared(int& count) : releases(count) {}
  int32_t release() noexcept override { return ++releases - 1; }
  IPluginResource* clone() noexcept override { return new Shared(releases); }
  int& releases;
};

void share_resources(IPluginRegistry& registry) {
  int releases = 0;
  Shared resource(releases);
  IPluginResource* kept = registry.acquirePluginResource("key", &resource);
  CHECK(kept != &resource && registry.acquirePluginResource("key", &resource) == kept);
  CHECK(registry.releasePluginResource("key") == 0 && releases == 0);
  CHECK(registry.releasePluginResource("key") == 0 && releases == 1);
  CHECK(registry.releasePluginResource("key") != 0);
}

}  // namespace

int main(int /*count*/, char** arguments) {
  Logger logger;
  const auto runtime = own(createInferRuntime(logger));
  IPluginRegistry& registry = runtime->getPluginRegistry();
  const auto counts = [&] {
    std::pair<int32_t, int32_t> both;
    registry.getPluginCreatorList(&both.first);
    registry.getAllCreators(&both.second);
    return both;
  };
  for (int round = 0; round < 2; ++round) {
    CHECK(counts() == std::pair(2, 2));
    void* library = registry.loadLibrary(arguments[1]);
    CHECK(library != nullptr && registry.loadLibrary(arguments[1]) == library);
    CHECK(counts() == std::pair(7, 9));
    add_objects(registry);
    registry.deregisterLibrary(library);
  }
  add_built_in(registry);
  register_by_hand(registry, logger);
  share_resources(registry);
}

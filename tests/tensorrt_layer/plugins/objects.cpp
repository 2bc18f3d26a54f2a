// The registry in C++, and plugins that a program makes itself and adds to a network.
#include "../clients/client.h"

using namespace nvinfer1;

namespace {

using Floats = std::vector<float>;

/// With TensorRT 8, a network without flags has an implicit batch.
struct Project {
  Project(Logger& sink, NetworkDefinitionCreationFlags flags)
      : logger(sink),
        builder(createInferBuilder(logger)),
        network(builder->createNetworkV2(flags)),
        config(builder->createBuilderConfig()) {
    builder->setMaxBatchSize(2);
  }

  /// By way of the plan's bytes, and without the network.
  std::unique_ptr<ICudaEngine> finish(ITensor* output) {
    network->markOutput(*output);
    const auto plan = own(builder->buildSerializedNetwork(*network, *config));
    network.reset();
    return own(own(createInferRuntime(logger))->deserializeCudaEngine(plan->data(), plan->size()));
  }

  Logger& logger;
  std::unique_ptr<IBuilder> builder;
  std::unique_ptr<INetworkDefinition> network;
  std::unique_ptr<IBuilderConfig> config;
};

/// The batch counts only if it is implicit.
Floats run(ICudaEngine& engine, std::vector<Floats> tensors, size_t output_size, int batch = 2) {
  tensors.emplace_back(output_size);
  std::vector<void*> bindings;
  for (Floats& tensor : tensors) bindings.push_back(tensor.data());
  CHECK(own(engine.createExecutionContext())->execute(batch, bindings.data()));
  return tensors.back();
}

/// As tensorrtx does it, and then with new weights for the layer before the plugin.
void add_v2(IPluginRegistry& registry, Logger& logger, bool refits) {
  const Dims dims = Dims2(1, 3);
  const PluginField field("dims", &dims, PluginFieldType::kDIMS, 1);
  const PluginFieldCollection fields{1, &field};
  const float factors[] = {1, -1};
  const Weights none{DataType::kFLOAT, nullptr, 0};

  Project project(logger, 0);
  if (refits) project.config->setFlag(BuilderFlag::kREFIT);
  INetworkDefinition& network = *project.network;
  const Dims shape = network.hasImplicitBatchDimension() ? Dims{1, {2}} : Dims2(2, 2);
  ILayer* scale = network.addScale(*network.addInput("x", DataType::kFLOAT, shape),
                                   ScaleMode::kUNIFORM, none, {DataType::kFLOAT, factors, 1}, none);
  scale->setName("scale");
  ITensor* x = scale->getOutput(0);
  IPluginV2* plugin = registry.getPluginCreator("RepeatIOExt", "1")->createPlugin("", &fields);
  CHECK(network.addPluginV2(nullptr, 1, *plugin) == nullptr && logger.said("inputs is null"));
  IPluginV2Layer* layer = network.addPluginV2(&x, 1, *plugin);
  plugin->destroy();
  CHECK(layer->getType() == LayerType::kPLUGIN_V2 && network.getNbLayers() == 2);
  CHECK(std::string(layer->getPlugin().getPluginType()) == "RepeatIOExt");
  CHECK(layer->getOutput(0)->getDimensions().d[shape.nbDims - 1] == 6);
  const auto engine = project.finish(layer->getOutput(0));
  CHECK(run(*engine, {{1, -2, 3, 4}}, 12) == Floats({1, 1, 1, -2, -2, -2, 3, 3, 3, 4, 4, 4}));
  if (!refits) return;
  const auto refitter = own(createInferRefitter(*engine, logger));
  CHECK(refitter->setWeights("scale", WeightsRole::kSCALE, {DataType::kFLOAT, factors + 1, 1}));
  CHECK(refitter->refitCudaEngine());
  CHECK(run(*engine, {{-1, 2, -3, -4}}, 12) == Floats({1, 1, 1, -2, -2, -2, 3, 3, 3, 4, 4, 4}));
}

std::unique_ptr<ICudaEngine> add_v3(IPluginRegistry& registry, Logger& logger) {
  const int32_t three = 3;
  const int32_t two = 2;
  const PluginField field("times", &three, PluginFieldType::kINT32, 1);
  const PluginFieldCollection fields{1, &field};
  auto* creator = static_cast<IPluginCreatorV3One*>(registry.getCreator("Positives", "1", "tests"));

  Project project(logger, 1);
  INetworkDefinition& network = *project.network;
  ITensor* x = network.addInput("x", DataType::kFLOAT, Dims2(2, 2));
  ITensor* most = network.addConstant(Dims{1, {1}}, {DataType::kINT32, &two, 1})->getOutput(0);
  IPluginV3Layer* layer = network.addPluginV3(
      &x, 1, &most, 1, *own(creator->createPlugin("", &fields, TensorRTPhase::kBUILD)));
  CHECK(layer->getType() == LayerType::kPLUGIN_V3 && layer->getNbOutputs() == 2);
  CHECK(layer->getPlugin().getCapabilityInterface(PluginCapabilityType::kBUILD) != nullptr);
  CHECK(layer->getOutput(0)->getDimensions().d[0] == -1);
  return project.finish(layer->getOutput(0));
}

void add_built_in(IPluginRegistry& registry, Logger& logger) {
  const int32_t most = 3;
  const PluginField field("max_output_boxes", &most, PluginFieldType::kINT32, 1);
  const PluginFieldCollection fields{1, &field};
  IPluginV2* nms = registry.getPluginCreator("EfficientNMS_TRT", "1")->createPlugin("", &fields);

  Project project(logger, 1);
  ITensor* inputs[] = {project.network->addInput("boxes", DataType::kFLOAT, Dims3(1, 3, 4)),
                       project.network->addInput("scores", DataType::kFLOAT, Dims3(1, 3, 1))};
  IPluginV2Layer* layer = project.network->addPluginV2(inputs, 2, *nms);
  nms->destroy();
  CHECK(layer->getNbOutputs() == 4 && layer->getOutput(0)->getType() == DataType::kINT32);
  const Floats boxes{0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3};
  CHECK(run(*project.finish(layer->getOutput(2)), {boxes, {0.5, 0.75, 0.25}}, 3) ==
        Floats({0.75, 0.25, 0}));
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

/// Makes the plugins of another creator, which it must outlive.
struct Proxy : IPluginCreatorV3One {
  explicit Proxy(IPluginCreatorV3One& other) : real(other) {}
  char const* getPluginName() const noexcept override { return real.getPluginName(); }
  char const* getPluginVersion() const noexcept override { return real.getPluginVersion(); }
  char const* getPluginNamespace() const noexcept override { return real.getPluginNamespace(); }
  PluginFieldCollection const* getFieldNames() noexcept override { return real.getFieldNames(); }
  IPluginV3* createPlugin(char const* name, PluginFieldCollection const* fields,
                          TensorRTPhase phase) noexcept override {
    return real.createPlugin(name, fields, phase);
  }
  IPluginCreatorV3One& real;
};

/// The creator is a local of the function that loads the engine.
void outlive_the_creator(IPluginRegistry& registry, Logger& logger, bool deregisters) {
  auto* real = static_cast<IPluginCreatorV3One*>(registry.getCreator("Positives", "1", "tests"));
  CHECK(registry.deregisterCreator(*real));
  std::unique_ptr<ICudaEngine> engine;
  {
    Proxy creator(*real);
    CHECK(registry.registerCreator(creator, "tests"));
    engine = add_v3(registry, logger);
    if (deregisters) CHECK(registry.deregisterCreator(creator));
  }
  CHECK(registry.getCreator("Positives", "1", "tests") == nullptr);
  for (int round = 0; round < 2; ++round) CHECK(run(*engine, {{1, -2, 3, 4}}, 2) == Floats({3, 9}));
  CHECK(registry.registerCreator(*real, "tests"));
}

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
    CHECK(counts() == std::make_pair(12, 12));
    void* library = registry.loadLibrary(arguments[1]);
    CHECK(library != nullptr && registry.loadLibrary(arguments[1]) == library);
    CHECK(counts() == std::make_pair(17, 19));
    add_v2(registry, logger, round == 1);
    CHECK(run(*add_v3(registry, logger), {{1, -2, 3, 4}}, 2) == Floats({3, 9}));
    outlive_the_creator(registry, logger, round == 1);
    registry.deregisterLibrary(library);
  }
  add_built_in(registry, logger);
  register_by_hand(registry, logger);
  share_resources(registry);
}

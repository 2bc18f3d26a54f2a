// Makes every object and destroys them in a random order, using those that are left after each.
// The model has static shapes, one input and one output.
#include <algorithm>
#include <functional>
#include <random>

#include "client.h"

using namespace nvinfer1;

namespace {

struct World {
  std::unique_ptr<Logger> logger{new Logger};
  std::unique_ptr<IBuilder> builder{createInferBuilder(*logger)};
  std::unique_ptr<INetworkDefinition> network{builder->createNetworkV2(0)};
  std::unique_ptr<IBuilderConfig> config{builder->createBuilderConfig()};
  std::unique_ptr<ITimingCache> cache{config->createTimingCache(nullptr, 0)};
  std::unique_ptr<nvonnxparser::IParser> parser{nvonnxparser::createParser(*network, *logger)};
  std::unique_ptr<IRuntime> runtime{createInferRuntime(*logger)};
  std::unique_ptr<IHostMemory> plan;
  std::unique_ptr<ICudaEngine> engine;
  std::unique_ptr<IExecutionContext> context;
  std::unique_ptr<IEngineInspector> inspector;
};

std::string run(IExecutionContext& context, std::string const& contents) {
  const Buffer input(contents);
  const Buffer output(4 * volume(context.getTensorShape(context.getEngine().getIOTensorName(1))));
  std::vector<void*> bindings{input.data(), output.data()};
  CHECK(context.executeV2(bindings.data()));
  return output.read();
}

/// Some of these calls fail on purpose, so that they log.
void use(World& world, std::string const& input, std::string const& expected) {
  if (world.parser) CHECK(!world.parser->parseFromFile("", 0) && world.parser->getNbErrors() > 0);
  if (world.network)
    CHECK(world.network->getInput(0)->getDimensions().nbDims > 0 &&
          world.network->getInput(9) == nullptr);
  if (world.config) CHECK(own(world.config->getTimingCache()->serialize())->size() > 0);
  if (world.builder && world.network && world.config)
    own(world.builder->buildSerializedNetwork(*world.network, *world.config));
  if (world.runtime) CHECK(world.runtime->deserializeCudaEngine("junk", 4) == nullptr);
  if (world.engine) CHECK(run(*own(world.engine->createExecutionContext()), input) == expected);
  if (world.context)
    CHECK(run(*world.context, input) == expected && !world.context->setTensorAddress("", nullptr));
  if (world.inspector)
    CHECK(world.inspector->getEngineInformation(LayerInformationFormat::kONELINE) != nullptr);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string input = read_input(argv[2], 0);
  for (int seed = 0; seed < std::stoi(argv[3]); ++seed) {
    World world;
    CHECK(world.parser->parseFromFile(argv[1], 0));
    world.config->addOptimizationProfile(world.builder->createOptimizationProfile());
    world.config->setTimingCache(*world.cache, false);
    world.plan = own(world.builder->buildSerializedNetwork(*world.network, *world.config));
    world.engine =
        own(world.runtime->deserializeCudaEngine(world.plan->data(), world.plan->size()));
    world.context = own(world.engine->createExecutionContext());
    world.inspector = own(world.engine->createEngineInspector());
    world.inspector->setExecutionContext(world.context.get());
    const std::string expected = run(*world.context, input);
    write_output(argv[2], 0, expected);
    std::vector<std::function<void()>> deaths{
        [&] { world.logger.reset(); },   [&] { world.builder.reset(); },
        [&] { world.network.reset(); },  [&] { world.config.reset(); },
        [&] { world.cache.reset(); },    [&] { world.parser.reset(); },
        [&] { world.runtime.reset(); },  [&] { world.plan.reset(); },
        [&] { world.engine.reset(); },   [&] { world.context.reset(); },
        [&] { world.inspector.reset(); }};
    std::shuffle(deaths.begin(), deaths.end(), std::mt19937(seed));
    for (const auto& destroy : deaths) {
      destroy();
      use(world, input, expected);
    }
  }
}

// TensorRT 8's bindings, with the second of two profiles, on a model with one dynamic input.
#include "client.h"

using namespace nvinfer1;

static_assert(NV_TENSORRT_VERSION == 8601 && sizeof(Dims::d[0]) == 4, "level 8");

namespace {

void add_profile(IBuilder& builder, IBuilderConfig& config, char const* name, Dims dims,
                 int32_t most) {
  IOptimizationProfile* profile = builder.createOptimizationProfile();
  dims.d[0] = 1;
  CHECK(profile->setDimensions(name, OptProfileSelector::kMIN, dims));
  dims.d[0] = most;
  CHECK(profile->setDimensions(name, OptProfileSelector::kOPT, dims));
  CHECK(profile->setDimensions(name, OptProfileSelector::kMAX, dims));
  CHECK(config.addOptimizationProfile(profile) >= 0);
}

ICudaEngine* build(Logger& logger, char const* model, Dims const& dims) {
  IBuilder* builder = createInferBuilder(logger);
  INetworkDefinition* network = builder->createNetworkV2(1);
  nvonnxparser::IParser* parser = nvonnxparser::createParser(*network, logger);
  const std::string bytes = read_file(model);
  CHECK(parser->parse(bytes.data(), bytes.size()));
  IBuilderConfig* config = builder->createBuilderConfig();
  config->setMaxWorkspaceSize(1 << 28);
  CHECK(config->getFlags() == 1U << 7);
  config->clearFlag(BuilderFlag::kTF32);
  add_profile(*builder, *config, network->getInput(0)->getName(), dims, 1);
  add_profile(*builder, *config, network->getInput(0)->getName(), dims, 8);
  ICudaEngine* engine = builder->buildEngineWithConfig(*network, *config);
  parser->destroy();
  network->destroy();
  config->destroy();
  builder->destroy();
  return engine;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  CHECK(getInferLibVersion() == 8601);
  Logger logger;
  const Dims dims = read_shape(argv[2], 0);
  ICudaEngine* engine = build(logger, argv[1], dims);
  CHECK(engine != nullptr && !engine->hasImplicitBatchDimension());
  const int32_t first = engine->getNbBindings() / 2;
  CHECK(engine->getBindingName(first) == engine->getBindingName(0) + std::string(" [profile 1]"));
  CHECK(engine->getBindingIndex(engine->getBindingName(first)) == first);
  CHECK(engine->getBindingIndex("nothing") == -1);
  CHECK(engine->bindingIsInput(first) && !engine->bindingIsInput(first + 1));
  CHECK(engine->getBindingDimensions(0).d[0] == -1);
  CHECK(engine->getProfileDimensions(first, 1, OptProfileSelector::kMAX).d[0] == 8);

  IExecutionContext* context = engine->createExecutionContext();
  cudaStream_t stream = create_stream();
  CHECK(context->setOptimizationProfileAsync(1, stream) && !context->allInputDimensionsSpecified());
  CHECK(context->setBindingDimensions(first, dims) && context->allInputDimensionsSpecified());
  std::vector<Buffer> buffers{Buffer(read_input(argv[2], 0))};
  for (int32_t binding = first + 1; binding < 2 * first; ++binding) {
    CHECK(engine->getBindingDataType(binding) != DataType::kINT64);
    buffers.emplace_back(4 * volume(context->getBindingDimensions(binding)));
  }
  std::vector<void*> bindings(first, nullptr);
  for (const Buffer& buffer : buffers) bindings.push_back(buffer.data());
  CHECK(context->enqueueV2(bindings.data(), stream, nullptr));
  for (int32_t index = 1; index < first; ++index)
    write_output(argv[2], index - 1, buffers[index].read(stream));
  context->destroy();
  engine->destroy();
}

// Parses, builds, loads and runs a model with two inputs, and checks nothing on the way.
#include "client.h"

using namespace nvinfer1;

int main(int /*argc*/, char** argv) {
  Logger logger;
  IBuilder* builder = createInferBuilder(logger);
  INetworkDefinition* network = builder->createNetworkV2(
      1U << static_cast<uint32_t>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH));
  nvonnxparser::IParser* parser = nvonnxparser::createParser(*network, logger);
  parser->parseFromFile(argv[1], static_cast<int32_t>(ILogger::Severity::kWARNING));
  IBuilderConfig* config = builder->createBuilderConfig();
  config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 1U << 20);
  IHostMemory* plan = builder->buildSerializedNetwork(*network, *config);
  IRuntime* runtime = createInferRuntime(logger);
  ICudaEngine* engine = runtime->deserializeCudaEngine(plan->data(), plan->size());
  IExecutionContext* context = engine->createExecutionContext();

  const Buffer image(read_input(argv[2], 0));
  const Buffer segments(read_input(argv[2], 1));
  const Buffer mask(volume(context->getTensorShape("mask")) * sizeof(float));
  context->setTensorAddress("img", image.data());
  context->setTensorAddress("seg", segments.data());
  context->setTensorAddress("mask", mask.data());
  std::cout << (context->enqueueV3(nullptr) ? "ran" : "did not run") << std::endl;
  write_output(argv[2], 0, mask.read());

  delete parser;
  delete network;
  delete config;
  delete builder;
  delete plan;
  delete runtime;
  delete engine;
  delete context;
}

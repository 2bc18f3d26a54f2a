// TensorRT 10's named tensors, with an allocator, a profiler, an inspector and a timing cache, on a
// model with one dynamic input. On a GPU, the outputs come from the program's own CUDA graph.
namespace nvinfer1 {
class ICudaEngine;  // Programs do this in their headers.
}

#include <NvInferPlugin.h>

#include <map>

#include "client.h"

using namespace nvinfer1;

static_assert(NV_TENSORRT_VERSION == 100800 && sizeof(Dims::d[0]) == 8, "level 10");

namespace {

struct Allocator : IOutputAllocator {
  void* reallocateOutputAsync(char const* name, void* /*current*/, uint64_t size,
                              uint64_t /*alignment*/, cudaStream_t /*stream*/) noexcept override {
    if (buffers.count(name) == 0) buffers.emplace(name, Buffer(size));
    return buffers.at(name).data();
  }
  void notifyShape(char const* /*name*/, Dims const& dims) noexcept override {
    batches.push_back(dims.d[0]);
  }

  std::map<std::string, Buffer> buffers;
  std::vector<int64_t> batches;
};

struct Profiler : IProfiler {
  void reportLayerTime(char const* /*name*/, float milliseconds) noexcept override {
    layers += milliseconds > 0 ? 1 : 0;
  }

  int32_t layers = 0;
};

std::unique_ptr<IHostMemory> build(Logger& logger, char const* model, Dims dims) {
  auto builder = own(createInferBuilder(logger));
  auto network = own(builder->createNetworkV2(0));
  CHECK(own(nvonnxparser::createParser(*network, logger))->parseFromFile(model, 0));
  CHECK(network->getLayer(0)->getType() == LayerType::kCONVOLUTION);
  auto config = own(builder->createBuilderConfig());
  config->clearFlag(BuilderFlag::kTF32);
  config->setProfilingVerbosity(ProfilingVerbosity::kDETAILED);
  auto cache = own(config->createTimingCache(nullptr, 0));
  CHECK(config->setTimingCache(*cache, false) && config->getTimingCache() == cache.get());
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  for (const auto selector :
       {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX}) {
    CHECK(!profile->isValid() || selector == OptProfileSelector::kMIN);
    dims.d[0] = 1 + 4 * static_cast<int>(selector);
    CHECK(profile->setDimensions(network->getInput(0)->getName(), selector, dims));
  }
  CHECK(config->addOptimizationProfile(profile) == 0);
  auto plan = own(builder->buildSerializedNetwork(*network, *config));
  CHECK(own(cache->serialize())->size() > 0);
  return plan;
}

void run_last(IExecutionContext& context, cudaStream_t stream) {
#ifdef WITH_CUDA
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK(context.enqueueV3(stream));
  CHECK(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  CHECK(cudaGraphInstantiate(&instance, graph, 0) == cudaSuccess);
  CHECK(cudaGraphLaunch(instance, stream) == cudaSuccess);
#else
  CHECK(context.enqueueV3(stream));
#endif
}

}  // namespace

int main(int /*argc*/, char** argv) {
  Logger logger;
  CHECK(initLibNvInferPlugins(&logger, ""));
  const Dims dims = read_shape(argv[2], 0);
  auto plan = build(logger, argv[1], dims);
  auto engine =
      own(own(createInferRuntime(logger))->deserializeCudaEngine(plan->data(), plan->size()));
  plan.reset();
  auto context = own(engine->createExecutionContext());
  CHECK(&context->getEngine() == engine.get());

  char const* input = engine->getIOTensorName(0);
  char const* missing = nullptr;
  CHECK(context->inferShapes(1, &missing) == 1 && missing == std::string(input));
  CHECK(context->setInputShape(input, dims) && context->inferShapes(0, nullptr) == 0);
  const std::string contents = read_input(argv[2], 0);
  const Buffer buffer(std::string(contents.size(), '\0'));
  CHECK(context->setInputTensorAddress(input, buffer.data()));
  Allocator allocator;
  const int32_t outputs = engine->getNbIOTensors() - 1;
  for (int32_t index = 1; index <= outputs; ++index) {
    CHECK(engine->getTensorIOMode(engine->getIOTensorName(index)) == TensorIOMode::kOUTPUT);
    CHECK(context->setOutputAllocator(engine->getIOTensorName(index), &allocator));
  }

  cudaStream_t stream = create_stream();
  Profiler profiler;
  context->setProfiler(&profiler);
  CHECK(context->enqueueV3(stream) && profiler.layers > 0 &&
        profiler.layers == engine->getNbLayers());
  context->setProfiler(nullptr);
  auto inspector = own(engine->createEngineInspector());
  CHECK(inspector->setExecutionContext(context.get()));
  CHECK(std::strstr(inspector->getEngineInformation(LayerInformationFormat::kJSON), "LayerType") !=
        nullptr);

  copy_async(buffer.data(), contents.data(), contents.size(), stream);
  run_last(*context, stream);
  CHECK(allocator.batches == std::vector<int64_t>(2 * outputs, dims.d[0]));
  for (int32_t index = 0; index < outputs; ++index)
    write_output(argv[2], index,
                 allocator.buffers.at(engine->getIOTensorName(index + 1)).read(stream));
}

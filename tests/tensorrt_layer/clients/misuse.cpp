// Mistakes that must end in a logged error. The model has static shapes, from modelInput to
// modelOutput.
#include "client.h"

using namespace nvinfer1;

namespace {

void call_null_objects(Logger& logger) {
  auto builder = own(createInferBuilder(logger));
  auto network = own(builder->createNetworkV2(0));
  ITensor* tensor = network->getInput(0);
  CHECK(logger.said("there is no input 0"));
  CHECK(tensor->getDimensions().nbDims == -1 && logger.said("ITensor is null"));
  ISoftMaxLayer* layer = network->addSoftMax(*tensor);
  layer->setAxes(2);
  CHECK(layer->getOutput(0)->getName() == std::string());
  ICudaEngine* engine =
      builder->buildEngineWithConfig(*network, *own(builder->createBuilderConfig()));
  CHECK(logger.said("no outputs"));
  CHECK(engine->getNbIOTensors() == 0 && logger.said("ICudaEngine::getNbIOTensors"));
  IExecutionContext* context = engine->createExecutionContext();
  CHECK(!context->enqueueV3(nullptr) && context->getEngine().getBindingIndex("x") == -1);
  context->destroy();
  delete engine;
}

void misuse_addresses(Logger& logger, IExecutionContext& context, std::string input,
                      std::string const& folder) {
  std::string output(4 * volume(context.getTensorShape("modelOutput")), '\0');
  CHECK(!context.enqueueV3(nullptr) && logger.said("'modelInput' has a null address"));
  CHECK(!context.setTensorAddress(nullptr, &input[0]) && !context.executeV2(nullptr));
  CHECK(!context.setTensorAddress("input", &input[0]) &&
        logger.said("'modelInput', 'modelOutput'"));
  CHECK(!context.setInputShape("modelInput", Dims{9, {}}) &&
        !context.setInputShape("modelInput", Dims2(1, 1)));
  CHECK(context.setTensorAddress("modelInput", &input[0]));
  CHECK(!context.enqueueV3(nullptr) && logger.said("'modelOutput' has a null address"));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  context.setTensorAddress("modelOutput", reinterpret_cast<void*>(4096));
  CHECK(!context.enqueueV3(nullptr) && logger.said("'modelOutput'") && logger.said("freed"));
#ifdef WITH_CUDA
  const Buffer small(output.size() / 4);
  context.setTensorAddress("modelOutput", small.data());
  CHECK(!context.enqueueV3(nullptr) && logger.said("'modelOutput'") && logger.said("has only"));
  void* freed = Buffer(64 << 20).data();
  context.setTensorAddress("modelOutput", freed);
  CHECK(!context.enqueueV3(nullptr) && logger.said("freed"));
#endif
  // Host memory works on any device.
  CHECK(context.setTensorAddress("modelOutput", &output[0]) && context.enqueueV3(nullptr));
  synchronize(nullptr);
  write_output(folder, 0, output);
  {
    struct : IOutputAllocator {
      void notifyShape(char const* /*name*/, Dims const& /*dims*/) noexcept override {}
    } allocator;
    CHECK(context.setOutputAllocator("modelOutput", &allocator));
    CHECK(!context.enqueueV3(nullptr) && logger.said("gave no memory"));
  }
  CHECK(!context.enqueueV3(nullptr) && logger.said("has been destroyed"));
  CHECK(context.getOutputAllocator("modelOutput") == nullptr);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  Logger logger;
  call_null_objects(logger);
  CHECK(getPluginRegistry()->loadLibrary("libmine.so") == nullptr && logger.said("libmine.so"));
  auto engine = build_engine(logger, argv[1]);
  CHECK(engine->getTensorShape("nothing").nbDims == -1 &&
        engine->getTensorIOMode("nothing") == TensorIOMode::kNONE);
  CHECK(engine->getIOTensorName(2) == nullptr && engine->getIOTensorName(-1) == nullptr);
  misuse_addresses(logger, *own(engine->createExecutionContext()), read_input(argv[2], 0), argv[2]);
}

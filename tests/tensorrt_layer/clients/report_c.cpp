// A sample's class whose logger and runtime are locals of build(), and which trusts a cached plan.
#include "client.h"

using namespace nvinfer1;

class Sample {
 public:
  Sample(std::string model, std::string folder)
      : model_(std::move(model)), folder_(std::move(folder)) {}

  bool build() {
    Logger logger;
    std::string plan = read_file(folder_ + "/cached.engine");
    if (plan.empty()) {
      std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
      std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(1));
      std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
      std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
      if (!parser->parseFromFile(model_.c_str(), 2)) return EXIT_FAILURE;
      config->setProfileStream(create_stream());
      std::unique_ptr<IHostMemory> built(builder->buildSerializedNetwork(*network, *config));
      plan.assign(static_cast<char const*>(built->data()), built->size());
      write_file(folder_ + "/cached.engine", plan);
      std::cout << "built a plan" << std::endl;
    }
    std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
    engine_.reset(runtime->deserializeCudaEngine(plan.data(), plan.size(), nullptr));
    return engine_ == nullptr ? EXIT_FAILURE : true;
  }

  bool infer() {
    std::unique_ptr<IExecutionContext> context(engine_->createExecutionContext());
    if (!context) return false;
    const Dims shape = engine_->getBindingDimensions(engine_->getBindingIndex("modelOutput"));
    const Buffer input(read_input(folder_, 0));
    const Buffer output(volume(shape) * sizeof(float));
    std::vector<void*> bindings{input.data(), output.data()};
    if (!context->executeV2(bindings.data())) return false;
    write_output(folder_, 0, output.read());
    return true;
  }

 private:
  std::string model_;
  std::string folder_;
  std::shared_ptr<ICudaEngine> engine_;
};

int main(int /*argc*/, char** argv) {
  Sample sample(argv[1], argv[2]);
  sample.build();
  return sample.infer() ? 0 : 1;
}

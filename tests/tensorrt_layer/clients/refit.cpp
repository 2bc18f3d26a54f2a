// Builds old.onnx, and refits it in each way to the weights of the model, which are also in
// NAME.bin. The models have static shapes, one input and one output.
#include <map>

#include "client.h"

using namespace nvinfer1;

namespace {

std::unique_ptr<ICudaEngine> build(Logger& logger, std::string const& model, bool refittable) {
  auto builder = own(createInferBuilder(logger));
  auto network = own(builder->createNetworkV2(TRT_COMPAT_LEVEL == 8 ? 1 : 0));
  CHECK(own(nvonnxparser::createParser(*network, logger))->parseFromFile(model.c_str(), 0));
  auto config = own(builder->createBuilderConfig());
  if (refittable) config->setFlag(BuilderFlag::kREFIT);
  auto plan = own(builder->buildSerializedNetwork(*network, *config));
  return own(own(createInferRuntime(logger))->deserializeCudaEngine(plan->data(), plan->size()));
}

void refit_from_device(IRefitter& refitter, std::string const& folder) {
  std::vector<char const*> names(refitter.getAllWeights(0, nullptr));
  CHECK(refitter.getAllWeights(static_cast<int32_t>(names.size()), names.data()) == 4);
  std::vector<Buffer> buffers;
  for (char const* name : names) {
    buffers.emplace_back(read_file(folder + "/" + name + ".bin"));
    Weights weights = refitter.getWeightsPrototype(name);
    weights.values = buffers.back().data();
    CHECK(refitter.setNamedWeights(name, weights, TensorLocation::kDEVICE));
    CHECK(refitter.getNamedWeights(name).values == weights.values);
    CHECK(refitter.getWeightsLocation(name) == TensorLocation::kDEVICE);
  }
  CHECK(refitter.getMissingWeights(0, nullptr) == 0 &&
        refitter.refitCudaEngineAsync(create_stream()));
  // Version 8 forgets them by itself.
  for (char const* name : names) CHECK(refitter.unsetNamedWeights(name) == (TRT_COMPAT_LEVEL > 8));
}

void refit_by_role(IRefitter& refitter, std::string const& folder) {
  std::vector<char const*> layers(4);
  std::vector<WeightsRole> roles(4);
  CHECK(refitter.getAll(1, layers.data(), roles.data()) == 4 && layers[1] == nullptr);
  refitter.getAll(4, layers.data(), roles.data());
  std::map<int, std::string> files;
  for (int i = 0; i < 4; ++i) {
    const std::string& bytes = files[i] = read_file(folder + "/w" + std::to_string(i) + ".bin");
    const Weights weights{DataType::kFLOAT, bytes.data(), static_cast<int64_t>(bytes.size() / 4)};
    CHECK(refitter.setWeights(layers[i], roles[i], weights));
  }
  CHECK(refitter.getMissing(0, nullptr, nullptr) == 0 && refitter.refitCudaEngine());
}

}  // namespace

int main(int /*argc*/, char** argv) {
  Logger logger;
  const std::string folder = argv[2];
  const std::string old_model = folder + "/old.onnx";
  IRefitter* none = createInferRefitter(*build(logger, old_model, false), logger);
  CHECK(none == nullptr && logger.said("REFIT flag") && !none->refitCudaEngine());

  auto engine = build(logger, old_model, true);
  CHECK(engine->isRefittable());
  char const* name = engine->getName();
  auto context = own(engine->createExecutionContext());
  auto refitter = own(createInferRefitter(*engine, logger));
  auto parser = own(nvonnxparser::createParserRefitter(*refitter, logger));
  engine.reset();
  const std::string before = run_on_input(*context, folder);
  refit_from_device(*refitter, folder);
  const std::string after = run_on_input(*context, folder);
  CHECK(after != before && std::string(name) == context->getEngine().getName());

  CHECK(!parser->refitFromBytes("junk", 4) && parser->getNbErrors() == 1);
  CHECK(refitter->getWeightsPrototype("absent").count == -1);
  CHECK(parser->refitFromFile(old_model.c_str()) && refitter->refitCudaEngine());
  CHECK(run_on_input(*context, folder) == before);
  refit_by_role(*refitter, folder);
  CHECK(run_on_input(*context, folder) == after);
  write_output(folder, 0, after);
}

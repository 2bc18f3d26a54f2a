// TensorRT 11, on a Pad whose amounts are a shape tensor in host memory.
#include "client.h"

using namespace nvinfer1;

static_assert(NV_TENSORRT_VERSION == 110100 &&
                  static_cast<int>(BuilderFlag::kVERSION_COMPATIBLE) == 12,
              "level 11");

int main(int /*argc*/, char** argv) {
  Logger logger;
  auto builder = own(createInferBuilder(logger));
  auto network = own(builder->createNetworkV2(0));
  CHECK(network->getFlag(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED));
  CHECK(own(nvonnxparser::createParser(*network, logger))->parseFromFile(argv[1], 0));
  CHECK(!network->getInput(0)->isShapeTensor() && network->getInput(1)->isShapeTensor());

  IOptimizationProfile* profile = builder->createOptimizationProfile();
  for (const auto selector :
       {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX}) {
    const int64_t step = static_cast<int64_t>(selector);
    const std::vector<int64_t> pads{0, 8 * step, 8 * step, 0, 0, 8 * step, 8 * step, 0};
    CHECK(
        profile->setDimensions("input_image", selector, Dims4(1, 1 + 32 * step, 1 + 32 * step, 3)));
    CHECK(profile->setShapeValuesV2("pad_sizes", selector, pads.data(), 8));
  }
  auto config = own(builder->createBuilderConfig());
  config->addOptimizationProfile(profile);
  auto plan = own(builder->buildSerializedNetwork(*network, *config));
  auto engine =
      own(own(createInferRuntime(logger))->deserializeCudaEngine(plan->data(), plan->size()));
  CHECK(engine->isShapeInferenceIO("pad_sizes") &&
        engine->getTensorLocation("pad_sizes") == TensorLocation::kHOST);
  CHECK(engine->getTensorDataType("pad_sizes") == DataType::kINT64);
  CHECK(engine->getProfileTensorValuesV2("pad_sizes", 0, OptProfileSelector::kMAX)[1] == 16);

  auto context = own(engine->createExecutionContext());
  const Buffer image(read_input(argv[2], 0));
  const std::string pads = read_input(argv[2], 1);
  CHECK(context->setInputShape("input_image", read_shape(argv[2], 0)));
  CHECK(context->getTensorShape("paded_image").d[1] == -1);
  CHECK(context->setInputTensorAddress("input_image", image.data()));
  CHECK(context->setInputTensorAddress("pad_sizes", pads.data()));
  CHECK(context->getMaxOutputSize("paded_image") == 97 * 97 * 3 * 4);
  const Buffer padded(4 * volume(context->getTensorShape("paded_image")));
  CHECK(context->setOutputTensorAddress("paded_image", padded.data()));
  cudaStream_t stream = create_stream();
  CHECK(context->enqueueV3(stream));
  write_output(argv[2], 0, padded.read(stream));
}

// An INT8 build from a calibrator, and then from its cache. The model has a dynamic batch, one
// input and one output; the input is the one batch, and is also run.
#include "client.h"

using namespace nvinfer1;

namespace {

template <class Base>
struct Calibrator : Base {
  explicit Calibrator(std::string const& folder) : batch(read_input(folder, 0)) {}

  int32_t getBatchSize() const noexcept override { return 1; }
  bool getBatch(void* bindings[], char const* names[], int32_t count) noexcept override {
    CHECK(count == 1 && std::string(names[0]) == "x0");
    bindings[0] = batch.data();
    return ++calls == 1;
  }
  void const* readCalibrationCache(size_t& length) noexcept override {
    length = cache.size();
    return cache.empty() ? nullptr : cache.data();
  }
  void writeCalibrationCache(void const* bytes, size_t length) noexcept override {
    cache.assign(static_cast<char const*>(bytes), length);
  }

  Buffer batch;
  int calls = 0;
  std::string cache;
};

struct Legacy : Calibrator<IInt8LegacyCalibrator> {
  using Calibrator::Calibrator;
  double getQuantile() const noexcept override { return 2; }
  double getRegressionCutoff() const noexcept override { return 1; }
  void const* readHistogramCache(size_t&) noexcept override { return nullptr; }
  void writeHistogramCache(void const*, size_t) noexcept override {}
};

IOptimizationProfile* profile_up_to(IBuilder& builder, Dims most, int usual_batch) {
  IOptimizationProfile* profile = builder.createOptimizationProfile();
  profile->setDimensions("x0", OptProfileSelector::kMAX, most);
  most.d[0] = usual_batch;
  profile->setDimensions("x0", OptProfileSelector::kOPT, most);
  profile->setDimensions("x0", OptProfileSelector::kMIN, most);
  return profile;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  Logger logger;
  const std::string folder = argv[2];
  const Dims shape = read_shape(folder, 0);
  auto builder = own(createInferBuilder(logger));
  auto network = own(builder->createNetworkV2(1));
  CHECK(own(nvonnxparser::createParser(*network, logger))->parseFromFile(argv[1], 0));
  auto config = own(builder->createBuilderConfig());
  config->setFlag(BuilderFlag::kINT8);
  config->addOptimizationProfile(profile_up_to(*builder, shape, 1));
  IOptimizationProfile* whole = profile_up_to(*builder, shape, static_cast<int>(shape.d[0]));
  CHECK(config->setCalibrationProfile(whole) && config->getCalibrationProfile() == whole);
  const auto build = [&] { return builder->buildEngineWithConfig(*network, *config); };
  CHECK(build() == nullptr && logger.said("set a calibrator"));
  {
    Legacy legacy(folder);
    config->setInt8Calibrator(&legacy);
    CHECK(build() == nullptr && logger.said("quantile must be"));
  }
  CHECK(build() == nullptr && logger.said("calibrator has been destroyed"));

  Calibrator<IInt8MinMaxCalibrator> calibrator(folder);
  config->setInt8Calibrator(&calibrator);
  own(build());
  write_file(folder + "/cache", calibrator.cache);
  auto engine = own(build());
  CHECK(calibrator.calls == 2);
  auto context = own(engine->createExecutionContext());
  CHECK(context->setInputShape("x0", shape));
  const Buffer output(4 * volume(context->getTensorShape(engine->getIOTensorName(1))));
  std::vector<void*> bindings{calibrator.batch.data(), output.data()};
  CHECK(context->executeV2(bindings.data()));
  write_output(folder, 0, output.read());
}

#include "nvinfer/states.h"

namespace nvinfer1 {

using namespace tenon::compat;

namespace {

tenon::Engine build_with(const State<IBuilder>& builder, const INetworkDefinition* network,
                         const IBuilderConfig* options) {
  Config config = handle_of(options).config;
  config.max_batch = builder.max_batch;
  for (const Shared<IOptimizationProfile>& profile : handle_of(options).profiles)
    config.profiles.push_back(profile->finish());
  return build_engine(handle_of(network).network.definition, config);
}

}  // namespace

IBuilder* detail::createBuilder(ILogger* logger, int32_t level) noexcept {
  return create_root<IBuilder>(logger, level);
}

INetworkDefinition* IBuilder::createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
  return call(this, [&](auto& self) {
    return Handle<INetworkDefinition>::create(self.log,
                                              NetworkState{{self.level, flags, self.log}});
  });
}

IBuilderConfig* IBuilder::createBuilderConfig() noexcept {
  return call(this, [](auto& self) { return Handle<IBuilderConfig>::create(self.log); });
}

IOptimizationProfile* IBuilder::createOptimizationProfile() noexcept {
  return call(this, [](auto& self) {
    const auto profile = std::make_shared<Handle<IOptimizationProfile>>(self.log);
    profile->shared = profile;
    return self.profiles.emplace_back(profile).get();
  });
}

IHostMemory* IBuilder::buildSerializedNetwork(INetworkDefinition& network,
                                              IBuilderConfig& config) noexcept {
  return call(this, [&](auto& self) {
    return Handle<IHostMemory>::create(self.log, build_with(self, &network, &config).serialize());
  });
}

ICudaEngine* IBuilder::buildEngineWithConfig(INetworkDefinition& network,
                                             IBuilderConfig& config) noexcept {
  return call(this, [&](auto& self) {
    return Handle<ICudaEngine>::create(
        self.log,
        std::make_shared<Plan>(build_with(self, &network, &config), self.level, self.log));
  });
}

void IBuilder::setMaxBatchSize(int32_t batch) noexcept {
  call(this, [&](auto& self) {
    require(batch >= 1, "the batch must be at least 1, not {}", batch);
    self.max_batch = batch;
  });
}

int32_t IBuilder::getMaxBatchSize() const noexcept {
  return call(this, [](auto& self) { return self.max_batch.value_or(1); });
}

bool IBuilder::platformHasFastFp16() const noexcept {
  return call(this, [](auto& /*self*/) { return tenon::has_gpu(); });
}

bool IBuilder::platformHasTf32() const noexcept {
  return call(this, [](auto& /*self*/) { return tenon::has_gpu(); });
}

ILogger* IBuilder::getLogger() const noexcept {
  return call(this, [](auto& self) { return self.logger.get(); });
}

void IBuilder::setGpuAllocator(IGpuAllocator* allocator) noexcept {
  decline(this, allocator != nullptr, without_allocator);
}

void IBuilder::setErrorRecorder(IErrorRecorder* recorder) noexcept {
  decline(this, recorder != nullptr, without_recorder);
}

}  // namespace nvinfer1

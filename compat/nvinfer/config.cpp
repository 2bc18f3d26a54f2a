// IBuilderConfig, with its profiles and its timing cache.
#include "nvinfer/states.h"

namespace tenon::compat {
namespace {

using Parts = State<nv::IOptimizationProfile>::Parts;

std::map<std::string, ShapeRange> finish_ranges(const Parts& parts, bool are_sizes) {
  std::map<std::string, ShapeRange> ranges;
  for (const auto& [name, bounds] : parts) {
    const auto& [min, opt, max] = bounds;
    if (!min || !opt || !max) fail("the profile for '{}' lacks one of kMIN, kOPT and kMAX", name);
    check_range(name, ranges[name] = {*min, *opt, *max}, are_sizes);
  }
  return ranges;
}

}  // namespace

Profile State<nv::IOptimizationProfile>::finish() const {
  return {finish_ranges(shapes, true), finish_ranges(values, false)};
}

}  // namespace tenon::compat

namespace nvinfer1 {

using namespace tenon::compat;

namespace {

template <class Value>
void set_values(State<IOptimizationProfile>& profile, char const* input,
                OptProfileSelector selector, Value const* values, int32_t count) {
  require(count == 0 || (count > 0 && values != nullptr),
          "the values are null, or their count is negative");
  const std::size_t part = index_of(selector);
  profile.values[std::string(text_of(input))][part].emplace(values, values + count);
}

std::optional<tenon::Dims> find_values(const State<IOptimizationProfile>& profile,
                                       char const* input, OptProfileSelector selector) {
  const auto found = profile.values.find(text_of(input));
  return found != profile.values.end() ? found->second[index_of(selector)] : std::nullopt;
}

}  // namespace

bool IOptimizationProfile::setShapeValues(char const* input, OptProfileSelector selector,
                                          int32_t const* values, int32_t count) noexcept {
  return call(this, [&](auto& self) { set_values(self, input, selector, values, count); });
}

bool IOptimizationProfile::setShapeValuesV2(char const* input, OptProfileSelector selector,
                                            int64_t const* values, int32_t count) noexcept {
  return call(this, [&](auto& self) { set_values(self, input, selector, values, count); });
}

int32_t IOptimizationProfile::getNbShapeValues(char const* input) const noexcept {
  return call_or(-1, this, [&](auto& self) {
    const auto values = find_values(self, input, OptProfileSelector::kOPT);
    return values ? std::ssize(*values) : -1;
  });
}

int32_t const* IOptimizationProfile::getShapeValues(char const* input,
                                                    OptProfileSelector selector) const noexcept {
  return call(this, [&](auto& self) {
    const auto values = find_values(self, input, selector);
    return values ? self.lists.keep_narrow(*values) : nullptr;
  });
}

int64_t const* IOptimizationProfile::getShapeValuesV2(char const* input,
                                                      OptProfileSelector selector) const noexcept {
  return call(this, [&](auto& self) {
    const auto values = find_values(self, input, selector);
    return values ? self.lists.keep_wide(*values) : nullptr;
  });
}

bool IOptimizationProfile::isValid() const noexcept {
  return call(this, [](auto& self) { self.finish(); });
}

IHostMemory* ITimingCache::serialize() const noexcept {
  return call(this, [](auto& self) {
    return Handle<IHostMemory>::create(self.log, self.cache->serialize());
  });
}

bool ITimingCache::combine(ITimingCache const& other, bool /*ignoreMismatch*/) noexcept {
  return call(this, [&](auto& self) { self.cache->merge(handle_of(&other).cache->choices()); });
}

bool ITimingCache::reset() noexcept {
  return call(this, [](auto& self) { self.cache->clear(); });
}

void IBuilderConfig::reset() noexcept {
  call(this, [](State<IBuilderConfig>& self) { self = {}; });
}

int32_t IBuilderConfig::addOptimizationProfile(IOptimizationProfile const* profile) noexcept {
  return call_or(-1, this, [&](auto& self) {
    handle_of(profile).finish();
    self.profiles.push_back(handle_of(profile).share());
    return self.profiles.size() - 1;
  });
}

int32_t IBuilderConfig::getNbOptimizationProfiles() const noexcept {
  return call_or(0, this, [](auto& self) { return self.profiles.size(); });
}

void IBuilderConfig::setProfilingVerbosity(ProfilingVerbosity verbosity) noexcept {
  call(this, [&](auto& self) { self.config.verbosity = static_cast<Verbosity>(verbosity); });
}

ProfilingVerbosity IBuilderConfig::getProfilingVerbosity() const noexcept {
  return call(this,
              [](auto& self) { return static_cast<ProfilingVerbosity>(self.config.verbosity); });
}

void IBuilderConfig::setBuilderOptimizationLevel(int32_t level) noexcept {
  call(this, [&](auto& self) {
    require(level >= 0, "the level must be from 0 to 5, not {}", level);
    self.config.optimization_level = std::min(level, 5);
  });
}

int32_t IBuilderConfig::getBuilderOptimizationLevel() const noexcept {
  return call(this, [](auto& self) { return self.config.optimization_level; });
}

ITimingCache* IBuilderConfig::createTimingCache(void const* data, std::size_t size) const noexcept {
  return call(this, [&](auto& self) {
    const std::string_view bytes(static_cast<const char*>(data), data != nullptr ? size : 0);
    return Handle<ITimingCache>::create(self.log, std::make_shared<TimingCache>(bytes, self.log));
  });
}

bool IBuilderConfig::setTimingCache(ITimingCache const& cache, bool /*ignoreMismatch*/) noexcept {
  return call(this, [&](auto& self) {
    self.timing_cache = handle_of(&cache).share();
    self.config.timing_cache = self.timing_cache->cache;
  });
}

ITimingCache const* IBuilderConfig::getTimingCache() const noexcept {
  return call(this, [](auto& self) { return self.timing_cache.get(); });
}

void IBuilderConfig::setMemoryPoolLimit(MemoryPoolType pool, std::size_t bytes) noexcept {
  call(this, [&](auto& self) { self.pool_limits[pool] = bytes; });
}

std::size_t IBuilderConfig::getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
  return call(this, [&](auto& self) {
    return self.pool_limits.contains(pool) ? self.pool_limits.at(pool) : default_pool_bytes;
  });
}

bool IBuilderConfig::setTacticSources(TacticSources sources) noexcept {
  return call(this, [&](auto& self) { self.tactic_sources = sources; });
}

TacticSources IBuilderConfig::getTacticSources() const noexcept {
  return call(this, [](auto& self) { return self.tactic_sources; });
}

void IBuilderConfig::setProfileStream(cudaStream_t stream) noexcept {
  call(this, [&](auto& self) { self.profile_stream = stream; });
}

cudaStream_t IBuilderConfig::getProfileStream() const noexcept {
  return call(this, [](auto& self) { return self.profile_stream; });
}

void IBuilderConfig::setDefaultDeviceType(DeviceType type) noexcept {
  call(this, [&](auto& self) { self.config.wants_dla = type == DeviceType::kDLA; });
}

DeviceType IBuilderConfig::getDefaultDeviceType() const noexcept {
  return call(
      this, [](auto& self) { return self.config.wants_dla ? DeviceType::kDLA : DeviceType::kGPU; });
}

void IBuilderConfig::setDeviceType(ILayer const* /*layer*/, DeviceType type) noexcept {
  call(this, [&](auto& self) { self.config.wants_dla |= type == DeviceType::kDLA; });
}

void IBuilderConfig::setDLACore(int32_t core) noexcept {
  if (decline(this, core >= 0, without_dla)) handle_of(this).dla_core = core;
}

int32_t IBuilderConfig::getDLACore() const noexcept {
  return call_or(-1, this, [](auto& self) { return self.dla_core; });
}

void IBuilderConfig::setEngineCapability(EngineCapability capability) noexcept {
  call(this, [&](auto& self) { self.config.capability = static_cast<int>(capability); });
}

EngineCapability IBuilderConfig::getEngineCapability() const noexcept {
  return call(this,
              [](auto& self) { return static_cast<EngineCapability>(self.config.capability); });
}

void IBuilderConfig::setInt8Calibrator(IInt8Calibrator* calibrator) noexcept {
  call(this, [&](auto& self) { self.calibrator = Watched(calibrator); });
}

IInt8Calibrator* IBuilderConfig::getInt8Calibrator() const noexcept {
  return call(this, [](auto& self) { return self.calibrator.get(); });
}

bool IBuilderConfig::setCalibrationProfile(IOptimizationProfile const* profile) noexcept {
  return call(this, [&](auto& self) {
    if (profile != nullptr) handle_of(profile).finish();
    self.calibration_profile = profile != nullptr ? handle_of(profile).share() : nullptr;
  });
}

IOptimizationProfile const* IBuilderConfig::getCalibrationProfile() noexcept {
  return call(this, [](auto& self) { return self.calibration_profile.get(); });
}

void IBuilderConfig::setQuantizationFlags(QuantizationFlags flags) noexcept {
  call(this, [&](auto& self) { self.quantization_flags = flags; });
}

QuantizationFlags IBuilderConfig::getQuantizationFlags() const noexcept {
  return call(this, [](auto& self) { return self.quantization_flags; });
}

void IBuilderConfig::setProgressMonitor(IProgressMonitor* monitor) noexcept {
  call(this, [&](auto& self) { self.monitor = Watched(monitor); });
}

IProgressMonitor* IBuilderConfig::getProgressMonitor() const noexcept {
  return call(this, [](auto& self) { return self.monitor.get(); });
}

}  // namespace nvinfer1

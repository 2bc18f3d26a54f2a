#include "nvinfer/adapters.h"

#include "core/error.h"
#include "nvinfer/callbacks.h"

namespace tenon::compat {
namespace {

namespace nv = nvinfer1;

template <class Callback>
Callback& alive(const Watched<Callback>& watched, std::string_view what) {
  Callback* callback = watched.get();
  if (callback == nullptr) fail("the {} has been destroyed", what);
  return *callback;
}

Calibrator::Batch next_batch(nv::IInt8Calibrator& calibrator,
                             const std::vector<TensorInfo>& inputs) {
  std::vector<const char*> names;
  for (const TensorInfo& input : inputs) names.push_back(input.name.c_str());
  std::vector<void*> addresses(inputs.size());
  if (!calibrator.getBatch(addresses.data(), names.data(), static_cast<int>(names.size())))
    return std::nullopt;
  return addresses;
}

}  // namespace

std::optional<Calibrator> adapt_calibrator(nv::IInt8Calibrator* calibrator) {
  if (calibrator == nullptr) return std::nullopt;
  const Watched watched(calibrator);
  Calibrator adapted{static_cast<CalibrationAlgorithm>(calibrator->getAlgorithm()),
                     calibrator->rangeQuantile(), calibrator->getBatchSize()};
  adapted.next_batch = [watched](const std::vector<TensorInfo>& inputs) {
    return next_batch(alive(watched, "calibrator"), inputs);
  };
  adapted.read_cache = [watched] {
    std::size_t length = 0;
    const void* cache = alive(watched, "calibrator").readCalibrationCache(length);
    return cache != nullptr ? std::string(static_cast<const char*>(cache), length) : "";
  };
  adapted.write_cache = [watched](const std::string& cache) {
    alive(watched, "calibrator").writeCalibrationCache(cache.data(), cache.size());
  };
  return adapted;
}

std::optional<Monitor> adapt_monitor(nv::IProgressMonitor* monitor) {
  if (monitor == nullptr) return std::nullopt;
  const Watched watched(monitor);
  return Monitor{
      [watched](const std::string& phase, const std::optional<std::string>& parent, int steps) {
        if (nv::IProgressMonitor* target = watched.get())
          target->phaseStart(phase.c_str(), parent ? parent->c_str() : nullptr, steps);
      },
      [watched](const std::string& phase, int step) {
        nv::IProgressMonitor* target = watched.get();
        return target == nullptr || target->stepComplete(phase.c_str(), step);
      },
      [watched](const std::string& phase) {
        if (nv::IProgressMonitor* target = watched.get()) target->phaseFinish(phase.c_str());
      }};
}

std::shared_ptr<const GpuAllocator> adapt_allocator(nv::IGpuAllocator* allocator) {
  if (allocator == nullptr) return nullptr;
  const Watched watched(allocator);
  auto adapted = std::make_shared<GpuAllocator>();
  adapted->allocate = [watched](std::size_t bytes, std::size_t alignment) {
    return alive(watched, "GPU allocator").allocateAsync(bytes, alignment, 0, nullptr);
  };
  adapted->release = [watched](void* memory) {
    if (nv::IGpuAllocator* target = watched.get()) target->deallocateAsync(memory, nullptr);
  };
  adapted->is_alive = [watched] { return watched.get() != nullptr; };
  return adapted;
}

}  // namespace tenon::compat

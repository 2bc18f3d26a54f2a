#include "api/devices.h"

#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/os/disk_cache.h"
#include "base/os/system.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "tenon/engine.h"
#include "tenon/precompile.h"
#include "tenon/session.h"

#ifdef TENON_WITH_CUDA
#include "cuda/driver/absent_gpu.h"
#include "cuda/driver/driver.h"
#endif

namespace tenon {
namespace {

[[maybe_unused]] constexpr const char* cpu_only =
    "this build of Tenon is CPU-only, because CUDA's headers were missing or turned off when it "
    "was compiled";

/// Set while precompile() opens the one session that an absent GPU may have.
[[maybe_unused]] thread_local bool is_precompiling = false;

std::shared_ptr<runtime::Backend> open_cuda(
    [[maybe_unused]] std::optional<int> index,
    [[maybe_unused]] const std::shared_ptr<const DeviceAllocator>& allocator) {
#ifdef TENON_WITH_CUDA
  require(cuda::absent_gpu() == nullptr || std::exchange(is_precompiling, false),
          "this process has compiled kernels for another machine, and so has no driver");
  return cuda::open_backend(index, allocator);
#else
  throw cuda::NoGpu(cpu_only);
#endif
}

}  // namespace

bool has_gpu() {
#ifdef TENON_WITH_CUDA
  return cuda::has_gpu();
#else
  return false;
#endif
}

int count_gpus() {
  int count = 0;
#ifdef TENON_WITH_CUDA
  if (has_gpu()) cuda::check(cuda::driver().cuDeviceGetCount(&count), "count the GPUs");
#endif
  return count;
}

Tensor copy_to_host(const Tensor& tensor, [[maybe_unused]] void* stream) {
  require(tensor.dtype() != DType::string, "a Tensor cannot hold strings");
  Tensor copy(tensor.dtype(), tensor.shape());
  if (copy.size() == 0) return copy;
  require(tensor.data() != nullptr, "the address is null");
#ifdef TENON_WITH_CUDA
  if (has_gpu() && cuda::download(copy.data(), tensor.data(), copy.bytes(), stream)) return copy;
#endif
  require(is_readable(tensor.data(), copy.bytes()),
          "{} is not the address of {} bytes of memory; it may have been freed", tensor.data(),
          copy.bytes());
  std::memcpy(copy.data(), tensor.data(), copy.bytes());
  return copy;
}

std::size_t precompile(const Engine& engine, std::span<const Tensor> inputs,
                       const GpuDescription& gpu, const Progress& progress) {
  constexpr int most_multiprocessors = 4096;
  require(gpu.multiprocessors >= 1 && gpu.multiprocessors <= most_multiprocessors,
          "a GPU has from 1 to {} multiprocessors, not {}", most_multiprocessors,
          gpu.multiprocessors);
  const DiskCache cache = DiskCache::for_user("kernels");
  cache.try_writing();
#ifdef TENON_WITH_CUDA
  cuda::use_absent_gpu(gpu);
#endif
  is_precompiling = true;
  engine.session({.device = {Device::Kind::cuda, 0}, .progress = progress}).plan(inputs);
  return cache.usage().entries;
}

cuda::Diagnostics diagnose_gpus() {
#ifdef TENON_WITH_CUDA
  return cuda::run_diagnostics();
#else
  const auto status = cuda::has_kernel_module() ? Finding::Status::error : Finding::Status::absent;
  return {{{"driver", status, cpu_only}}, {}};
#endif
}

std::shared_ptr<runtime::Backend> open_backend(
    Device device, const std::shared_ptr<const DeviceAllocator>& allocator) {
  if (device.kind == Device::Kind::cpu) return cpu::open_backend();
  if (device.kind == Device::Kind::cuda) {
    return with_context([&] { return "cannot use " + name_of(device); },
                        [&] { return open_cuda(device.index, allocator); });
  }
  try {
    std::shared_ptr<runtime::Backend> backend = open_cuda(std::nullopt, allocator);
    log(Severity::info, fmt::format("running on {} ({}), because it is a usable GPU",
                                    name_of(backend->device()), backend->name()));
    return backend;
  } catch (const cuda::NoGpu& error) {
    log(Severity::info, fmt::format("running on the CPU: {}", error.what()));
  } catch (const Error& error) {
    log(Severity::warning,
        fmt::format("running on the CPU, although this machine has a GPU: {}", error.what()));
  }
  return cpu::open_backend();
}

}  // namespace tenon

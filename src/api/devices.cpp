#include "api/devices.h"

#include "base/error.h"
#include "base/log.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "tenon/engine.h"

namespace tenon {
namespace {

[[maybe_unused]] constexpr const char* cpu_only =
    "this build of Tenon is CPU-only, because CUDA's headers were missing or turned off when it "
    "was compiled";

std::shared_ptr<runtime::Backend> open_cuda([[maybe_unused]] std::optional<int> index) {
#ifdef TENON_WITH_CUDA
  return cuda::open_backend(index);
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

cuda::Survey survey_gpus() {
#ifdef TENON_WITH_CUDA
  return cuda::survey();
#else
  const auto status = cuda::has_kernel_module() ? Finding::Status::error : Finding::Status::absent;
  return {{{"driver", status, cpu_only}}, {}};
#endif
}

std::shared_ptr<runtime::Backend> open_backend(Device device) {
  if (device.kind == Device::Kind::cpu) return cpu::open_backend();
  if (device.kind == Device::Kind::cuda) {
    return with_context([&] { return "cannot use " + name_of(device); },
                        [&] { return open_cuda(device.index); });
  }
  try {
    std::shared_ptr<runtime::Backend> backend = open_cuda(std::nullopt);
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

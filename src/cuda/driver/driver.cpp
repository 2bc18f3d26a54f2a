#include "cuda/driver/driver.h"

#include <atomic>

#include "base/os/fork.h"
#include "cuda/backend.h"
#include "cuda/driver/absent_gpu.h"
#include "cuda/driver/cuda_11.h"

namespace tenon::cuda {
namespace {

constexpr std::string_view fork_advice =
    "CUDA was started before this process was forked, and does not survive that; start the process "
    "anew, as multiprocessing's 'spawn' does";

/// fork_count() when the driver was started; negative until then.
std::atomic<int> forks_at_start = -1;

std::string explain(const Driver& functions, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  functions.cuGetErrorName(result, &name);
  functions.cuGetErrorString(result, &text);
  return name != nullptr && text != nullptr
             ? fmt::format("{} ({})", text, name)
             : fmt::format("CUDA error {}", static_cast<int>(result));
}

DriverLibrary find_driver() {
  if (absent_gpu() != nullptr) return {SharedLibrary(nullptr), absent_gpu()->driver_version};
  const SharedLibrary file = SharedLibrary::open(nvidia_driver_name);
  if (!file) throw NoGpu(fmt::format("no NVIDIA driver can be opened ({})", file.error()));
  DriverLibrary library{file};
  // A toolkit's stub has no version to give.
  if (bind<CUresult (*)(int*)>(file, "cuDriverGetVersion")(&library.version) != CUDA_SUCCESS)
    library.version = 0;
  return library;
}

Driver open_driver() {
  const DriverLibrary library = find_driver();
  Driver functions = with_context(
      [] { return "Tenon needs an NVIDIA driver for CUDA 11.4 or later (release 470 or later)"; },
      [&] {
        // Asked first, because an old driver's version says more than a function that it lacks.
        require(library.version == 0 || library.version >= 11040, "{} is for CUDA {}",
                library ? library.path() : "that machine's", cuda_release(library.version));
        return Driver{library};
      });
  const CUresult result = functions.cuInit(0);
  // Another library has started it, in the parent.
  require(result != CUDA_ERROR_NOT_INITIALIZED,
          "the NVIDIA driver {} does not start: {}. Most likely {}", library.path(),
          explain(functions, result), fork_advice);
  if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
    throw NoGpu(fmt::format("the NVIDIA driver {} sees no GPU: {}", library.path(),
                            explain(functions, result)));
  if (result != CUDA_SUCCESS)
    fail("the NVIDIA driver {} does not start: {}{}", library.path(), explain(functions, result),
         result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
             ? "; the kernel's module is of another release, so restart the machine if the driver "
               "was updated"
             : "");
  forks_at_start = fork_count();
  return functions;
}

}  // namespace

void* DriverLibrary::function(const char* symbol) const {
  if (handle() == nullptr) return absent_gpu_function(symbol);
  if (version < 12000 && find(symbol) == nullptr) {
    if (void* substitute = cuda_11_substitute(*this, symbol)) return substitute;
  }
  return bind<void*>(static_cast<const SharedLibrary&>(*this), symbol);
}

std::string cuda_release(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

bool is_driver_open() { return forks_at_start >= 0; }

bool is_forked_child() { return is_driver_open() && forks_at_start != fork_count(); }

const Driver& driver() {
  require(!is_forked_child(), "{}", fork_advice);
  static const Driver& functions = *new Driver(open_driver());  // Outlives static sessions.
  return functions;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    exhausted("cannot {}: {}", action, explain(driver(), result));
  fail_call(result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES ||
                result == CUDA_ERROR_INVALID_CLUSTER_SIZE || result == CUDA_ERROR_INVALID_VALUE ||
                result == CUDA_ERROR_NOT_SUPPORTED,
            fmt::format("cannot {}: {}", action, explain(driver(), result)));
}

}  // namespace tenon::cuda

#include "cuda/driver/absent_gpu.h"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>

#include "cuda/driver/architecture.h"
#include "cuda/driver/driver.h"

namespace tenon::cuda {
namespace {

std::atomic<const GpuDescription*> described_gpu = nullptr;

template <class T, class Value>
CUresult answer(T* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

/// For a function whose first argument takes a new handle, which callers may tell from null.
constexpr auto give_handle = []<class Handle>(Handle* handle, auto...) {
  static char object;
  return answer(handle, reinterpret_cast<Handle>(&object));
};

CUresult describe_attribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  const GpuDescription& gpu = *absent_gpu();
  const std::map<CUdevice_attribute, int> values{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu.architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu.architecture % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu.multiprocessors},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
       architecture_of(gpu.architecture).shared_bytes_per_block}};
  return answer(value, values.contains(which) ? values.at(which) : 0);
}

CUresult describe_name(char* name, int length, CUdevice /*device*/) {
  std::strncpy(name, absent_gpu()->name.c_str(), length);
  return CUDA_SUCCESS;
}

CUresult allocate_pinned(void** address, std::size_t bytes, unsigned /*flags*/) {
  *address = std::calloc(bytes, 1);
  return *address != nullptr ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult free_pinned(void* address) {
  std::free(address);
  return CUDA_SUCCESS;
}

template <class Function>
void* address_of(Function function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

void use_absent_gpu(const GpuDescription& gpu) {
  require(!is_driver_open(),
          "this process has used CUDA or another GPU's description already; compile for each "
          "machine in a process of its own");
  described_gpu = new GpuDescription(gpu);
}

const GpuDescription* absent_gpu() { return described_gpu; }

void* absent_gpu_function(std::string_view symbol) {
#define TENON_ANSWER(name, ...) \
  { TENON_SYMBOL_NAME(name), address_of<decltype(&::name)>(__VA_ARGS__) }
  const std::map<std::string_view, void*> functions{
      TENON_ANSWER(cuDriverGetVersion,
                   [](int* version) { return answer(version, absent_gpu()->driver_version); }),
      TENON_ANSWER(cuDeviceGetCount, [](int* count) { return answer(count, 1); }),
      TENON_ANSWER(cuDeviceGetAttribute, describe_attribute),
      TENON_ANSWER(cuDeviceGetName, describe_name),
      TENON_ANSWER(cuMemAlloc,
                   [](CUdeviceptr* address, std::size_t) { return answer(address, 1 << 20); }),
      TENON_ANSWER(cuMemHostAlloc, allocate_pinned),
      TENON_ANSWER(cuMemFreeHost, free_pinned),
      TENON_ANSWER(cuCtxGetCurrent, give_handle),
      TENON_ANSWER(cuStreamCreate, give_handle),
      TENON_ANSWER(cuGraphAddKernelNode, give_handle),
      TENON_ANSWER(cuModuleGetFunction, give_handle),
  };
#undef TENON_ANSWER
  return functions.contains(symbol) ? functions.at(symbol) : nullptr;
}

}  // namespace tenon::cuda

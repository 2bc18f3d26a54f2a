// A libcuda.so.1 that runs nothing. With it, a machine without a GPU goes through all of planning
// and compiles every kernel for the architecture in STUB_ARCHITECTURE, with the NVRTC that suits
// STUB_DRIVER_VERSION.
#include <cuda.h>

#include <cstdlib>
#include <cstring>

#include "cuda/driver/architecture.h"

namespace {

char the_handle;
/// A test's own allocator can give the addresses from here up to twice this.
constexpr CUdeviceptr the_address = 1 << 20;

template <class Handle>
CUresult give(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&the_handle);
  return CUDA_SUCCESS;
}

template <class T, class Value>
CUresult set(T* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

int setting(const char* name, int usual) {
  const char* chosen = std::getenv(name);
  return chosen != nullptr ? static_cast<int>(std::strtol(chosen, nullptr, 10)) : usual;
}

int architecture() { return setting("STUB_ARCHITECTURE", 90); }

int attribute(CUdevice_attribute which) {
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return architecture() / 10;
  if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return architecture() % 10;
  if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    return tenon::cuda::architecture_of(architecture()).shared_bytes_per_block;
  if (which == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) return 1;
  if (which == CU_DEVICE_ATTRIBUTE_CLOCK_RATE) return 1'980'000;
  if (which == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) return 2'619'000;
  if (which == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) return 5120;
  return which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 132 : 0;
}

}  // namespace

// NOLINTBEGIN(readability-*)
extern "C" {

CUresult cuDriverGetVersion(int* version) {
  return set(version, setting("STUB_DRIVER_VERSION", CUDA_VERSION));
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return set(device, ordinal); }
CUresult cuDeviceGetCount(int* count) { return set(count, 1); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  return set(value, attribute(which));
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give(context); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context); }
CUresult cuCtxGetDevice(CUdevice* device) { return set(device, 0); }
CUresult cuCtxGetId(CUcontext, unsigned long long* id) { return set(id, 1); }
CUresult cuMemAlloc(CUdeviceptr* address, size_t) { return set(address, the_address); }
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t, CUmemoryPool, CUstream) {
  return set(address, the_address);
}
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS*) {
  return give(node);
}
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return set(address, std::malloc(bytes));
}
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { return give(function); }

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::strncpy(name, "stub", length);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** values,
                                CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) {
    if (which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && address / the_address == 1)
      set(static_cast<unsigned*>(values[i]), CU_MEMORYTYPE_DEVICE);
  }
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* address) {
  std::free(address);
  return CUDA_SUCCESS;
}

#define STUB_TEXT(name) #name
#define STUB_AS(function, symbol)      \
  CUresult function() __asm__(symbol); \
  CUresult function() { return CUDA_SUCCESS; }
#define STUB_NAME(name) STUB_TEXT(name)
#define STUB(name) STUB_AS(stub_##name, STUB_NAME(name))

// clang-format off
STUB(cuInit) STUB(cuGetErrorName) STUB(cuGetErrorString) STUB(cuDevicePrimaryCtxGetState)
STUB(cuThreadExchangeStreamCaptureMode) STUB(cuCtxSynchronize) STUB(cuCtxPushCurrent)
STUB(cuCtxPopCurrent) STUB(cuMemFree) STUB(cuMemPoolCreate) STUB(cuMemPoolDestroy)
STUB(cuMemPoolSetAttribute) STUB(cuMemPoolTrimTo) STUB(cuMemcpyAsync) STUB(cuStreamDestroy)
STUB(cuStreamSynchronize) STUB(cuStreamIsCapturing) STUB(cuStreamGetId) STUB(cuStreamWaitEvent)
STUB(cuEventCreate) STUB(cuEventDestroy) STUB(cuEventRecord) STUB(cuEventQuery)
STUB(cuEventSynchronize) STUB(cuGraphCreate) STUB(cuGraphKernelNodeSetAttribute)
STUB(cuGraphInstantiateWithFlags) STUB(cuGraphLaunch) STUB(cuGraphDestroy) STUB(cuGraphExecDestroy)
STUB(cuGraphExecKernelNodeSetParams) STUB(cuModuleLoadData) STUB(cuModuleUnload)
STUB(cuFuncSetAttribute) STUB(cuLaunchKernelEx) STUB(cuFuncGetAttribute)
STUB(cuTensorMapEncodeTiled) STUB(cuTensorMapEncodeIm2col)
STUB(cuGraphGetNodes) STUB(cuGraphNodeGetType) STUB(cuGraphMemAllocNodeGetParams)
STUB_AS(capture_info, "cuStreamGetCaptureInfo_v2")
STUB_AS(add_edges, "cuGraphAddDependencies_v2")
STUB_AS(elapsed_time, "cuEventElapsedTime")
// clang-format on
}
// NOLINTEND(readability-*)

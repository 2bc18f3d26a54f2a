#pragma once

#include <cuda.h>

#include <array>
#include <memory>
#include <string_view>

#include "cuda/driver/libraries.h"

namespace tenon::cuda {

/// CUgraphEdgeData for programmatic dependent launch, which headers before CUDA 12.3 lack.
struct ProgrammaticEdge {
  unsigned char from_port = 1;  // CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
  unsigned char to_port = 0;
  unsigned char type = 1;  // CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
  std::array<unsigned char, 5> reserved = {};
};

/// Where the driver's functions come from. Without a library, they are those of absent_gpu.h.
struct DriverLibrary : SharedLibrary {
  /// 13000 for CUDA 13.0; 0 for a toolkit's stub.
  int version = 0;

  /// Throws if the driver lacks it, and nothing serves in its place.
  void* function(const char* symbol) const;
};

template <class Function>
Function bind(const DriverLibrary& library, const char* symbol) {
  if (void* address = library.function(symbol)) return reinterpret_cast<Function>(address);
  return [](auto...) { return CUDA_SUCCESS; };
}

/// The functions of the CUDA driver that Tenon uses. One that came after CUDA 11.4 must be
/// optional, or have a substitute in cuda_11.cpp.
struct Driver {
  DriverLibrary library;

  TENON_BIND(cuInit);
  TENON_BIND(cuDriverGetVersion);
  TENON_BIND(cuGetErrorName);
  TENON_BIND(cuGetErrorString);
  TENON_BIND(cuDeviceGet);
  TENON_BIND(cuDeviceGetCount);
  TENON_BIND(cuDeviceGetName);
  TENON_BIND(cuDeviceGetAttribute);
  TENON_BIND(cuDevicePrimaryCtxRetain);
  TENON_BIND(cuDevicePrimaryCtxGetState);
  TENON_BIND(cuThreadExchangeStreamCaptureMode);
  TENON_BIND(cuCtxSynchronize);
  TENON_BIND(cuCtxGetCurrent);
  TENON_BIND(cuCtxGetDevice);
  TENON_BIND(cuCtxGetId);
  TENON_BIND(cuCtxPushCurrent);
  TENON_BIND(cuCtxPopCurrent);
  TENON_BIND(cuMemAlloc);
  TENON_BIND(cuMemFree);
  TENON_BIND(cuMemPoolCreate);
  TENON_BIND(cuMemPoolDestroy);
  TENON_BIND(cuMemPoolSetAttribute);
  TENON_BIND(cuMemPoolTrimTo);
  TENON_BIND(cuMemAllocFromPoolAsync);
  TENON_BIND(cuMemHostAlloc);
  TENON_BIND(cuMemFreeHost);
  TENON_BIND(cuMemcpyAsync);
  TENON_BIND(cuPointerGetAttributes);
  TENON_BIND(cuStreamCreate);
  TENON_BIND(cuStreamDestroy);
  TENON_BIND(cuStreamSynchronize);
  TENON_BIND(cuStreamIsCapturing);
  TENON_BIND(cuStreamGetId);
  TENON_BIND(cuStreamWaitEvent);
  TENON_BIND(cuEventCreate);
  TENON_BIND(cuEventDestroy);
  TENON_BIND(cuEventRecord);
  TENON_BIND(cuEventQuery);
  TENON_BIND(cuEventSynchronize);
  TENON_BIND(cuGraphCreate);
  TENON_BIND(cuGraphAddKernelNode);
  TENON_BIND(cuGraphKernelNodeSetAttribute);
  TENON_BIND(cuGraphInstantiateWithFlags);
  TENON_BIND(cuGraphGetNodes);
  TENON_BIND(cuGraphNodeGetType);
  TENON_BIND(cuGraphMemAllocNodeGetParams);
  TENON_BIND(cuGraphLaunch);
  TENON_BIND(cuGraphDestroy);
  TENON_BIND(cuGraphExecDestroy);
  TENON_BIND(cuGraphExecKernelNodeSetParams);
  TENON_BIND(cuModuleLoadData);
  TENON_BIND(cuModuleUnload);
  TENON_BIND(cuModuleGetFunction);
  TENON_BIND(cuFuncGetAttribute);
  TENON_BIND(cuFuncSetAttribute);
  TENON_BIND(cuLaunchKernelEx);
  TENON_BIND(cuTensorMapEncodeTiled);
  TENON_BIND(cuTensorMapEncodeIm2col);

  // Newer headers point these names at versions that older drivers lack.
  using ElapsedTime = CUresult (*)(float*, CUevent, CUevent);
  ElapsedTime elapsed_time = bind<ElapsedTime>(library, "cuEventElapsedTime");
  using CaptureInfo = CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                   const CUgraphNode**, std::size_t*);
  CaptureInfo capture_info = bind<CaptureInfo>(library, "cuStreamGetCaptureInfo_v2");
  /// Null before CUDA 12.3.
  using AddEdges = CUresult (*)(CUgraph, const CUgraphNode* from, const CUgraphNode* to,
                                const ProgrammaticEdge*, std::size_t count);
  AddEdges add_edges =
      library.version >= 12030 ? bind<AddEdges>(library, "cuGraphAddDependencies_v2") : nullptr;
};

/// "12.4" for 12040.
std::string cuda_release(int version);

/// Whether the driver was started in a process that this one is forked from. It is then unusable.
bool is_forked_child();

bool is_driver_open();

/// Opens and initializes the driver on first use. Throws NoGpu if the machine has none.
const Driver& driver();

/// Throws "cannot `action`: ..." unless the call succeeded.
void check(CUresult result, std::string_view action);

inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace tenon::cuda

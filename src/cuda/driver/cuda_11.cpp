#include "cuda/driver/cuda_11.h"

#include <atomic>
#include <cstdint>
#include <span>

#include "cuda/driver/driver.h"

namespace tenon::cuda {
namespace {

struct OlderFunctions {
  SharedLibrary library;

  TENON_BIND(cuCtxGetApiVersion);
  TENON_BIND(cuLaunchKernel);
  TENON_BIND(cuLaunchCooperativeKernel);
};

const OlderFunctions& older_functions(const SharedLibrary& library = driver().library) {
  static const OlderFunctions& functions = *new OlderFunctions{library};
  return functions;
}

/// A context that is destroyed is noticed, unless a new one has come to have its address.
CUresult identify_context(CUcontext context, unsigned long long* id) {
  unsigned version = 0;
  *id = reinterpret_cast<std::uintptr_t>(context);
  return older_functions().cuCtxGetApiVersion(context, &version);
}

/// Handles are used again, so a stream is never taken for one that was seen before.
CUresult identify_stream(CUstream /*stream*/, unsigned long long* id) {
  static std::atomic<unsigned long long> last = 0;
  *id = ++last;
  return CUDA_SUCCESS;
}

CUresult launch_without_attributes(const CUlaunchConfig* config, CUfunction function,
                                   void** arguments, void** extra) {
  bool is_cooperative = false;
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_COOPERATIVE) return CUDA_ERROR_NOT_SUPPORTED;
    is_cooperative = attribute.value.cooperative != 0;
  }
  const auto launch = [&](auto call, auto... rest) {
    return call(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream,
                arguments, rest...);
  };
  return is_cooperative ? launch(older_functions().cuLaunchCooperativeKernel)
                        : launch(older_functions().cuLaunchKernel, extra);
}

template <class Function>
void* unsupported() {
  const Function function = [](auto...) { return CUDA_ERROR_NOT_SUPPORTED; };
  return reinterpret_cast<void*>(function);
}

}  // namespace

void* cuda_11_substitute(const SharedLibrary& driver, std::string_view symbol) {
  older_functions(driver);  // The substitutes must not throw.
  if (symbol == "cuCtxGetId") return reinterpret_cast<void*>(identify_context);
  if (symbol == "cuStreamGetId") return reinterpret_cast<void*>(identify_stream);
  if (symbol == "cuLaunchKernelEx") return reinterpret_cast<void*>(launch_without_attributes);
  // The second version of their parameters only adds fields at the end, which Tenon leaves empty.
  if (symbol == "cuGraphAddKernelNode_v2") return driver.find("cuGraphAddKernelNode");
  if (symbol == "cuGraphExecKernelNodeSetParams_v2")
    return driver.find("cuGraphExecKernelNodeSetParams");
  // A GPU that has TMA is refused with such a driver.
  if (symbol == "cuTensorMapEncodeTiled") return unsupported<decltype(&cuTensorMapEncodeTiled)>();
  if (symbol == "cuTensorMapEncodeIm2col") return unsupported<decltype(&cuTensorMapEncodeIm2col)>();
  return nullptr;
}

}  // namespace tenon::cuda

#include "cuda/driver.h"

#include "cuda/backend.h"

namespace tenon::cuda {
namespace {

std::string explain(const Driver& functions, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  functions.cuGetErrorName(result, &name);
  functions.cuGetErrorString(result, &text);
  return name != nullptr && text != nullptr
             ? fmt::format("{} ({})", text, name)
             : fmt::format("CUDA error {}", static_cast<int>(result));
}

Driver open_driver() {
  const SharedLibrary library = SharedLibrary::open("libcuda.so.1");
  if (!library) throw NoGpu(fmt::format("no NVIDIA driver was found ({})", library.error()));
  Driver functions =
      with_context([] { return "Tenon needs an NVIDIA driver for CUDA 12 or later"; },
                   [&] { return Driver{library}; });
  const CUresult result = functions.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
    throw NoGpu("the NVIDIA driver sees no GPU: " + explain(functions, result));
  if (result != CUDA_SUCCESS)
    fail("the NVIDIA driver does not start: {}", explain(functions, result));
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver& functions = *new Driver(open_driver());  // Outlives static sessions.
  return functions;
}

void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) fail("cannot {}: {}", action, explain(driver(), result));
}

}  // namespace tenon::cuda

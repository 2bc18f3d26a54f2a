// A GPU for the tuner's tests, on top of the stub driver. One library stands in for the driver,
// NVRTC and cuBLASLt. Its memory is the host's, and its kernels fill a float32 result of 16 x 32.
//
// A kernel is known by its source, or as "cublas#RANK". These variables each hold a part of that:
//   FAKE_FASTEST, FAKE_SECOND  the kernels that take the least time, and the next least
//   FAKE_WRONG, FAKE_LAZY      those whose last element is wrong, or is not written
//   FAKE_FAILING               those whose launch gives the status FAKE_ERROR, FAKE_FAILURES times
// FAKE_CUBLAS is cuBLASLt's version, and FAKE_DRIFT makes every timing longer than the last.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

constexpr int elements = 16 * 32;

thread_local std::string last_kernel;
void (*on_launch)() = nullptr;

long number(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtol(text, nullptr, 10) : 0;
}

bool last_is(const char* variable) {
  const char* part = std::getenv(variable);
  return part != nullptr && last_kernel.find(part) != std::string::npos;
}

int run(const std::string& kernel, float* result) {
  static long failures = 0;
  last_kernel = kernel;
  if (on_launch != nullptr) on_launch();
  if (last_is("FAKE_FAILING") && failures++ < number("FAKE_FAILURES"))
    return static_cast<int>(number("FAKE_ERROR"));
  std::fill_n(result, elements - 1, 1.0F);
  if (!last_is("FAKE_LAZY")) result[elements - 1] = last_is("FAKE_WRONG") ? 0 : 1;
  return 0;
}

template <class T, class Value>
int set(T* result, Value value) {
  *result = value;
  return 0;
}

struct Heuristic {
  std::uint64_t algorithm[8];  // NOLINT(modernize-avoid-c-arrays)
  std::size_t workspace_bytes;
  int rest[6];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace

// NOLINTBEGIN(readability-*)
extern "C" {

void fake_on_launch(void (*hook)()) { on_launch = hook; }

int cuMemAlloc_v2(void** address, std::size_t bytes) { return set(address, std::calloc(bytes, 1)); }
int cuMemcpyAsync(void* to, const void* from, std::size_t bytes) {
  std::memmove(to, from, bytes);
  return 0;
}
int cuModuleLoadData(std::string** module, const char* code) {
  return set(module, new std::string(code));
}
int cuModuleGetFunction(std::string** function, const std::string* module, const char* name) {
  const std::size_t own = module->find(std::string("namespace of_") + name);
  return set(function,
             new std::string(module->substr(0, module->find("namespace of_")) +
                             module->substr(own, module->find("namespace of_", own + 1) - own)));
}

/// After the flag of waves, a product's first word is its result. A copy's first two are its source
/// and its target.
int cuLaunchKernelEx(const void*, const std::string* source, float*** arguments) {
  float** words = arguments[0] + 1;
  if (source->find("pointwise.cuh") == std::string::npos) return run(*source, words[0]);
  return cuMemcpyAsync(words[1], words[0], elements * sizeof(float));
}

int cuEventElapsedTime(float* milliseconds) {
  static float drift = 1;
  if (number("FAKE_DRIFT") != 0) drift *= 1.1F;
  return set(milliseconds, drift * (last_is("FAKE_FASTEST")  ? 10
                                    : last_is("FAKE_SECOND") ? 20
                                                             : 30));
}

int nvrtcVersion(int* major, int* minor) { return set(major, 13) + set(minor, 99); }
int nvrtcGetNumSupportedArchs(int* count) { return set(count, 1); }
int nvrtcGetSupportedArchs(int* list) { return set(list, number("STUB_ARCHITECTURE")); }
int nvrtcCreateProgram(std::string** program, const char* source) {
  return set(program, new std::string(source));
}
int nvrtcGetCUBINSize(const std::string* program, std::size_t* size) {
  return set(size, program->size());
}
int nvrtcGetCUBIN(const std::string* program, char* code) {
  return cuMemcpyAsync(code, program->data(), program->size());
}

long cublasLtGetVersion() { return number("FAKE_CUBLAS"); }
const char* cublasLtGetStatusString() { return "a planted failure"; }
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int,
                                   Heuristic* results, int* count) {
  for (std::uint64_t rank = 0; rank < 2; ++rank) results[rank] = {{rank}, 0, {}};
  return set(count, 2);
}
int cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                   float* result, void*, const std::uint64_t* algorithm) {
  return run("cublas#" + std::to_string(*algorithm), result);
}

#define SUCCEED(name) \
  int name() { return 0; }
// clang-format off
SUCCEED(nvrtcCompileProgram) SUCCEED(nvrtcDestroyProgram) SUCCEED(nvrtcGetErrorString)
SUCCEED(nvrtcGetProgramLogSize) SUCCEED(nvrtcGetProgramLog) SUCCEED(nvrtcGetPTXSize)
SUCCEED(nvrtcGetPTX) SUCCEED(cublasLtCreate) SUCCEED(cublasLtDestroy)
SUCCEED(cublasLtMatmulDescCreate) SUCCEED(cublasLtMatmulDescDestroy)
SUCCEED(cublasLtMatmulDescSetAttribute) SUCCEED(cublasLtMatrixLayoutCreate)
SUCCEED(cublasLtMatrixLayoutDestroy) SUCCEED(cublasLtMatrixLayoutSetAttribute)
SUCCEED(cublasLtMatmulPreferenceCreate) SUCCEED(cublasLtMatmulPreferenceDestroy)
SUCCEED(cublasLtMatmulPreferenceSetAttribute)
// clang-format on
}
// NOLINTEND(readability-*)

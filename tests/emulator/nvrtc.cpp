// An NVRTC that passes its calls to the real one, but gives PTX where machine code is asked for.
#include <dlfcn.h>
#include <nvrtc.h>

#include <string>
#include <vector>

namespace {

template <class Function>
Function* real(Function&, const char* name) {
  static void* const library = dlopen(REAL_NVRTC, RTLD_NOW);
  return reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

#define REAL(function) real(function, #function)

// NOLINTBEGIN(readability-*)
extern "C" {

nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }
const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
nvrtcResult nvrtcGetSupportedArchs(int* list) { return REAL(nvrtcGetSupportedArchs)(list); }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  return REAL(nvrtcDestroyProgram)(program);
}
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return REAL(nvrtcGetProgramLogSize)(program, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return REAL(nvrtcGetProgramLog)(program, log);
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return REAL(nvrtcGetPTXSize)(program, size);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* code) {
  return REAL(nvrtcGetPTX)(program, code);
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return REAL(nvrtcGetPTXSize)(program, size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) {
  return REAL(nvrtcGetPTX)(program, code);
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int count, const char* const* headers, const char* const* names) {
  return REAL(nvrtcCreateProgram)(program, source, name, count, headers, names);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  std::string target = options[0];
  if (const std::size_t at = target.find("=sm_"); at != std::string::npos)
    target.replace(at, 4, "=compute_");
  std::vector<const char*> changed(options, options + count);
  changed[0] = target.c_str();
  return REAL(nvrtcCompileProgram)(program, count, changed.data());
}
}
// NOLINTEND(readability-*)

// Finds NVIDIA's libraries at run time, so that one binary starts on any machine.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/os/system.h"

// The headers rename functions to their current versions with macros, which must expand first.
#define TENON_STRINGIFY(name) #name
#define TENON_SYMBOL_NAME(name) TENON_STRINGIFY(name)
/// Declares a member that points to the function `name` of the member `library`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENON_BIND(name) \
  decltype(&::name) name = ::tenon::cuda::bind<decltype(&::name)>(library, TENON_SYMBOL_NAME(name))
// NOLINTEND(bugprone-macro-parentheses)

namespace tenon::cuda {

/// The driver or a library has turned a call down, and always will. Other errors may pass.
class Refusal : public Error {
 public:
  using Error::Error;
};

inline bool is_refusal(const Error& error) {
  return dynamic_cast<const Refusal*>(&error) != nullptr;
}

[[noreturn]] inline void fail_call(bool is_refused, const std::string& message) {
  if (is_refused) throw Refusal(message);
  throw Error(message);
}

/// Opens the first of `names` to be found: among what the process has loaded, in
/// TENON_LIBRARY_PATH, in NVIDIA's pip packages, on the loader's path, or in a CUDA toolkit. On a
/// Jetson pip's come last. The error names the places and `package`, which pip can install.
SharedLibrary open_nvidia_library(const std::vector<std::string>& names,
                                  const std::string& package);

/// The file that holds a major version of a library, such as "cudnn".
std::string library_file(std::string_view stem, int major);
/// The file with the built-in headers of that release of NVRTC.
std::string builtins_file(int major, int minor);

/// The files of that library, of any version, in the places that are searched.
std::set<std::string> copies_of(const std::string& stem);

template <class Function>
Function bind(const SharedLibrary& library, const char* symbol) {
  void* address = library.find(symbol);
  if (address == nullptr) fail("{} is too old: it lacks {}", library.path(), symbol);
  return reinterpret_cast<Function>(address);
}

}  // namespace tenon::cuda

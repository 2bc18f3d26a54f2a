#include "environment.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>

#include "console.h"

namespace tenon::cli {
namespace {

using std::filesystem::path;

void set(std::string_view variable, std::string_view value) {
  fmt::print("export {}={}\n", variable, shell_quoted(value));
}

/// Takes out what an earlier call put in, so that a shell can change its level.
void prepend(const char* variable, const path& folder, const path& compat) {
  std::string value = folder.string();
  const char* current = std::getenv(variable);
  std::istringstream entries(current != nullptr ? current : "");
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (!entry.starts_with(compat.string() + "/")) value += ":" + entry;
  }
  set(variable, value);
}

}  // namespace

void env_command(int level) {
  const path compat =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "compat";
  const path root = compat / std::to_string(level);
  if (!exists(root / "include" / "NvInfer.h"))
    throw Error(fmt::format("the TensorRT layer is missing from {}; install Tenon again",
                            printable(root.string())));
  if (compat.string().find(':') != std::string::npos)
    throw Error(
        fmt::format("search paths cannot hold {}, because of its colon; install Tenon elsewhere",
                    printable(compat.string())));
  set("TRT_COMPAT_LEVEL", std::to_string(level));
  // The names that the common FindTensorRT modules and makefiles read.
  for (const char* variable : {"TensorRT_ROOT", "TENSORRT_ROOT", "TRT_ROOT"})
    set(variable, root.string());
  prepend("PATH", compat / "bin", compat);
  prepend("PYTHONPATH", compat / "python", compat);
  prepend("CPATH", root / "include", compat);
  prepend("LIBRARY_PATH", root / "lib", compat);
  prepend("LD_LIBRARY_PATH", root / "lib", compat);
  prepend("CMAKE_PREFIX_PATH", root, compat);
}

}  // namespace tenon::cli

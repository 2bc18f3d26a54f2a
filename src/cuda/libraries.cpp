#include "cuda/libraries.h"

#include <sstream>

#include "base/file.h"
#include "base/text.h"

namespace tenon::cuda {
namespace {

/// An empty folder stands for the loader's own search.
std::vector<std::string> folders() {
  std::vector<std::string> list;
  std::istringstream chosen(environment("TENON_LIBRARY_PATH"));
  for (std::string folder; std::getline(chosen, folder, ':');) list.push_back(folder);
  // An installed library is at site-packages/tenon/lib.
  for (std::string& folder : matching_paths(folder_of(own_library_path()) + "/../../nvidia/*/lib"))
    list.push_back(std::move(folder));
  list.emplace_back();
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const std::string root = environment(variable); !root.empty())
      list.push_back(root + "/lib64");
  }
  list.emplace_back("/usr/local/cuda/lib64");
  return list;
}

}  // namespace

SharedLibrary open_nvidia_library(const std::vector<std::string>& names,
                                  const std::string& package) {
  for (const std::string& name : names) {
    if (SharedLibrary library = SharedLibrary::if_loaded(name)) return library;
  }
  std::string problems;
  for (const std::string& folder : folders()) {
    for (const std::string& name : names) {
      const std::string path = folder.empty() ? name : fmt::format("{}/{}", folder, name);
      SharedLibrary library = SharedLibrary::open(path);
      if (library) return library;
      if (!folder.empty() && real_path(path)) problems += fmt::format(" ({})", library.error());
    }
  }
  fail(
      "{} could not be opened{}. It was looked for in: {}. Install it with 'pip install {}', or "
      "name its folder in TENON_LIBRARY_PATH",
      join(names, " or "), problems,
      join(folders(), ", ",
           [](const std::string& folder) { return folder.empty() ? "the loader's path" : folder; }),
      package);
}

}  // namespace tenon::cuda

#include "cuda/driver/libraries.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <sstream>

#include "base/log.h"
#include "base/os/file.h"
#include "base/text.h"
#include "cuda/driver/gpu.h"

namespace tenon::cuda {
namespace {

std::vector<std::string> folders_in(const char* variable) {
  std::vector<std::string> list;
  std::istringstream chosen(environment(variable));
  for (std::string folder; std::getline(chosen, folder, search_path_separator);) {
    if (!folder.empty()) list.push_back(folder);
  }
  return list;
}

/// Where a pip package or a toolkit has its libraries. CUDA 13 moved them on Windows.
std::vector<std::string> library_folders(const std::string& root, const char* on_linux,
                                         const char* since_13) {
  if (is_windows) return {root + "/bin/" + since_13, root + "/bin"};
  return {root + "/" + on_linux};
}

std::vector<std::string> pip_folders() {
  std::vector<std::string> list;
  // An installed library is at site-packages/tenon/lib, or bin.
  const std::string packages = folder_of(own_library_path()) + "/../../nvidia/*";
  for (const std::string& pattern : library_folders(packages, "lib", "x86_64"))
    std::ranges::move(matching_paths(pattern), std::back_inserter(list));
  return list;
}

/// An empty folder stands for the loader's own search.
std::vector<std::string> folders() {
  std::vector<std::string> list = folders_in("TENON_LIBRARY_PATH");
  const std::ptrdiff_t chosen = std::ssize(list);
  list.emplace_back();
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const std::string root = environment(variable); !root.empty())
      std::ranges::move(library_folders(root, "lib64", "x64"), std::back_inserter(list));
  }
  if (!is_windows) list.emplace_back("/usr/local/cuda/lib64");
  // pip's Arm packages are built for servers.
  const std::vector<std::string> pip = pip_folders();
  list.insert(has_tegra_cuda() ? list.end() : list.begin() + chosen, pip.begin(), pip.end());
  return list;
}

}  // namespace

SharedLibrary open_nvidia_library(const std::vector<std::string>& names,
                                  const std::string& package) {
  for (const std::string& name : names) {
    if (SharedLibrary library = SharedLibrary::if_loaded(name)) return library;
  }
  std::set<std::string> problems;
  std::set<std::string> passed_over;
  for (const std::string& folder : folders()) {
    for (const std::string& name : names) {
      const std::string path = folder.empty() ? name : folder + "/" + name;
      if (!folder.empty() && !real_path(path)) continue;
      SharedLibrary library = SharedLibrary::open(path);
      if (!library) {
        problems.insert(library.error());
        if (!folder.empty()) passed_over.insert(fmt::format("{} ({})", path, library.error()));
        continue;
      }
      if (!passed_over.empty())
        log(Severity::warning, fmt::format("using {}, because another copy cannot be opened: {}",
                                           library.path(), join(passed_over, "; ")));
      return library;
    }
  }
  fail(
      "{} cannot be opened ({}). It was looked for in: {}. Install it with 'pip install {}', or "
      "name its folder in TENON_LIBRARY_PATH",
      join(names, " or "), join(problems, "; "),
      join(folders(), ", ",
           [](const std::string& folder) { return folder.empty() ? "the loader's path" : folder; }),
      package);
}

std::string library_file(std::string_view stem, int major) {
  // It kept this name from release 11.2 to 11.8.
  if (stem == "nvrtc" && major == 11) return is_windows ? "nvrtc64_112_0.dll" : "libnvrtc.so.11.2";
  if (!is_windows) return fmt::format("lib{}.so.{}", stem, major);
  return fmt::format("{}64_{}{}.dll", stem, major, stem == "nvrtc" ? "0_0" : "");
}

std::string builtins_file(int major, int minor) {
  return is_windows ? fmt::format("nvrtc-builtins64_{}{}.dll", major, minor)
                    : fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
}

std::set<std::string> copies_of(const std::string& stem) {
  std::vector<std::string> places = folders_in(is_windows ? "PATH" : "LD_LIBRARY_PATH");
  const std::string system =
      is_windows ? environment("SystemRoot") + "/System32" : "/usr/lib/*-linux-gnu";
  for (const std::string& folder : folders()) places.push_back(folder.empty() ? system : folder);
  const std::string pattern = is_windows ? "/" + stem + "64_*.dll" : "/lib" + stem + ".so.*";
  std::set<std::string> copies;
  for (const std::string& place : places) {
    for (const std::string& path : matching_paths(place + pattern))
      copies.insert(real_path(path).value_or(path));
  }
  return copies;
}

}  // namespace tenon::cuda

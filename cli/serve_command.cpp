#include "serve_command.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "console.h"

namespace tenon::cli {
namespace {

using std::filesystem::path;

/// Python would otherwise look for modules in the current folder first.
constexpr const char* program =
    "import sys; sys.path[:] = filter(None, sys.path); from tenon.__main__ import main; main()";

/// "python3.11", for a package that holds _core.cpython-311-x86_64-linux-gnu.so.
std::string python_name(const path& package) {
  const std::string prefix = "_core.cpython-3";
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(package, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(prefix))
      return "python3." + name.substr(prefix.size(), name.find('-', prefix.size()) - prefix.size());
  }
  throw Error(
      "serving needs Tenon's Python package, which this installation lacks: "
      "pip install 'tenon-rt[serve]'");
}

/// The one whose PREFIX/lib/python3.N/site-packages holds the package, or else the one on PATH.
std::string prepare_python(const path& package) {
  std::string name = python_name(package);
  const path packages = package.parent_path();
  const path own = packages.parent_path().parent_path().parent_path() / "bin" / name;
  std::error_code ignored;
  if (packages.filename() == "site-packages" && exists(own, ignored)) return own.string();
  const char* others = std::getenv("PYTHONPATH");
  const bool has_others = others != nullptr && *others != '\0';
  const std::string folders = packages.string() + (has_others ? std::string(":") + others : "");
  setenv("PYTHONPATH", folders.c_str(), 1);
  return name;
}

}  // namespace

void serve_command(const std::vector<std::string>& words) {
  const path package = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  std::vector<std::string> command = {prepare_python(package), "-c", program, "serve"};
  command.insert(command.end(), words.begin(), words.end());
  std::vector<char*> pointers;
  pointers.reserve(command.size() + 1);
  for (std::string& word : command) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers.front(), pointers.data());
  const std::string reason = std::generic_category().message(errno);
  throw Error(
      fmt::format("serving needs {}, which cannot be run: {}", printable(command.front()), reason));
}

}  // namespace tenon::cli

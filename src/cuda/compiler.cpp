#include "cuda/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>

#include "base/file.h"
#include "base/hash.h"
#include "cuda/libraries.h"

namespace tenon::cuda {

struct Compiler::Nvrtc {
  SharedLibrary library;

  TENON_BIND(nvrtcVersion);
  TENON_BIND(nvrtcGetErrorString);
  TENON_BIND(nvrtcCreateProgram);
  TENON_BIND(nvrtcDestroyProgram);
  TENON_BIND(nvrtcCompileProgram);
  TENON_BIND(nvrtcGetProgramLogSize);
  TENON_BIND(nvrtcGetProgramLog);
  TENON_BIND(nvrtcGetCUBINSize);
  TENON_BIND(nvrtcGetCUBIN);
  TENON_BIND(nvrtcGetPTXSize);
  TENON_BIND(nvrtcGetPTX);
  TENON_BIND(nvrtcGetNumSupportedArchs);
  TENON_BIND(nvrtcGetSupportedArchs);

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("{} failed: {}", library.path(), nvrtcGetErrorString(result));
  }

  /// The newest that it knows, up to `architecture`.
  int nearest_architecture(int architecture) const {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> known(count);
    check(nvrtcGetSupportedArchs(known.data()));
    std::erase_if(known, [&](int number) { return number > architecture; });
    require(!known.empty(), "{} cannot compile for sm_{}", library.path(), architecture);
    return *std::max_element(known.begin(), known.end());
  }

  std::string log_of(nvrtcProgram program) const {
    std::size_t size = 0;
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size + 1, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    return log.substr(0, std::min<std::size_t>(log.find('\0'), 4000));
  }
};

namespace {

struct Header {
  const char* name;
  const char* text;
};

constexpr std::array headers = std::to_array<Header>({
#include "cuda/embedded_kernels.inc"
});

SharedLibrary open_nvrtc(int architecture, int driver_version) {
  // NVRTC 13 needs a driver for CUDA 13, and no longer compiles for Volta.
  const bool only_12 = driver_version < 13000 || architecture < 75;
  SharedLibrary library =
      only_12 ? open_nvidia_library({"libnvrtc.so.12"}, "nvidia-cuda-nvrtc-cu12")
              : open_nvidia_library({"libnvrtc.so.13", "libnvrtc.so.12"}, "nvidia-cuda-nvrtc");
  // NVRTC opens this by name, which fails if its folder is not on the loader's path.
  for (const std::string& path :
       matching_paths(folder_of(library.path()) + "/libnvrtc-builtins.so.*"))
    SharedLibrary::open(path);
  return library;
}

}  // namespace

Compiler::Compiler(int architecture, int driver_version, bool as_ptx)
    : nvrtc_(std::make_shared<const Nvrtc>(Nvrtc{open_nvrtc(architecture, driver_version)})),
      cache_(DiskCache::for_user("kernels")) {
  const int nearest = nvrtc_->nearest_architecture(architecture);
  as_ptx_ = as_ptx || nearest != architecture;
  target_ = as_ptx_ ? fmt::format("--gpu-architecture=compute_{}", nearest)
                    : fmt::format("--gpu-architecture=sm_{}{}", nearest, nearest == 90 ? "a" : "");
  int minor_version = 0;
  nvrtc_->check(nvrtc_->nvrtcVersion(&major_version_, &minor_version));
  const int version = major_version_ * 100 + minor_version;
  options_ = {target_, "--std=c++17", "--device-as-default-execution-space", "--disable-warnings"};
  // NVRTC reads its built-in header under a lock, so a shorter one lets more threads work at once.
  if (version >= 1204) options_.emplace_back("--minimal");
  // Its own cache would hold a second copy of each kernel.
  if (version >= 1209) options_.emplace_back("--no-cache");
  std::string texts;
  for (const Header& header : headers) texts += header.text;
  identity_ =
      fmt::format("nvrtc {}.{} {} {}\n", major_version_, minor_version, target_, digest(texts));
}

std::string Compiler::compile(const std::string& source) const {
  const std::string key = identity_ + source;
  if (std::optional<std::string> cached = cache_.find(key)) return *std::move(cached);
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : headers) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  nvrtc_->check(nvrtc_->nvrtcCreateProgram(&program, source.c_str(), "generated.cu", headers.size(),
                                           texts.data(), names.data()));
  const std::shared_ptr<nvrtcProgram> destroy(&program, nvrtc_->nvrtcDestroyProgram);
  std::vector<const char*> options;
  for (const std::string& option : options_) options.push_back(option.c_str());
  if (nvrtc_->nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS)
    fail("{} cannot compile a kernel with {}:\n{}", nvrtc_->library.path(), target_,
         nvrtc_->log_of(program));
  std::size_t size = 0;
  nvrtc_->check((as_ptx_ ? nvrtc_->nvrtcGetPTXSize : nvrtc_->nvrtcGetCUBINSize)(program, &size));
  std::string code(size, '\0');
  nvrtc_->check((as_ptx_ ? nvrtc_->nvrtcGetPTX : nvrtc_->nvrtcGetCUBIN)(program, code.data()));
  cache_.store(key, code);
  return code;
}

}  // namespace tenon::cuda

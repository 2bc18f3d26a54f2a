#include "cuda/driver/diagnostics.h"

#include <functional>

#include "base/text.h"
#include "cuda/backend.h"
#include "cuda/driver/compiler.h"
#include "cuda/driver/gpu.h"
#include "cuda/vendor/open_libraries.h"

namespace tenon::cuda {
namespace {

using Status = Finding::Status;

Finding found_library(const std::string& topic, const SharedLibrary& library,
                      const std::string& stem, const std::string& version) {
  const std::string path = real_path(library.path()).value_or(library.path());
  Finding finding{
      topic, Status::ok, version + " at " + path, {{"version", version}, {"path", path}}};
  std::set<std::string> copies = copies_of(stem);
  copies.erase(path);
  if (const std::string others = join(copies, ", "); !others.empty()) {
    finding.facts["other_copies"] = others;
    finding.summary += ". A program that has loaded another copy uses that instead: " + others;
  }
  return finding;
}

class Diagnoser {
 public:
  Diagnostics run() {
    examine_driver();
    for (int index = 0; index < gpu_count_; ++index)
      examine(fmt::format("gpu {}", index), Status::error, [&] { return examine_gpu(index); });
    examine_libraries();
    return std::move(diagnostics_);
  }

 private:
  void examine_libraries() {
    examine("nvrtc", Status::error, [&] { return examine_nvrtc(); });
    if (driver_version_ < 12000) {
      for (const char* topic : {"cublaslt", "cudnn"}) {
        diagnostics_.findings.push_back(
            {topic, Status::absent, "with a driver for CUDA 11, Tenon uses only its own kernels"});
      }
      return;
    }
    examine("cublaslt", Status::warning, [&] {
      const SharedLibrary library = open_cublas(major_);
      return found_library("cublaslt", library, "cublasLt", cublas_release(library));
    });
#ifdef TENON_WITH_CUDNN
    examine("cudnn", Status::warning, [&] {
      const SharedLibrary library = open_cudnn(major_);
      require(architecture_.has(Architecture::cuda_13) || cudnn_serves_volta(library),
              "{} is cuDNN {}, which has no kernels for sm_{}, so convolutions cannot use the "
              "tensor cores; \"pip install 'tenon-rt[volta]'\" gives a release that has",
              library.path(), cudnn_release(library), architecture_.number);
      return found_library("cudnn", library, "cudnn", cudnn_release(library));
    });
#else
    diagnostics_.findings.push_back(
        {"cudnn", Status::absent,
         "this build of Tenon does not use cuDNN, because its headers were "
         "missing when it was compiled"});
#endif
  }

  /// What is wrong matters only on a machine with a GPU.
  void examine(const std::string& topic, Status gravity, const std::function<Finding()>& look) {
    try {
      diagnostics_.findings.push_back(look());
    } catch (const Error& error) {
      diagnostics_.findings.push_back({topic, has_gpu_ ? gravity : Status::absent, error.what()});
    }
  }

  void examine_driver() {
    has_gpu_ = has_gpu() || has_kernel_module();
    examine("driver", Status::error, [&] {
      try {
        driver();
      } catch (const NoGpu& error) {
        if (is_windows)
          fail("{}. NVIDIA's display driver installs it, and CUDA_VISIBLE_DEVICES can hide a GPU",
               error.what());
        fail(
            "{}. The loader looks for libcuda.so.1 in LD_LIBRARY_PATH and in what 'ldconfig -p' "
            "lists. 'apt install nvidia-driver' (Debian) or 'ubuntu-drivers install' installs it; "
            "a container needs 'docker run --gpus all', and CUDA_VISIBLE_DEVICES can hide a GPU",
            error.what());
      }
      check(driver().cuDriverGetVersion(&driver_version_), "read the driver's version");
      check(driver().cuDeviceGetCount(&gpu_count_), "count the GPUs");
      major_ = driver_version_ < 13000 ? 12 : 13;
      return found_library("driver", driver().library, "cuda",
                           "CUDA " + cuda_release(driver_version_));
    });
  }

  Finding examine_gpu(int index) {
    const Gpu gpu(index);
    if (diagnostics_.devices.empty()) architecture_ = gpu.architecture;
    diagnostics_.devices.push_back({Device::Kind::cuda, index});
    return {fmt::format("gpu {}", index),
            Status::ok,
            fmt::format("{}, sm_{}, {} multiprocessors", gpu.name, gpu.architecture.number,
                        gpu.sm_count),
            {{"name", gpu.name},
             {"architecture", fmt::format("sm_{}", gpu.architecture.number)},
             {"multiprocessors", std::to_string(gpu.sm_count)}}};
  }

  Finding examine_nvrtc() {
    const Compiler compiler(architecture_, driver_version_, false);
    major_ = compiler.major_version();
    return found_library("nvrtc", compiler.library(), "nvrtc",
                         fmt::format("{}.{}", major_, compiler.minor_version()));
  }

  Diagnostics diagnostics_;
  bool has_gpu_ = false;
  int gpu_count_ = 0;
  // Without a GPU, the libraries are judged as for a recent one.
  int driver_version_ = 13000;
  Architecture architecture_ = architecture_of(80);
  int major_ = 13;
};

}  // namespace

Diagnostics run_diagnostics() { return Diagnoser().run(); }

}  // namespace tenon::cuda

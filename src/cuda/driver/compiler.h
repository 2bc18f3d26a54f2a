#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/os/disk_cache.h"
#include "base/os/system.h"
#include "cuda/driver/architecture.h"

namespace tenon::cuda {

/// The text of one kernel. Those with the same prelude can follow each other in one program.
struct KernelSource {
  std::string prelude, text;
};

/// Compiles generated source, with the embedded kernel headers, for one architecture. It needs
/// NVRTC but no GPU, and any thread may use it.
class Compiler {
 public:
  /// It gives PTX, which the driver finishes, if `as_ptx` is set or NVRTC is older than the GPU.
  Compiler(const Architecture& architecture, int driver_version, bool as_ptx);

  /// Code that has the kernel, for each of several with one prelude. Those that the disk cache
  /// lacks are compiled together.
  std::vector<std::string> compile(std::span<const KernelSource* const> sources) const;
  /// How many kernels are worth compiling together. NVRTC reads the prelude under a lock, so one
  /// at a time would keep only five threads busy. But the driver would finish all of a PTX program
  /// to load any of it.
  std::size_t batch_size() const { return as_ptx_ ? 1 : 6; }
  /// Changes whenever the same source might compile to something else.
  const std::string& identity() const { return identity_; }
  /// 11 to 13: the release of CUDA whose other libraries go with this compiler.
  int major_version() const { return major_version_; }
  int minor_version() const { return minor_version_; }
  const SharedLibrary& library() const;

 private:
  struct Nvrtc;

  std::shared_ptr<std::mutex> mutex_for(const std::string& name) const;
  std::optional<std::string> find(const std::string& name) const;
  std::string compile_and_store(const std::string& prelude,
                                const std::map<std::string, std::string>& texts) const;
  std::string compile_in_time(const std::string& source) const;

  std::shared_ptr<const Nvrtc> nvrtc_;
  std::chrono::seconds time_limit_;
  int major_version_ = 0;
  int minor_version_ = 0;
  bool as_ptx_ = false;
  std::vector<std::string> options_;
  std::string identity_;
  /// How the cache's keys begin: for this compiler's code, and for what another machine has
  /// compiled for this one, with whichever NVRTC it had.
  std::string key_, portable_key_;
  DiskCache cache_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::weak_ptr<std::mutex>> in_progress_;
};

}  // namespace tenon::cuda

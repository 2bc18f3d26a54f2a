#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "cuda/driver/compiler.h"
#include "cuda/launch.h"
#include "cuda/tuning/result.h"
#include "tenon/log.h"

namespace tenon::cuda {

class Cublas;
class Cudnn;

template <class Library>
struct LibrarySlot {
  std::mutex mutex;
  /// Opened on first use; null if that failed.
  std::optional<std::shared_ptr<Library>> library;
};

/// What all programs in one CUDA context share. Any thread may use it, and none waits while
/// another compiles or tunes.
struct DeviceContext {
  explicit DeviceContext(Gpu device);

  /// Compiles, in parallel, and loads those of the modules that are not loaded yet.
  void load(std::span<const std::shared_ptr<Module>> modules, const Progress& progress);
  std::shared_ptr<void> upload(const Tensor& tensor);
  /// A constant in the form that `make` gives it. All stages and bodies that read it share one
  /// copy, which is freed when no plan uses it.
  std::shared_ptr<void> weights(const Tensor& constant, const std::string& form,
                                const std::function<Tensor(const Tensor&)>& make);

  /// The code with which a kernel reports `message`; never 0.
  int fault_code(const std::string& message);
  std::string fault_message(int code);

  /// For as long as the event lives, a session records it after each run that it does not wait for.
  void watch_runs(const Owned<CUevent>& last_run);
  bool has_runs_in_flight();

  Gpu gpu;
  Compiler compiler;
  LibrarySlot<Cublas> cublas;
  LibrarySlot<Cudnn> cudnn;
  /// By the keys that they would have on the disk.
  ResultMap provisional_results;

 private:
  void install(Module& module, const Owned<CUmodule>& code);

  Owned<CUstream> upload_stream_;
  /// Guards the members below, and what install() sets in a module.
  std::mutex mutex_;
  /// By the constant's address, type and shape, and its form.
  std::map<std::tuple<const void*, DType, Dims, std::string>, std::weak_ptr<void>> weights_;
  std::size_t weights_at_last_sweep_ = 0;
  std::vector<std::string> fault_messages_;
  std::vector<std::weak_ptr<std::remove_pointer_t<CUevent>>> last_runs_;
};

}  // namespace tenon::cuda

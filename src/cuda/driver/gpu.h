#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cuda/driver/architecture.h"
#include "cuda/driver/driver.h"

namespace tenon {
struct DeviceAllocator;
}

namespace tenon::cuda {

/// A handle that is destroyed in its context when its last owner goes.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// A CUDA context, and what its device can do.
class Gpu {
 public:
  /// As described for open_backend().
  explicit Gpu(std::optional<int> wanted_index);

  /// Makes the context current for a while, if it is not, and then puts back the caller's. It also
  /// relaxes the thread's capture mode, so that Tenon's waiting, allocating and freeing do not ruin
  /// a capture that the caller has under way on some other stream.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) : Scope(gpu.context_, gpu.context_id) {}
    Scope(CUcontext context, unsigned long long id) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    /// False if the caller has destroyed the context, and with it all that was in it, or forked.
    bool is_alive() const { return alive_; }
    /// Throws if the context could not be made current. Most of the driver's calls would say so
    /// themselves, but those that build a graph crash.
    void require_current() const;

   private:
    bool alive_ = false;
    bool pushed_ = false;
    CUresult entering_ = CUDA_SUCCESS;
    CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  template <class Handle, class Destroy>
  Owned<Handle> own(Handle handle, Destroy destroy) const {
    return {handle,
            [context = context_, id = context_id, destroy = std::move(destroy)](Handle owned) {
              const Scope scope(context, id);
              if (scope.is_alive()) destroy(owned);
            }};
  }

  /// Throws if the caller has destroyed the context.
  void check_alive() const;
  std::shared_ptr<void> allocate(std::size_t bytes) const;
  /// A blocking stream is ordered with the default stream.
  Owned<CUstream> create_stream(bool blocking) const;
  Owned<CUevent> create_event(CUevent_flags flags) const;
  bool overlaps_kernels() const {
    return architecture.has(Architecture::dependent_launch) && driver().add_edges != nullptr;
  }
  /// Whether cuBLASLt and cuDNN may compete. Those of CUDA 11 have other interfaces.
  bool takes_libraries() const { return driver_version >= 12000 && !is_absent; }
  CUcontext context() const { return context_; }

  int index = 0;
  unsigned long long context_id = 0;
  std::string name;
  Architecture architecture = {};
  /// Whether TENON_ARCHITECTURE has made it lower than the GPU's own.
  bool poses_as_older = false;
  int sm_count = 0;
  /// The peaks of its memory and its clock; zero if the driver does not tell.
  double bytes_per_second = 0;
  double cycles_per_second = 0;
  /// The driver's figure, or less if it poses as a GPU that has less.
  int shared_bytes_per_block = 0;
  /// 13000 for CUDA 13.0.
  int driver_version = 0;
  /// Some virtual GPUs have no stream-ordered allocator.
  bool has_memory_pools = false;
  /// Whether it reads pageable host memory in place, as on Grace.
  bool shares_page_tables = false;
  /// Whether its memory is the host's, as on a Jetson.
  bool is_integrated = false;
  /// Whether it is only described: see absent_gpu.h.
  bool is_absent = false;
  /// The caller's source of memory; null for the driver.
  std::shared_ptr<const DeviceAllocator> allocator;

 private:
  std::shared_ptr<void> allocate_from_caller(std::size_t bytes) const;

  CUcontext context_ = nullptr;
};

/// Whether this is a Jetson from before JetPack 7, whose CUDA is not that of other Arm machines.
bool has_tegra_cuda();

// These need a current context.

/// Waits for the work on all of the context's streams, and leaves their captures alone.
void wait_for_all_streams() noexcept;
/// Whether it is ordinary host memory, which the driver knows nothing of.
bool is_pageable(const void* address);
/// Whether kernels can reach that pinned host memory at the same address.
bool is_mapped_in_place(const void* address);

}  // namespace tenon::cuda

#pragma once

#include "cuda/cuda_graph.h"
#include "cuda/device_context.h"
#include "runtime/gpu_queue.h"

namespace tenon::cuda {

class CudaQueue;

/// Launches with their addresses bound, gathered from several plans into one graph. Whoever records
/// them keeps their memory alive.
class CudaRecording final : public runtime::Recording {
 public:
  CudaRecording(std::shared_ptr<DeviceContext> context, const CudaQueue& queue)
      : context_(std::move(context)), queue_(queue) {}

  void add(std::span<const Launch> launches, const Bindings& bindings);
  /// As a kernel, since a copy would cut the graph in two. `module` is made on first use.
  void add_copy(std::shared_ptr<Module>& module, void* to, const void* from, std::size_t bytes);
  void replay() override;

 private:
  std::shared_ptr<DeviceContext> context_;
  const CudaQueue& queue_;
  Launches launches_;
  std::optional<LaunchSequence> sequence_;
};

}  // namespace tenon::cuda

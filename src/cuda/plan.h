#pragma once

#include "cuda/cuda_graph.h"
#include "cuda/device_context.h"
#include "cuda/tuning/harness.h"
#include "runtime/backend.h"
#include "runtime/guards.h"

namespace tenon::cuda {

/// The launches for one set of shapes. Running them takes no lock that planning holds.
class CudaPlan final : public runtime::Plan {
 public:
  /// Shapes that `may_not_return` do not repay making a graph until they do.
  CudaPlan(std::shared_ptr<DeviceContext> context, std::size_t tensor_bytes, bool may_not_return)
      : context_(std::move(context)),
        tensor_bytes_(tensor_bytes),
        may_not_return_(may_not_return) {}

  /// Few plans are ever described, so `describe` is called only then.
  void add_step(std::function<Step()> describe, Choice choice, runtime::Guards guards);
  /// Says that the next step may run beside the last one, and beside all that that may.
  void continue_wave(Choice& next) const;
  /// To be called after the last step, when all modules are loaded.
  void finish();

  std::size_t arena_bytes() const override { return tensor_bytes_ + scratch_bytes_; }
  std::vector<Step> steps() const override;
  void run(const Bindings& bindings, runtime::Queue& queue) override;
  std::vector<double> time_steps(const Bindings& bindings, runtime::Queue& queue) override;

 private:
  CUstream bind(const Bindings& bindings, runtime::Queue& queue);
  std::span<const Launch> launches_of(std::size_t step) const;

  std::shared_ptr<DeviceContext> context_;
  std::size_t tensor_bytes_;
  bool may_not_return_;
  std::size_t scratch_bytes_ = 0;
  std::vector<std::shared_ptr<void>> uploads_;
  Launches launches_;
  std::vector<std::function<Step()>> steps_;
  /// Where each step's launches start, and where the last one's end.
  std::vector<std::size_t> step_bounds_{0};
  /// For each step; empty unless guards are on.
  std::vector<runtime::Guards> guards_;
  Bindings bindings_;
  std::optional<LaunchSequence> sequence_;
};

}  // namespace tenon::cuda

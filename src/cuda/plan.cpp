#include "cuda/plan.h"

#include <algorithm>
#include <utility>

#include "cuda/decoding/look_ahead.h"
#include "cuda/queue.h"
#include "cuda/recording.h"
#include "cuda/spread.h"
#include "cuda/tuning/timing.h"

namespace tenon::cuda {

void CudaPlan::add_step(std::function<Step()> describe, Choice choice, runtime::Guards guards) {
  steps_.push_back(std::move(describe));
  scratch_bytes_ = std::max(scratch_bytes_, choice.scratch_bytes);
  std::ranges::move(choice.launches, std::back_inserter(launches_));
  std::ranges::move(choice.uploads, std::back_inserter(uploads_));
  step_bounds_.push_back(launches_.size());
  if (!guards.empty()) guards_.push_back(std::move(guards));
}

void CudaPlan::continue_wave(Choice& next) const {
  const auto is_plain = [](const Launch& launch) {
    return !launch.library_call && !launch.shape.cooperative;
  };
  // All steps have the same scratch memory.
  if (!launches_.empty() && !next.launches.empty() && next.scratch_bytes == 0)
    next.launches.front().joins_wave =
        is_plain(launches_.back()) && is_plain(next.launches.front());
}

std::vector<Step> CudaPlan::steps() const {
  std::vector<Step> described;
  for (const std::function<Step()>& describe : steps_) described.push_back(describe());
  return described;
}

void CudaPlan::finish() {
  spread_blocks(launches_, context_->gpu);
  look_ahead(launches_, context_->gpu);
}

CUstream CudaPlan::bind(const Bindings& bindings, runtime::Queue& queue) {
  const auto& cuda_queue = static_cast<CudaQueue&>(queue);
  bindings_.assign(bindings.begin(), bindings.end());
  bindings_.push_back(cuda_queue.fault_flag());
  return cuda_queue.stream();
}

std::span<const Launch> CudaPlan::launches_of(std::size_t step) const {
  return std::span(launches_).first(step_bounds_[step + 1]).subspan(step_bounds_[step]);
}

void CudaPlan::run(const Bindings& bindings, runtime::Queue& queue) {
  if (launches_.empty()) return;
  const Gpu& gpu = context_->gpu;
  const Gpu::Scope scope(gpu);
  scope.require_current();
  const GpuActivity::Use use(gpu.index);
  CUstream stream = bind(bindings, queue);
  if (CudaRecording* recording = static_cast<CudaQueue&>(queue).recording())
    return recording->add(launches_, bindings_);
  // A graph cannot be launched into the caller's capture, so they get the launches themselves.
  if (queue.is_capturing()) return issue_all(gpu, launches_, bindings_, stream);
  // Guards need the steps one by one. The result still comes from the usual run, in which kernels
  // overlap, so that tests see that too.
  for (std::size_t step = 0; step < guards_.size(); ++step) {
    guards_[step].watch(bindings, queue,
                        [&] { issue_all(gpu, launches_of(step), bindings_, stream); });
  }
  if (std::exchange(may_not_return_, false)) return issue_all(gpu, launches_, bindings_, stream);
  if (!sequence_) sequence_.emplace(gpu, launches_, bindings_);
  sequence_->run(bindings_, stream);
}

std::vector<double> CudaPlan::time_steps(const Bindings& bindings, runtime::Queue& queue) {
  const Gpu::Scope scope(context_->gpu);
  scope.require_current();
  const GpuActivity::Use use(context_->gpu.index);
  CUstream stream = bind(bindings, queue);
  std::vector<double> times;
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    // Or else it would run beside itself.
    Launches alone(launches_of(step).begin(), launches_of(step).end());
    for (Launch& launch : alone) {
      launch.joins_wave = false;
      stop_looking_ahead(launch);
    }
    times.push_back(time_launches(context_->gpu, alone, bindings_, stream));
  }
  return times;
}

}  // namespace tenon::cuda

#include "cuda/plan.h"

#include <algorithm>
#include <utility>

#include "cuda/floor.h"
#include "cuda/joining/look_ahead.h"
#include "cuda/queue.h"
#include "cuda/recording.h"
#include "cuda/spread.h"
#include "cuda/tuning/timing.h"

namespace tenon::cuda {

std::span<Launch> CudaPlan::PlannedStep::append_launches(Launches& launches,
                                                         const runtime::MemoryPlan& memory) const {
  launches.insert(launches.end(), choice->launches.begin(), choice->launches.end());
  const std::span<Launch> added = std::span(launches).last(choice->launches.size());
  if (repeat != nullptr) repeat->apply(added, memory);
  return added;
}

void CudaPlan::add_step(const PlannedStep& step) {
  steps_.push_back(step);
  scratch_bytes_ = std::max(scratch_bytes_, step.choice->scratch_bytes);
  if (!memory_.has_guards()) return;
  guards_.emplace_back(
      describe(step), memory_,
      step.copied_to ? runtime::Location{*step.copied_to} : memory_.locate(step.group->output()),
      step.choice->scratch_blocks);
}

void CudaPlan::finish(bool may_not_return) {
  may_not_return_ = may_not_return;
  if (!may_not_return || tables_.bytes() > TablePool::most_bytes) send_tables(nullptr);
}

Step CudaPlan::describe(const PlannedStep& step) const {
  const passes::Group& group = *step.group;
  Step description =
      runtime::describe_step(step.copied_to ? "copy" : group.summary(), sizing_, group.inputs,
                             group.output(), step.choice->name, group.origins());
  set_floor(description, {group, sizing_, memory_, store_});
  return description;
}

std::vector<Step> CudaPlan::steps() const {
  std::vector<Step> described;
  for (const PlannedStep& step : steps_) described.push_back(describe(step));
  return described;
}

/// Two steps that go the same way through a tensor larger than the cache find none of it there.
void CudaPlan::choose_direction(const passes::Group& group, std::span<Launch> launches) {
  constexpr std::size_t large_bytes = 4 << 20;
  // The launches of one step have an order of their own.
  const bool can_turn =
      !store_.filter.excludes("backwards") && launches.size() == 1 && !launches[0].library_call;
  if (can_turn) launches[0].order.backwards = !went_backwards_;
  const auto is_large = [&](ir::Value value) {
    return !sizing_.graph().is_constant(value) && sizing_.bytes(value) >= large_bytes;
  };
  if (is_large(group.output()) || std::ranges::any_of(group.inputs, is_large))
    went_backwards_ = can_turn && !went_backwards_;
}

void CudaPlan::add_launches(const PlannedStep& step) {
  const auto is_plain = [](const Launch& launch) {
    return !launch.library_call && !launch.shape.cooperative;
  };
  const std::size_t first = step_bounds_.back();
  launches_.resize(first);  // An attempt may have run out of memory.
  const std::span<Launch> added = step.append_launches(launches_, memory_);
  choose_direction(*step.group, added);
  // All steps have the same scratch memory.
  if (step.continues_wave && first > 0 && !added.empty() && step.choice->scratch_bytes == 0)
    added.front().order.joins_wave = is_plain(launches_[first - 1]) && is_plain(added.front());
  for (std::size_t index = std::max<std::size_t>(first, 1); index < launches_.size(); ++index)
    spread_blocks(launches_[index], launches_[index - 1], store_.context->gpu);
  step_bounds_.push_back(launches_.size());
}

std::span<const Launch> CudaPlan::launches_of(std::size_t step) {
  launches_.reserve(steps_.size());
  while (step_bounds_.size() < step + 2) add_launches(steps_[step_bounds_.size() - 1]);
  return std::span(launches_).first(step_bounds_[step + 1]).subspan(step_bounds_[step]);
}

std::span<const Launch> CudaPlan::all_launches() {
  launches_of(steps_.size() - 1);
  if (!std::exchange(looks_ahead_, true)) look_ahead(launches_, store_.context->gpu);
  return launches_;
}

/// In the order of the queue's work or, without a queue, at once.
void CudaPlan::send_tables(runtime::Queue* queue) {
  if (tables_.bytes() == 0) return;
  const Tensor tables = tables_.view();
  if (queue == nullptr) {
    sent_tables_ = store_.context->upload(tables);
  } else {
    sent_tables_ =
        static_cast<CudaQueue*>(queue)->table_pool().take(store_.context->gpu, tables.bytes());
    queue->copy(sent_tables_.get(), tables.data(), tables.bytes());
  }
  tables_ = {};
}

CUstream CudaPlan::bind(const Bindings& bindings, runtime::Queue& queue) {
  const auto& cuda_queue = static_cast<CudaQueue&>(queue);
  if (tables_.bytes() > 0)
    send_tables(cuda_queue.recording() != nullptr || queue.is_capturing() ? nullptr : &queue);
  bindings_.reserve(bindings.size() + 2);
  bindings_.assign(bindings.begin(), bindings.end());
  bindings_.push_back(cuda_queue.fault_flag());
  bindings_.push_back(sent_tables_.get());
  return cuda_queue.stream();
}

void CudaPlan::run(const Bindings& bindings, runtime::Queue& queue) {
  if (steps_.empty()) return;
  const Gpu& gpu = store_.context->gpu;
  const Gpu::Scope scope(gpu);
  scope.require_current();
  const GpuActivity::Use use(gpu.index);
  CUstream stream = bind(bindings, queue);
  if (CudaRecording* recording = static_cast<CudaQueue&>(queue).recording())
    return recording->add(all_launches(), bindings_);
  // A graph cannot be launched into the caller's capture, so they get the launches themselves.
  if (queue.is_capturing()) return issue_all(gpu, all_launches(), bindings_, stream);
  const auto issue = [&](std::size_t step) {
    issue_all(gpu, launches_of(step), bindings_, stream);
  };
  // Guards need the steps one by one. The result still comes from the usual run, in which kernels
  // overlap, so that tests see that too.
  for (std::size_t step = 0; step < guards_.size(); ++step)
    guards_[step].watch(bindings, queue, [&] { issue(step); });
  if (std::exchange(may_not_return_, false)) {
    // The GPU runs the first steps while the launches of the others are made.
    for (std::size_t step = 0; step < steps_.size(); ++step) issue(step);
    return;
  }
  if (!sequence_) sequence_.emplace(gpu, all_launches(), bindings_);
  sequence_->run(bindings_, stream);
}

std::vector<double> CudaPlan::time_steps(const Bindings& bindings, runtime::Queue& queue) {
  const Gpu& gpu = store_.context->gpu;
  const Gpu::Scope scope(gpu);
  scope.require_current();
  const GpuActivity::Use use(gpu.index);
  CUstream stream = bind(bindings, queue);
  std::vector<double> times;
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    const std::span<const Launch> launches = launches_of(step);
    // Or else it would run beside itself.
    Launches alone(launches.begin(), launches.end());
    for (Launch& launch : alone) launch.order = {.backwards = launch.order.backwards};
    // Twice, since another process's turn on the GPU would pass for a long step.
    const auto time = [&] { return time_launches(gpu, alone, bindings_, stream); };
    times.push_back(std::min(time(), time()));
  }
  return times;
}

}  // namespace tenon::cuda

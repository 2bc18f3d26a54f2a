// A step's kernels know their tensors by value, not by address, so they serve any
// plan in which those have the same types. A decoder whose caches grow sets up only its attention
// again.
#pragma once

#include <memory>
#include <vector>

#include "cpu/step.h"
#include "runtime/guards.h"

namespace tenon::cpu {

/// What all the plans of a program are made from.
struct Schedule {
  /// The graph must outlive it.
  explicit Schedule(const ir::Graph& graph);

  std::vector<passes::Group> groups;
  std::vector<runtime::StepMemory> memory;
  /// For each group, the values whose types its kernels may depend on.
  std::vector<ir::Values> deciding;
  /// All that the groups read from memory or write to it, but for constants.
  ir::Values stored;
};

/// The steps of one plan.
class TaskList {
 public:
  /// `earlier` is null, or a list of the same schedule for the same session.
  TaskList(const Schedule& schedule, const runtime::Sizing& sizing, PackedWeights& weights,
           int threads, bool has_guards, const TaskList* earlier);

  std::size_t arena_bytes() const { return memory_.arena_bytes() + scratch_bytes_; }
  void run(const Bindings& bindings, runtime::Queue& queue);
  std::vector<Step> steps() const;
  std::vector<double> time_steps(const Bindings& bindings, runtime::Queue& queue);

 private:
  struct Task;

  Step step_of(const Task& task) const;
  void* address_of(ir::Value value, const Bindings& bindings) const;
  template <class Visit>
  void for_each_step(const Bindings& bindings, runtime::Queue& queue, const Visit& visit);

  const Schedule& schedule_;
  runtime::Sizing sizing_;
  runtime::MemoryPlan memory_;
  int threads_;
  /// By group; null where there is nothing to do.
  std::vector<std::shared_ptr<const Task>> tasks_;
  /// By group, or empty.
  std::vector<runtime::Guards> guards_;
  std::size_t scratch_bytes_ = 0;
  double shared_work_ = 0;
  /// What the kernels are given in a run; see Place.
  Bindings addresses_;
};

}  // namespace tenon::cpu

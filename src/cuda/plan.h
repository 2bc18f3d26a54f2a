#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "cuda/cuda_graph.h"
#include "cuda/tuning/repeats.h"
#include "runtime/backend.h"
#include "runtime/guards.h"

namespace tenon::cuda {

/// The launches for one set of shapes. Running them takes no lock that planning holds.
class CudaPlan final : public runtime::Plan {
 public:
  struct PlannedStep {
    const passes::Group* group;
    /// One that the plan keeps.
    const Choice* choice;
    /// Set if that was built for the first step of this one's kind.
    const Repeat* repeat = nullptr;
    /// Whether it may run beside the last step, and beside all that that may.
    bool continues_wave = false;
    /// If the step only copies its group's result to an output, that output's slot.
    std::optional<std::size_t> copied_to = {};

    /// Gives those that it has added.
    std::span<Launch> append_launches(Launches& launches, const runtime::MemoryPlan& memory) const;
  };

  CudaPlan(ProgramStore& store, const runtime::Sizing& sizing,
           std::span<const runtime::StepMemory> steps, bool has_guards)
      : store_(store), sizing_(sizing), memory_(sizing, steps, has_guards) {}

  const runtime::MemoryPlan& memory() const { return memory_; }
  StepContext context_for(const passes::Group& group) {
    return {group, sizing_, memory_, store_, &tables_};
  }
  const Choice* keep(Choice choice) { return &choices_.emplace_back(std::move(choice)); }
  void add_step(const PlannedStep& step);
  /// To be called after the last step, when all modules are loaded. Shapes that `may_not_return`
  /// repay neither a graph nor an allocation until they do.
  void finish(bool may_not_return);

  std::size_t arena_bytes() const override { return memory_.arena_bytes() + scratch_bytes_; }
  std::vector<Step> steps() const override;
  void run(const Bindings& bindings, runtime::Queue& queue) override;
  std::vector<double> time_steps(const Bindings& bindings, runtime::Queue& queue) override;

 private:
  Step describe(const PlannedStep& step) const;
  void send_tables(runtime::Queue* queue);
  CUstream bind(const Bindings& bindings, runtime::Queue& queue);
  /// Makes the launches of the steps up to that one, if they are not there yet.
  std::span<const Launch> launches_of(std::size_t step);
  std::span<const Launch> all_launches();
  void add_launches(const PlannedStep& step);
  void choose_direction(const passes::Group& group, std::span<Launch> launches);

  ProgramStore& store_;
  runtime::Sizing sizing_;
  runtime::MemoryPlan memory_;
  std::size_t scratch_bytes_ = 0;
  bool may_not_return_ = false;
  /// Whether the last step that filled much of the cache ended at the start of its tensors.
  bool went_backwards_ = false;
  /// That takes all the launches, so a first run that issues each as it is made goes without.
  bool looks_ahead_ = false;
  /// Emptied when they are sent to the device.
  Tables tables_;
  std::shared_ptr<void> sent_tables_;
  std::deque<Choice> choices_;
  std::vector<PlannedStep> steps_;
  Launches launches_;
  /// Where each step's launches start, and where the last one's end, as far as they are made.
  std::vector<std::size_t> step_bounds_{0};
  /// For each step; empty unless guards are on.
  std::vector<runtime::Guards> guards_;
  Bindings bindings_;
  std::optional<LaunchSequence> sequence_;
};

}  // namespace tenon::cuda

#include "cuda/program.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <map>
#include <numeric>
#include <utility>

#include "base/log.h"
#include "cuda/candidates/families.h"
#include "cuda/candidates/pointwise.h"
#include "cuda/decoding/absorption.h"
#include "cuda/floor.h"
#include "cuda/plan.h"
#include "cuda/prepare.h"
#include "cuda/tuning/tuner.h"
#include "passes/fusion/moves.h"
#include "passes/fusion/waves.h"
#include "passes/layout/concat_in_place.h"
#include "passes/layout/store_activations.h"
#include "passes/rewriter.h"
#include "passes/split_windows.h"
#include "runtime/kernel_filter.h"

namespace tenon::cuda {
namespace {

constexpr passes::FusionPolicy policy{
    .is_inlinable = is_inlinable,
    .is_anchor = [](const ir::Graph&, const ir::Node&) { return true; },
    .prologues = true,
    .views = true,
};

ir::Graph laid_out(ir::Graph graph) {
  graph = passes::split_resizes(passes::split_pools(passes::pool_planes(std::move(graph))));
  ir::Graph joined = passes::concat_in_place(std::move(graph), policy);
  return passes::store_activations(std::move(joined), policy);
}

class CudaProgram final : public runtime::Program {
 public:
  CudaProgram(std::shared_ptr<DeviceContext> context, const ir::Graph& graph, Precision precision)
      : graph_(laid_out(prepare(graph, *context))),
        groups_(passes::fuse(graph_, policy)),
        store_{std::move(context), precision} {
    if (store_.context->gpu.overlaps_kernels() && !runtime::KernelFilter().excludes("waves")) {
      waves_ = passes::arrange_in_waves(graph_, groups_);
    } else {
      waves_.resize(groups_.size());
      std::iota(waves_.begin(), waves_.end(), 0);
    }
    absorptions_ = find_absorptions(graph_, groups_);
    list_memory();
  }

  const ir::Graph& graph() const override { return graph_; }

  std::unique_ptr<runtime::Plan> plan(const runtime::Sizing& sizing, runtime::Queue& /*queue*/,
                                      const runtime::PlanOptions& options) override {
    const Gpu::Scope scope(store_.context->gpu);
    const auto layout =
        std::make_shared<const Layout>(Layout{sizing, {sizing, memory_, options.has_guards}});
    const runtime::MemoryPlan& memory = layout->memory;
    std::vector<StepContext> steps;
    steps.reserve(groups_.size());
    for (const passes::Group& group : groups_) {
      if (!group.is_alias() && sizing.count(group.output()) > 0)
        steps.push_back({group, sizing, memory, store_});
    }
    Tuner::Choices choices = tuner_.choose(steps, options);
    // A decoder's prelude has a new plan for each token, and no choice that it could borrow.
    constexpr std::size_t few_plans = 8, few_steps = 16;
    const bool keeps_changing = ++plans_made_ > few_plans && steps.size() <= few_steps;
    auto plan = std::make_unique<CudaPlan>(store_.context, memory.arena_bytes(),
                                           choices.has_borrowed || keeps_changing);
    const std::vector<const passes::Group*> running = absorb(steps, choices.steps);
    std::optional<std::size_t> wave;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const std::size_t index = index_of(steps[i]);
      if (running[index] == nullptr) continue;
      if (std::exchange(wave, waves_[index]) == waves_[index])
        plan->continue_wave(choices.steps[i]);
      add_step(layout, *running[index], std::move(choices.steps[i]), *plan);
    }
    for (const runtime::MemoryPlan::Copy& copy : memory.copies()) {
      if (sizing.count(copy.value) > 0) add_copy(sizing, memory, copy, *plan);
    }
    plan->finish();
    log(Severity::debug, fmt::format("the arena takes {} bytes, for a peak of {} in live tensors",
                                     plan->arena_bytes(), memory.live_bytes()));
    return plan;
  }

 private:
  struct Layout {
    runtime::Sizing sizing;
    runtime::MemoryPlan memory;
  };

  std::size_t index_of(const StepContext& step) const { return &step.group - groups_.data(); }

  /// What a group reads, whether or not it absorbs others.
  ir::Values read_by(std::size_t index) const {
    ir::Values inputs = groups_[index].inputs;
    if (const auto found = absorptions_.find(index); found != absorptions_.end())
      std::ranges::copy(found->second.group.inputs, std::back_inserter(inputs));
    return inputs;
  }

  /// Lets the steps whose kernels can do so absorb others. Gives what each group runs as, which is
  /// null for those others.
  std::vector<const passes::Group*> absorb(std::span<const StepContext> steps,
                                           std::span<Choice> choices) {
    std::vector<const passes::Group*> running(groups_.size());
    std::vector<std::shared_ptr<Module>> modules;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const std::size_t index = index_of(steps[i]);
      running[index] = &groups_[index];
      const auto found = absorptions_.find(index);
      if (found == absorptions_.end()) continue;
      const Absorption& absorption = found->second;
      StepContext step{absorption.group, steps[i].sizing, steps[i].memory, store_};
      std::optional<Launches> launches = absorption.build(step, choices[i].name);
      if (!launches) continue;
      choices[i] = {choices[i].name, *std::move(launches), step.scratch_bytes, step.uploads,
                    step.scratch_blocks};
      collect_modules(choices[i], modules);
      running[index] = &absorption.group;
      for (const std::size_t absorbed : absorption.absorbed) running[absorbed] = nullptr;
    }
    store_.context->load(modules, {});
    return running;
  }

  /// Each step keeps alive what those before it in its wave read.
  void list_memory() {
    held_.resize(groups_.size());
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      const passes::Group& group = groups_[i];
      held_[i] = read_by(i);
      if (!group.is_alias()) {
        for (std::size_t next = i; next > 0 && waves_[next - 1] == waves_[i]; --next)
          std::ranges::copy(read_by(next - 1), std::back_inserter(held_[i]));
      }
      memory_.push_back({held_[i], group.output(), group.is_alias(), passes::changed_by(group)});
    }
  }

  Step describe(const Layout& layout, const passes::Group& group, const std::string& kernel) {
    Step description = runtime::describe_step(group.summary(), layout.sizing, group.inputs,
                                              group.output(), kernel, group.origins());
    set_floor(description, {group, layout.sizing, layout.memory, store_});
    return description;
  }

  void add_step(const std::shared_ptr<const Layout>& layout, const passes::Group& group,
                Choice choice, CudaPlan& plan) {
    auto description = [this, layout, &group, kernel = choice.name] {
      return describe(*layout, group, kernel);
    };
    runtime::Guards guards;
    if (const runtime::MemoryPlan& memory = layout->memory; memory.has_guards())
      guards = {description(), memory, memory.locate(group.output()), choice.scratch_blocks};
    plan.add_step(std::move(description), std::move(choice), std::move(guards));
  }

  void add_copy(const runtime::Sizing& sizing, const runtime::MemoryPlan& memory,
                const runtime::MemoryPlan::Copy& copy, CudaPlan& plan) {
    const ir::Node identity{ir::Op::reshape, {}, {copy.value}, {copy.value}, {}};
    const passes::Group group{{&identity}, nullptr, {}, {copy.value}};
    StepContext step{group, sizing, memory, store_};
    const Launch launch =
        copy_launch(step, step.address(copy.value), {0, copy.slot}, sizing.bytes(copy.value));
    store_.context->load({&launch.module, 1}, {});
    Step description = runtime::describe_step("copy", sizing, {copy.value}, copy.value, "copy", {});
    set_floor(description, step);
    plan.add_step([description] { return description; }, {"copy", {launch}, 0, step.uploads},
                  {description, memory, {copy.slot}, {}});
  }

  ir::Graph graph_;
  std::vector<passes::Group> groups_;
  /// For each group.
  std::vector<std::size_t> waves_;
  std::map<std::size_t, Absorption> absorptions_;
  std::vector<ir::Values> held_;
  std::vector<runtime::StepMemory> memory_;
  std::atomic<std::size_t> plans_made_ = 0;
  ProgramStore store_;
  Tuner tuner_{graph_};
};

}  // namespace

std::unique_ptr<runtime::Program> make_program(std::shared_ptr<DeviceContext> context,
                                               const ir::Graph& graph, Precision precision) {
  return std::make_unique<CudaProgram>(std::move(context), graph, precision);
}

}  // namespace tenon::cuda

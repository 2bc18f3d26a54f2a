#include "cuda/program.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <iterator>
#include <map>
#include <numeric>
#include <utility>

#include "base/log.h"
#include "cuda/candidates/families.h"
#include "cuda/candidates/pointwise.h"
#include "cuda/joining/absorption.h"
#include "cuda/joining/joints.h"
#include "cuda/plan.h"
#include "cuda/prepare.h"
#include "cuda/tuning/tuner.h"
#include "passes/fusion/moves.h"
#include "passes/fusion/waves.h"
#include "passes/layout/concat_in_place.h"
#include "passes/layout/store_activations.h"
#include "passes/rewriter.h"
#include "passes/split_windows.h"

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

using PlannedSteps = std::vector<CudaPlan::PlannedStep>;

PlannedSteps keep_choices(std::span<const StepContext> steps, Tuner::Choices& choices,
                          CudaPlan& plan) {
  std::vector<const Choice*> kept;
  for (Choice& choice : choices.built) kept.push_back(plan.keep(std::move(choice)));
  PlannedSteps planned;
  planned.reserve(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i)
    planned.push_back({&steps[i].group, kept[choices.steps[i].choice], choices.steps[i].repeat});
  return planned;
}

StepContext joint_step(const Joint& joint, const PlannedSteps& by_group, CudaPlan& plan) {
  StepContext step = plan.context_for(joint.group);
  for (const std::size_t part : joint.parts)
    step.parts.push_back(plan.context_for(*by_group[part].group));
  step.launch_apart = [&](StepContext& whole) {
    Launches launches;
    for (const std::size_t part : joint.parts) {
      by_group[part].append_launches(launches, whole.memory);
      whole.scratch_bytes = std::max(whole.scratch_bytes, by_group[part].choice->scratch_bytes);
    }
    return launches;
  };
  return step;
}

class CudaProgram final : public runtime::Program {
 public:
  CudaProgram(std::shared_ptr<DeviceContext> context, const ir::Graph& graph, Precision precision)
      : graph_(laid_out(prepare(graph, *context, precision))),
        groups_(passes::fuse(graph_, policy)),
        store_{std::move(context), precision} {
    if (store_.context->gpu.overlaps_kernels() && !store_.filter.excludes("waves")) {
      waves_ = passes::arrange_in_waves(graph_, groups_);
    } else {
      waves_.resize(groups_.size());
      std::iota(waves_.begin(), waves_.end(), 0);
    }
    const GroupGraph group_graph(graph_, groups_);
    absorptions_ = find_absorptions(group_graph, store_.filter);
    if (!store_.filter.excludes("joint")) joints_ = find_joints(group_graph);
    std::erase_if(joints_, [&](const auto& entry) {
      return std::ranges::any_of(entry.second.parts,
                                 [&](auto part) { return absorptions_.contains(part); });
    });
    list_memory();
    list_copies();
  }

  const ir::Graph& graph() const override { return graph_; }

  std::unique_ptr<runtime::Plan> plan(const runtime::Sizing& sizing, runtime::Queue& /*queue*/,
                                      const runtime::PlanOptions& options) override {
    const Gpu::Scope scope(store_.context->gpu);
    auto plan = std::make_unique<CudaPlan>(store_, sizing, memory_, options.has_guards);
    std::vector<StepContext> steps;
    steps.reserve(groups_.size());
    for (const passes::Group& group : groups_) {
      if (!group.is_alias() && sizing.count(group.output()) > 0)
        steps.push_back(plan->context_for(group));
    }
    Tuner::Choices choices = tuner_.choose(steps, options);
    PlannedSteps by_group(groups_.size());
    const PlannedSteps planned = keep_choices(steps, choices, *plan);
    for (const CudaPlan::PlannedStep& step : planned) by_group[step.group - groups_.data()] = step;
    join(by_group, *plan, options);
    absorb(by_group, *plan);
    add_steps(by_group, *plan);
    for (const runtime::MemoryPlan::Copy& copy : plan->memory().copies()) {
      if (sizing.count(copy.value) > 0) add_copy(copy, *plan);
    }
    // A stage may have a new plan for each token or round, and no choice that it could borrow.
    constexpr std::size_t few_plans = 8, few_steps = 16;
    const bool keeps_changing =
        ++plans_made_ > few_plans && (steps.size() <= few_steps || !choices.has_tuned);
    plan->finish(choices.has_borrowed || keeps_changing);
    log(Severity::debug, fmt::format("the arena takes {} bytes, for a peak of {} in live tensors",
                                     plan->arena_bytes(), plan->memory().live_bytes()));
    return plan;
  }

 private:
  /// Runs each joint as one kernel where that is faster. Its other parts are left without a group.
  void join(PlannedSteps& by_group, CudaPlan& plan, const runtime::PlanOptions& options) {
    const auto is_free = [&](std::size_t part) {
      return by_group[part].group != nullptr && !store_.filter.prefers(by_group[part].choice->name);
    };
    std::vector<StepContext> steps;
    std::vector<const Joint*> joints;
    for (const auto& [last, joint] : joints_) {
      if (!std::ranges::all_of(joint.parts, is_free)) continue;
      steps.push_back(joint_step(joint, by_group, plan));
      joints.push_back(&joint);
    }
    Tuner::Choices choices = joint_tuner_.choose(steps, options);
    const PlannedSteps planned = keep_choices(steps, choices, plan);
    for (std::size_t i = 0; i < joints.size(); ++i) {
      if (planned[i].choice->name == apart_name) continue;
      for (const std::size_t part : joints[i]->parts) by_group[part] = {};
      by_group[joints[i]->parts.back()] = planned[i];
    }
  }

  void add_steps(PlannedSteps& by_group, CudaPlan& plan) {
    std::optional<std::size_t> wave;
    for (std::size_t index = 0; index < by_group.size(); ++index) {
      CudaPlan::PlannedStep& step = by_group[index];
      if (step.group == nullptr) continue;
      step.continues_wave = std::exchange(wave, waves_[index]) == waves_[index];
      plan.add_step(step);
    }
  }

  /// What a group reads, whether or not it does the work of others.
  ir::Values read_by(std::size_t index) const {
    ir::Values inputs = groups_[index].inputs;
    if (const auto found = absorptions_.find(index); found != absorptions_.end())
      std::ranges::copy(found->second.group.inputs, std::back_inserter(inputs));
    if (const auto found = joints_.find(index); found != joints_.end()) {
      for (const std::size_t part : found->second.parts)
        std::ranges::copy(groups_[part].inputs, std::back_inserter(inputs));
    }
    return inputs;
  }

  /// Lets the steps whose kernels can do so absorb others, which are then left without a group.
  void absorb(std::span<CudaPlan::PlannedStep> by_group, CudaPlan& plan) {
    std::vector<std::shared_ptr<Module>> modules;
    for (const auto& [index, absorption] : absorptions_) {
      if (by_group[index].group == nullptr) continue;
      const std::string& name = by_group[index].choice->name;
      StepContext step = plan.context_for(absorption.group);
      std::optional<Launches> launches = absorption.build(step, name);
      if (!launches) continue;
      by_group[index] = {&absorption.group,
                         plan.keep({name, *std::move(launches), step.scratch_bytes, step.uploads,
                                    step.scratch_blocks})};
      collect_modules(*by_group[index].choice, modules);
      for (const std::size_t absorbed : absorption.absorbed) by_group[absorbed] = {};
    }
    store_.context->load(modules, {});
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

  void list_copies() {
    for (const ir::Port& port : graph_.outputs()) {
      const ir::Node& identity =
          identities_.emplace_back(ir::Node{ir::Op::reshape, {}, {port.value}, {port.value}, {}});
      copies_.push_back({{&identity}, nullptr, {}, {port.value}});
    }
  }

  void add_copy(const runtime::MemoryPlan::Copy& copy, CudaPlan& plan) {
    const passes::Group& group = copies_[copy.slot - 1 - graph_.inputs().size()];
    StepContext step = plan.context_for(group);
    const Launch launch =
        copy_launch(step, step.address(copy.value), {0, copy.slot}, step.sizing.bytes(copy.value));
    store_.context->load({&launch.module, 1}, {});
    plan.add_step({.group = &group,
                   .choice = plan.keep({"copy", {launch}, 0, step.uploads}),
                   .copied_to = copy.slot});
  }

  ir::Graph graph_;
  std::vector<passes::Group> groups_;
  /// For each group.
  std::vector<std::size_t> waves_;
  std::map<std::size_t, Absorption> absorptions_;
  std::map<std::size_t, Joint> joints_;
  /// For each output, a group that stands for copying it.
  std::vector<passes::Group> copies_;
  std::deque<ir::Node> identities_;
  std::vector<ir::Values> held_;
  std::vector<runtime::StepMemory> memory_;
  std::atomic<std::size_t> plans_made_ = 0;
  ProgramStore store_;
  Tuner tuner_{graph_}, joint_tuner_{graph_};
};

}  // namespace

std::unique_ptr<runtime::Program> make_program(std::shared_ptr<DeviceContext> context,
                                               const ir::Graph& graph, Precision precision) {
  return std::make_unique<CudaProgram>(std::move(context), graph, precision);
}

}  // namespace tenon::cuda

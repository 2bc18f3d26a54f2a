#include "cuda/program.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <map>
#include <numeric>

#include "base/log.h"
#include "cuda/candidates/families.h"
#include "cuda/candidates/gemv.h"
#include "cuda/candidates/pointwise.h"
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
    if (!runtime::KernelFilter().excludes("normalizing")) find_normalized_products();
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
    const auto wave_of = [&](std::size_t i) { return waves_[&steps[i].group - groups_.data()]; };
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (i + 1 < steps.size() && add_both(layout, steps[i + 1], choices.steps[i + 1], *plan)) {
        ++i;
        continue;
      }
      if (i > 0 && wave_of(i) == wave_of(i - 1)) plan->continue_wave(choices.steps[i]);
      add_step(layout, steps[i].group, std::move(choices.steps[i]), *plan);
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

  /// The normalization must be a wave by itself, since the others of a wave count on its first.
  void find_normalized_products() {
    const std::vector<int> uses = passes::count_uses(graph_);
    for (std::size_t i = 1; i < groups_.size(); ++i) {
      if (waves_[i] == waves_[i - 1] || (i > 1 && waves_[i - 1] == waves_[i - 2])) continue;
      if (auto both = with_normalization(graph_, uses, groups_[i - 1], groups_[i]))
        normalized_.emplace(&groups_[i], *std::move(both));
    }
  }

  /// What a group reads, whether or not it takes in the normalization before it.
  ir::Values read_by(const passes::Group& group) const {
    ir::Values inputs = group.inputs;
    if (const auto both = normalized_.find(&group); both != normalized_.end())
      std::ranges::copy(both->second.inputs, std::back_inserter(inputs));
    return inputs;
  }

  /// Adds a product and the normalization before it as one step, if its kernel can do that.
  bool add_both(const std::shared_ptr<const Layout>& layout, const StepContext& product,
                const Choice& alone, CudaPlan& plan) {
    const auto both = normalized_.find(&product.group);
    if (both == normalized_.end()) return false;
    StepContext step{both->second, product.sizing, product.memory, store_};
    std::optional<Launches> launches = build_normalizing_gemv(step, alone.name);
    if (!launches) return false;
    store_.context->load({&launches->front().module, 1}, {});
    add_step(layout, both->second, {alone.name, *std::move(launches), 0, step.uploads}, plan);
    return true;
  }

  /// Each step keeps alive what those before it in its wave read.
  void list_memory() {
    held_.resize(groups_.size());
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      const passes::Group& group = groups_[i];
      held_[i] = read_by(group);
      if (!group.is_alias()) {
        for (std::size_t next = i; next > 0 && waves_[next - 1] == waves_[i]; --next)
          std::ranges::copy(read_by(groups_[next - 1]), std::back_inserter(held_[i]));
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
  /// By a product's group: that and the normalization before it, as one.
  std::map<const passes::Group*, passes::Group> normalized_;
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

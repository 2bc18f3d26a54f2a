#include "cpu/task_list.h"

#include <algorithm>
#include <cstring>

#include "cpu/joins.h"
#include "cpu/kernels/kernels.h"
#include "cpu/threads.h"
#include "runtime/cost.h"

namespace tenon::cpu {
namespace {

/// Each once, and no constants.
ir::Values distinct_variables(const ir::Graph& graph, ir::Values values) {
  std::erase_if(values, [&](ir::Value value) { return graph.is_constant(value); });
  std::ranges::sort(values, {}, &ir::Value::id);
  values.erase(std::ranges::unique(values).begin(), values.end());
  return values;
}

bool is_same_type(const ir::Type& a, const ir::Type& b) {
  if (&a == &b) return true;
  if (a.shape != b.shape || a.elements != b.elements) return false;
  if (!a.value || !b.value) return !a.value && !b.value;
  return std::equal(a.value->data<char>(), a.value->data<char>() + a.value->bytes(),
                    b.value->data<char>());
}

std::vector<Kernel> kernels_for(StepContext& step) {
  const passes::Group& group = step.group;
  std::vector<Kernel> kernels;
  Place anchored = step.place(group.output());
  std::vector<const ir::Node*> done;
  if (group.anchor != nullptr) {
    const ir::Value sums = group.anchor->output();
    // An epilogue works in place, unless its elements are of another size.
    if (step.sizing.bytes(sums) != step.sizing.bytes(group.output()))
      anchored = step.scratch(step.sizing.bytes(sums));
    const Dims shape = step.sizing.dims(sums);
    const Result result{anchored, match_epilogue(step), shape.empty() ? 1 : shape.back()};
    kernels = anchor_kernels(step, result);
    done = kernels.back().finishes ? result.epilogue.nodes : std::vector{group.anchor};
    if (const ir::Node* join = absorbed_join(group)) done.insert(done.begin(), join);
  }
  if (done.size() < group.nodes.size() && (kernels.empty() || !kernels.back().completes))
    kernels.push_back(elementwise_kernel(step, done, anchored));
  return kernels;
}

}  // namespace

Schedule::Schedule(const ir::Graph& graph) {
  const auto is_single = [](const ir::Graph& within, const ir::Node& node) {
    return within.dtype(node.output()) == DType::float32;
  };
  groups = passes::fuse(graph, {is_tileable, is_single, false});
  absorb_joins(graph, groups);
  for (const passes::Group& group : groups) {
    memory.push_back({group.inputs, group.output(), group.is_alias()});
    std::vector<const ir::Node*> nodes = group.nodes;
    for (const passes::ViewChain& view : group.views)
      nodes.insert(nodes.end(), view.nodes.begin(), view.nodes.end());
    ir::Values values;
    for (const ir::Node* node : nodes) {
      values.insert(values.end(), node->inputs.begin(), node->inputs.end());
      values.push_back(node->output());
    }
    deciding.push_back(distinct_variables(graph, std::move(values)));
    if (group.is_alias()) continue;
    stored.insert(stored.end(), group.inputs.begin(), group.inputs.end());
    stored.push_back(group.output());
  }
  stored = distinct_variables(graph, std::move(stored));
}

struct TaskList::Task {
  explicit Task(StepContext step)
      : group(step.group),
        kernels(kernels_for(step)),
        scratch_bytes(step.scratch_bytes),
        scratch_blocks(std::move(step.scratch_blocks)),
        shared_work(step.shared_work) {}

  void run(const Bindings& addresses) const {
    with_context([&] { return describe(group.origins()); },
                 [&] {
                   for (const Kernel& kernel : kernels) kernel.run(addresses);
                 });
  }

  const passes::Group& group;
  std::vector<Kernel> kernels;
  std::size_t scratch_bytes;
  std::vector<std::size_t> scratch_blocks;
  double shared_work;
};

TaskList::TaskList(const Schedule& schedule, const runtime::Sizing& sizing, PackedWeights& weights,
                   int threads, bool has_guards, const TaskList* earlier)
    : schedule_(schedule),
      sizing_(sizing),
      memory_(sizing, schedule.memory, has_guards, earlier ? &earlier->memory_ : nullptr),
      threads_(threads),
      tasks_(schedule.groups.size()),
      guards_(has_guards ? tasks_.size() : 0),
      addresses_(1 + sizing.graph().value_count()) {
  const auto is_unchanged = [&](ir::Value value) {
    return is_same_type(sizing.type(value), earlier->sizing_.type(value));
  };
  for (std::size_t i = 0; i < tasks_.size(); ++i) {
    const passes::Group& group = schedule.groups[i];
    if (schedule.memory[i].is_alias) continue;
    std::shared_ptr<const Task>& task = tasks_[i];
    if (earlier != nullptr && std::ranges::all_of(schedule.deciding[i], is_unchanged)) {
      task = earlier->tasks_[i];
    } else if (sizing.count(group.output()) > 0) {
      const StepContext step{group, sizing, memory_, weights, threads};
      task = with_context([&] { return describe(group.origins()); },
                          [&] { return std::make_shared<const Task>(step); });
    }
    if (task == nullptr) continue;
    scratch_bytes_ = std::max(scratch_bytes_, task->scratch_bytes);
    shared_work_ += task->shared_work;
    if (has_guards)
      guards_[i] = {step_of(*task), memory_, memory_.locate(group.output()), task->scratch_blocks};
  }
}

Step TaskList::step_of(const Task& task) const {
  const passes::Group& group = task.group;
  Step step = runtime::describe_step(group.summary(), sizing_, group.inputs, group.output(), "",
                                     group.origins());
  runtime::count_cost(step, sizing_, group.nodes);
  for (const Kernel& kernel : task.kernels)
    step.kernel += (step.kernel.empty() ? "" : ", ") + kernel.name;
  return step;
}

std::vector<Step> TaskList::steps() const {
  std::vector<Step> steps;
  for (const std::shared_ptr<const Task>& task : tasks_) {
    if (task != nullptr) steps.push_back(step_of(*task));
  }
  for (const runtime::MemoryPlan::Copy& copy : memory_.copies())
    steps.push_back(
        runtime::describe_step("copy", sizing_, {copy.value}, copy.value, "memcpy", {}));
  return steps;
}

void* TaskList::address_of(ir::Value value, const Bindings& bindings) const {
  const runtime::Location location = memory_.locate(value);
  return location.known ? sizing_.type(*location.known).value.value().data()
                        : static_cast<char*>(bindings[location.slot]) + location.offset;
}

/// `visit` takes what runs a step.
template <class Visit>
void TaskList::for_each_step(const Bindings& bindings, runtime::Queue& queue, const Visit& visit) {
  addresses_[Place::scratch_slot] = static_cast<char*>(bindings[0]) + memory_.arena_bytes();
  for (const ir::Value value : schedule_.stored)
    addresses_[Place::slot_of(value)] = address_of(value, bindings);
  const auto visit_tasks = [&] {
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      if (tasks_[i] == nullptr) continue;
      const auto work = [&] { visit([&] { tasks_[i]->run(addresses_); }); };
      guards_.empty() ? work() : guards_[i].watch(bindings, queue, work);
    }
  };
  // Calling the helpers together costs the leader some time for each, which a small plan does not
  // win back.
  constexpr double least_for_thread = 1 << 13;
  if (shared_work_ > 0)
    with_team(shared_work_ < least_for_thread * threads_ ? 1 : threads_, std::cref(visit_tasks));
  else
    visit_tasks();
  for (const runtime::MemoryPlan::Copy& copy : memory_.copies()) {
    visit([&] {
      queue.copy(bindings[copy.slot], address_of(copy.value, bindings), sizing_.bytes(copy.value));
    });
  }
}

void TaskList::run(const Bindings& bindings, runtime::Queue& queue) {
  for_each_step(bindings, queue, [](const auto& work) { work(); });
}

std::vector<double> TaskList::time_steps(const Bindings& bindings, runtime::Queue& queue) {
  std::vector<double> times;
  for_each_step(bindings, queue,
                [&](const auto& work) { times.push_back(queue.time(work, 1)[0]); });
  return times;
}

}  // namespace tenon::cpu

#include "cpu/backend.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/checked.h"
#include "base/os/memory.h"
#include "base/os/threads.h"
#include "cpu/joins.h"
#include "cpu/kernels/kernels.h"
#include "cpu/simd/level.h"
#include "cpu/threads.h"
#include "cpu/widen.h"
#include "runtime/cost.h"
#include "runtime/guards.h"

namespace tenon::cpu {
namespace {

class CpuQueue final : public runtime::Queue {
 public:
  explicit CpuQueue(int threads) : threads_(threads > 0 ? threads : default_thread_count()) {}

  int threads() const { return threads_; }
  void use_stream(std::optional<void*> /*stream*/) override {}
  bool is_capturing() override { return false; }
  void wait() override {}
  void report_faults() override {}

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }

  std::vector<double> time(const std::function<void()>& work, int runs) override {
    std::vector<double> times(runs);
    for (double& milliseconds : times) {
      const auto start = std::chrono::steady_clock::now();
      work();
      milliseconds =
          std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
              .count();
    }
    return times;
  }

 private:
  int threads_;
};

struct Task {
  Step description;
  std::vector<Kernel> kernels;
  ir::Origins origins;
  bool is_shared = false;
  runtime::Guards guards = {};

  void run(const Bindings& bindings) const {
    with_context([&] { return describe(origins); },
                 [&] {
                   for (const Kernel& kernel : kernels) kernel.run(bindings);
                 });
  }
};

class CpuPlan final : public runtime::Plan {
 public:
  CpuPlan(std::vector<Task> tasks, std::size_t arena_bytes)
      : tasks_(std::move(tasks)), arena_bytes_(arena_bytes) {}

  std::size_t arena_bytes() const override { return arena_bytes_; }

  void run(const Bindings& bindings, runtime::Queue& queue) override {
    for_each_task(queue, [&](const Task& task) {
      task.guards.watch(bindings, queue, [&] { task.run(bindings); });
    });
  }

  std::vector<Step> steps() const override {
    std::vector<Step> steps;
    for (const Task& task : tasks_) steps.push_back(task.description);
    return steps;
  }

  std::vector<double> time_steps(const Bindings& bindings, runtime::Queue& queue) override {
    std::vector<double> times;
    for_each_task(queue, [&](const Task& task) {
      times.push_back(queue.time([&] { task.run(bindings); }, 1).front());
    });
    return times;
  }

 private:
  template <class Visit>
  void for_each_task(runtime::Queue& queue, const Visit& visit) const {
    const auto visit_all = [&] { std::ranges::for_each(tasks_, visit); };
    if (std::ranges::any_of(tasks_, &Task::is_shared))
      with_team(static_cast<CpuQueue&>(queue).threads(), std::cref(visit_all));
    else
      visit_all();
  }

  std::vector<Task> tasks_;
  std::size_t arena_bytes_;
};

Task make_task(StepContext& step) {
  const passes::Group& group = step.group;
  Task task{runtime::describe_step(group.summary(), step.sizing, group.inputs, group.output(), "",
                                   group.origins()),
            {},
            group.origins()};
  runtime::count_cost(task.description, step.sizing, group.nodes);
  Place anchored = step.place(group.output());
  std::vector<const ir::Node*> done;
  if (group.anchor != nullptr) {
    const ir::Value sums = group.anchor->output();
    // An epilogue works in place, unless its elements are of another size.
    if (step.sizing.bytes(sums) != step.sizing.bytes(group.output()))
      anchored = step.scratch(step.sizing.bytes(sums));
    const Dims shape = step.sizing.dims(sums);
    const Result result{anchored, match_epilogue(step), shape.empty() ? 1 : shape.back()};
    task.kernels = anchor_kernels(step, result);
    done = task.kernels.back().finishes ? result.epilogue.nodes : std::vector{group.anchor};
    if (const ir::Node* join = absorbed_join(group)) done.insert(done.begin(), join);
  }
  if (done.size() < group.nodes.size() && (task.kernels.empty() || !task.kernels.back().completes))
    task.kernels.push_back(elementwise_kernel(step, done, anchored));
  for (const Kernel& kernel : task.kernels)
    task.description.kernel += (task.description.kernel.empty() ? "" : ", ") + kernel.name;
  task.is_shared = step.is_shared;
  task.guards = {task.description, step.memory, step.memory.locate(group.output()),
                 step.scratch_blocks};
  return task;
}

Task make_copy(const runtime::Sizing& sizing, const runtime::MemoryPlan& memory,
               const runtime::MemoryPlan::Copy& copy) {
  const Kernel kernel{"memcpy", [from = Place(sizing, memory.locate(copy.value)), slot = copy.slot,
                                 bytes = sizing.bytes(copy.value)](const Bindings& bindings) {
                        std::memmove(bindings[slot], from.in<char>(bindings), bytes);
                      }};
  return {runtime::describe_step("copy", sizing, {copy.value}, copy.value, kernel.name, {}),
          {kernel},
          {}};
}

class CpuProgram final : public runtime::Program {
 public:
  explicit CpuProgram(const ir::Graph& graph) : graph_(widen(graph)) {
    const auto is_single = [](const ir::Graph& within, const ir::Node& node) {
      return within.dtype(node.output()) == DType::float32;
    };
    groups_ = passes::fuse(graph_, {is_tileable, is_single, false});
    absorb_joins(graph_, groups_);
    for (const passes::Group& group : groups_)
      memory_.push_back({group.inputs, group.output(), group.is_alias()});
  }

  const ir::Graph& graph() const override { return graph_; }

  std::unique_ptr<runtime::Plan> plan(const runtime::Sizing& sizing, runtime::Queue& queue,
                                      const runtime::PlanOptions& options) override {
    const runtime::MemoryPlan memory(sizing, memory_, options.has_guards);
    std::vector<Task> tasks;
    std::size_t scratch_bytes = 0;
    for (const passes::Group& group : groups_) {
      if (group.is_alias() || sizing.count(group.output()) == 0) continue;
      StepContext step{group, sizing, memory, weights_, static_cast<CpuQueue&>(queue).threads()};
      tasks.push_back(
          with_context([&] { return describe(group.origins()); }, [&] { return make_task(step); }));
      scratch_bytes = std::max(scratch_bytes, step.scratch_bytes);
    }
    for (const runtime::MemoryPlan::Copy& copy : memory.copies())
      tasks.push_back(make_copy(sizing, memory, copy));
    return std::make_unique<CpuPlan>(std::move(tasks), memory.arena_bytes() + scratch_bytes);
  }

 private:
  ir::Graph graph_;
  std::vector<passes::Group> groups_;
  std::vector<runtime::StepMemory> memory_;
  PackedWeights weights_;
};

class CpuBackend final : public runtime::Backend {
 public:
  Device device() const override { return cpu_device; }
  std::string name() const override { return fmt::format("CPU with {}", instructions().name); }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return allocate_host(bytes); }
  PointerInfo locate(const void* /*address*/) override { return {Residence::local}; }
  std::unique_ptr<runtime::Queue> create_queue(int threads) override {
    return std::make_unique<CpuQueue>(threads);
  }
  std::unique_ptr<runtime::Program> compile(const ir::Graph& graph,
                                            Precision /*precision*/) override {
    instructions();  // Before any kernel is chosen.
    return std::make_unique<CpuProgram>(graph);
  }
};

}  // namespace

std::shared_ptr<runtime::Backend> open_backend() {
  static const auto backend = std::make_shared<CpuBackend>();
  return backend;
}

}  // namespace tenon::cpu

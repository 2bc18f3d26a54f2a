#include "cpu/backend.h"

#include <omp.h>

#include <chrono>
#include <cstring>

#include "base/checked.h"
#include "base/memory.h"
#include "base/system.h"
#include "cpu/kernels.h"
#include "cpu/vector_math.h"
#include "cpu/widen.h"

namespace tenon::cpu {
namespace {

class CpuQueue final : public runtime::Queue {
 public:
  explicit CpuQueue(int threads) : threads_(threads > 0 ? threads : available_processors()) {}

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

/// Gives OpenMP, and so oneDNN, the session's threads, and then the host program its own back.
class ThreadScope {
 public:
  explicit ThreadScope(runtime::Queue& queue) : before_(omp_get_max_threads()) {
    omp_set_num_threads(static_cast<CpuQueue&>(queue).threads());
  }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope() { omp_set_num_threads(before_); }

 private:
  int before_;
};

struct Task {
  Step description;
  std::vector<Kernel> kernels;
  ir::Origins origins;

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
    const ThreadScope threads(queue);
    for (const Task& task : tasks_) task.run(bindings);
  }

  std::vector<Step> steps() const override {
    std::vector<Step> steps;
    for (const Task& task : tasks_) steps.push_back(task.description);
    return steps;
  }

  std::vector<double> time_steps(const Bindings& bindings, runtime::Queue& queue) override {
    const ThreadScope threads(queue);
    std::vector<double> times;
    for (const Task& task : tasks_)
      times.push_back(queue.time([&] { task.run(bindings); }, 1).front());
    return times;
  }

 private:
  std::vector<Task> tasks_;
  std::size_t arena_bytes_;
};

Kernel anchor_kernel(StepContext& step, const Place& result) {
  if (step.sizing.type(step.anchor().output()).dtype == DType::float32) {
    for (const auto offer : {product_kernel, rowwise_kernel}) {
      if (std::optional<Kernel> kernel = offer(step, result)) return *std::move(kernel);
    }
  }
  return reference_kernel(step, result);
}

Task make_task(StepContext& step) {
  const passes::Group& group = step.group;
  Task task{runtime::describe_step(group.summary(), step.sizing, group.inputs, group.output(), "",
                                   group.origins()),
            {},
            group.origins()};
  Place anchored = step.place(group.output());
  if (group.anchor != nullptr) {
    // An epilogue works in place, unless its elements are of another size.
    if (step.sizing.bytes(group.anchor->output()) != step.sizing.bytes(group.output()))
      anchored = step.scratch(step.sizing.bytes(group.anchor->output()));
    task.kernels.push_back(anchor_kernel(step, anchored));
  }
  if (group.nodes.back() != group.anchor)
    task.kernels.push_back(elementwise_kernel(step, anchored));
  for (const Kernel& kernel : task.kernels)
    task.description.kernel += (task.description.kernel.empty() ? "" : ", ") + kernel.name;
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
    for (const passes::Group& group : groups_)
      memory_.push_back({group.inputs, group.output(), group.is_alias()});
  }

  const ir::Graph& graph() const override { return graph_; }

  std::unique_ptr<runtime::Plan> plan(const runtime::Sizing& sizing, runtime::Queue& queue,
                                      const runtime::PlanOptions& /*options*/) override {
    const ThreadScope threads(queue);
    const runtime::MemoryPlan memory(sizing, memory_);
    std::vector<Task> tasks;
    std::size_t scratch_bytes = 0;
    for (const passes::Group& group : groups_) {
      if (group.is_alias() || sizing.count(group.output()) == 0) continue;
      StepContext step{group, sizing, memory, weights_};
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
  std::string name() const override { return fmt::format("CPU with {}", instruction_set()); }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return allocate_host(bytes); }
  Whereabouts locate(const void* /*address*/) override { return {Residence::local}; }
  std::unique_ptr<runtime::Queue> create_queue(int threads) override {
    return std::make_unique<CpuQueue>(threads);
  }
  std::unique_ptr<runtime::Program> compile(const ir::Graph& graph,
                                            Precision /*precision*/) override {
    return std::make_unique<CpuProgram>(graph);
  }
};

}  // namespace

std::shared_ptr<runtime::Backend> open_backend() {
  static const auto backend = std::make_shared<CpuBackend>();
  return backend;
}

}  // namespace tenon::cpu

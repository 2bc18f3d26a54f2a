#include "cpu/backend.h"

#include <chrono>
#include <cstring>
#include <map>
#include <mutex>

#include "base/os/fork.h"
#include "base/os/memory.h"
#include "base/os/threads.h"
#include "cpu/simd/level.h"
#include "cpu/task_list.h"
#include "cpu/widen.h"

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

  /// Of the session's last plan of a program, if it still has that. Several threads may plan.
  std::shared_ptr<const TaskList> latest_tasks(const runtime::Program& program) {
    const std::lock_guard lock(mutex_);
    return latest_[&program].lock();
  }
  void remember_tasks(const runtime::Program& program, std::weak_ptr<const TaskList> tasks) {
    const std::lock_guard lock(mutex_);
    latest_[&program] = std::move(tasks);
  }

 private:
  int threads_;
  ForkSafeMutex mutex_;
  std::map<const runtime::Program*, std::weak_ptr<const TaskList>> latest_;
};

class CpuPlan final : public runtime::Plan {
 public:
  explicit CpuPlan(std::shared_ptr<TaskList> tasks) : tasks_(std::move(tasks)) {}

  std::size_t arena_bytes() const override { return tasks_->arena_bytes(); }
  void run(const Bindings& bindings, runtime::Queue& queue) override {
    tasks_->run(bindings, queue);
  }
  std::vector<Step> steps() const override { return tasks_->steps(); }
  std::vector<double> time_steps(const Bindings& bindings, runtime::Queue& queue) override {
    return tasks_->time_steps(bindings, queue);
  }

 private:
  std::shared_ptr<TaskList> tasks_;
};

class CpuProgram final : public runtime::Program {
 public:
  explicit CpuProgram(const ir::Graph& graph) : graph_(widen(graph)), schedule_(graph_) {}

  const ir::Graph& graph() const override { return graph_; }

  std::unique_ptr<runtime::Plan> plan(const runtime::Sizing& sizing, runtime::Queue& queue,
                                      const runtime::PlanOptions& options) override {
    auto& own = static_cast<CpuQueue&>(queue);
    auto tasks = std::make_shared<TaskList>(schedule_, sizing, weights_, own.threads(),
                                            options.has_guards, own.latest_tasks(*this).get());
    own.remember_tasks(*this, tasks);
    return std::make_unique<CpuPlan>(std::move(tasks));
  }

 private:
  ir::Graph graph_;
  Schedule schedule_;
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

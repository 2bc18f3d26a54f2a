#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "runtime/executable.h"

namespace tenon::runtime {

/// Gives the memory for the graph's output `index`, on the host or on the device.
using OutputProvider = std::function<void*(std::size_t index, DType dtype, const Dims& shape)>;

/// One session's state: its queue, its arena and its recent plans.
class Executor {
 public:
  Executor(std::shared_ptr<const Executable> executable, int threads, Progress progress);

  const Executable& executable() const { return *executable_; }
  Queue& queue() { return *queue_; }

  /// Puts a run on the queue. It waits only where a shape depends on elements on the device.
  /// If `profile` is given, the steps are timed one by one and appended to it.
  void enqueue(std::span<const Tensor> inputs, const OutputProvider& provide,
               std::vector<Step>* profile = nullptr);

  /// The outputs' shapes, with -1 for sizes that only a run can tell. Only the inputs that decide
  /// shapes need an address.
  std::vector<Dims> output_shapes(std::span<const Tensor> inputs);

  /// Plans the first stage without running it.
  PlanSummary plan(std::span<const Tensor> inputs);
  const Tuning& tuning() const { return tuning_; }

  /// A host copy of the graph's input `index`, in the queue's order.
  Tensor fetch_input(std::size_t index, const Tensor& input);

  /// Throws if the tensor is on a GPU and the session is not.
  void check_device(const Tensor& tensor, std::string_view role, const std::string& name) const;

  /// Plans, and so tunes, for the usual shapes that the engine was built with, if it has them all.
  void prepare_for_hints();

 private:
  /// Device memory that only grows.
  struct Buffer {
    std::shared_ptr<void> memory;
    std::size_t bytes = 0;
  };

  /// A tensor as one stage hands it to another. The pointers are to the caller's or a plan's.
  struct Operand {
    const void* data = nullptr;
    const Dims* shape = nullptr;
    std::size_t bytes = 0;
    bool usable_in_place = false;
    bool on_host = false;
  };

  struct Planned {
    std::string key;
    std::unique_ptr<Plan> plan;
    std::vector<Dims> output_shapes;
    std::vector<std::size_t> output_bytes;
    std::vector<Step> host_steps;
  };

  struct StageState {
    /// Most recently used first.
    std::list<std::shared_ptr<Planned>> plans;
    Bindings bindings;
    /// By slot, for tensors that cannot be used where they are.
    std::vector<Buffer> staging;
  };

  enum class Purpose { plan, run };

  void bind_inputs(std::span<const Tensor> inputs, Purpose purpose);
  /// Finds where a caller's buffer is, and throws if it cannot hold the tensor.
  Operand examine(std::string_view role, const ir::Port& port, const void* address,
                  const Dims& shape, std::size_t bytes) const;
  void read(const Operand& operand, void* to);
  void make_key(const Executable::Stage& stage);
  Sizing size_stage(const Executable::Stage& stage) const;
  const std::shared_ptr<Planned>& find_plan(std::size_t index, std::span<const Tensor> inputs);
  void* reserve(Buffer& buffer, std::size_t bytes);
  void bind_stage(std::size_t index, const Planned& planned, const OutputProvider& provide);
  void keep_for_capture(const std::shared_ptr<const void>& resource);

  std::shared_ptr<const Executable> executable_;
  std::unique_ptr<Queue> queue_;
  Progress progress_;
  Tuning tuning_;
  std::vector<StageState> stages_;
  Buffer arena_;
  /// What the caller's own graphs refer to, and so must outlive the caches.
  std::vector<std::shared_ptr<const void>> captured_;

  // The state of the current run, kept between runs so that a warm one allocates nothing.
  std::vector<Operand> operands_;
  std::string key_;
  std::vector<std::pair<void*, ir::Value>> deliveries_;
  bool capturing_ = false;
};

}  // namespace tenon::runtime

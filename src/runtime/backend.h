// What the runtime asks of a device.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/memory_plan.h"
#include "tenon/options.h"
#include "tenon/step.h"

namespace tenon::runtime {

/// One session's ordered work on a device.
class Queue {
 public:
  virtual ~Queue() = default;
  /// Sends later work to the caller's stream or, given nothing, to the queue's own.
  virtual void use_stream(std::optional<void*> stream) = 0;
  /// Whether the caller is recording that stream into a graph of their own.
  virtual bool is_capturing() = 0;
  /// If that capture has allocated the memory at `address`, the bytes that it has from there on.
  virtual std::optional<std::size_t> room_in_capture(const void* /*address*/) { return {}; }
  /// A session has one arena, so a run follows the last one, on whichever stream that was.
  /// `may_wait` says that the run might call report_faults().
  virtual void begin_run(bool /*may_wait*/) {}
  virtual void end_run() noexcept {}
  /// If the queue is ordered with its own context's default stream, orders it with this one's too.
  virtual void follow_default_stream_of(void* /*context*/) {}
  /// Either side may be on the host. Unless it is pinned, a source there may change afterwards.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void wait() = 0;
  /// Throws, once, if a finished kernel that is surely the current run's met a bad index or
  /// divisor.
  virtual void report_faults() = 0;
  /// Waits, and throws for such a fault in this call's runs or, on a caller's stream, in any run.
  virtual void synchronize() {}
  /// The device's time for each of `runs` calls of `work`, in milliseconds.
  virtual std::vector<double> time(const std::function<void()>& work, int runs) = 0;
};

/// The kernels for one set of shapes. It belongs to one session.
class Plan {
 public:
  virtual ~Plan() = default;
  virtual std::size_t arena_bytes() const = 0;
  virtual void run(const Bindings& bindings, Queue& queue) = 0;
  virtual std::vector<Step> steps() const = 0;
  /// Runs the steps in order, and gives the milliseconds that each takes.
  virtual std::vector<double> time_steps(const Bindings& bindings, Queue& queue) = 0;
};

struct PlanOptions {
  /// Whether kernels that were tuned for another shape will do, however different it was.
  bool within_hints = false;
  Progress progress;
  /// The engine's choices, which need no timing.
  const Tuning& given;
  /// Takes the choices that were made for exactly these shapes.
  Tuning& made;
  /// See guards.h.
  bool has_guards = false;
};

/// A stage, fused for one device, with its weights. Sessions on any thread share it.
class Program {
 public:
  virtual ~Program() = default;
  /// The stage after the device's own passes; it has the same inputs and outputs.
  virtual const ir::Graph& graph() const = 0;
  virtual std::unique_ptr<Plan> plan(const Sizing& sizing, Queue& queue,
                                     const PlanOptions& options) = 0;
};

class Backend {
 public:
  enum class Residence {
    local,      ///< Kernels can use it where it is.
    host,       ///< The host can read it, and kernels need a copy.
    elsewhere,  ///< On another GPU.
  };

  struct PointerInfo {
    Residence residence;
    Device device = cpu_device;
    /// The bytes from the address to the end of its allocation, where the device can tell.
    std::optional<std::size_t> room = {};
    /// Whether it is host memory that a stream may still be filling.
    bool is_pinned = false;
    /// The CUDA context whose work fills it, if that is not the back end's.
    void* other_context = nullptr;
  };

  virtual ~Backend() = default;
  virtual Device device() const = 0;
  /// For people, such as "NVIDIA H100 80GB HBM3".
  virtual std::string name() const = 0;
  /// Whether it copies the weights to memory that is the host's too, as an integrated GPU does.
  virtual bool copies_into_host_memory() const { return false; }
  /// Aligned for an arena.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// For a run on `queue` to write, and for the caller to keep, and drop at any time.
  virtual std::shared_ptr<void> allocate_output(std::size_t bytes, Queue& /*queue*/) {
    return allocate(bytes);
  }
  virtual PointerInfo locate(const void* address) = 0;
  virtual std::unique_ptr<Queue> create_queue(int threads) = 0;
  virtual std::unique_ptr<Program> compile(const ir::Graph& graph, Precision precision) = 0;
};

/// Describes a step that computes `result` from the user's nodes `origins`.
Step describe_step(std::string operations, const Sizing& sizing, const ir::Values& inputs,
                   ir::Value result, std::string kernel, const ir::Origins& origins);

}  // namespace tenon::runtime

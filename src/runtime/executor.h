#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/ladder.h"
#include "runtime/runner.h"
#include "runtime/state/forecast.h"
#include "runtime/state/kept_state.h"

namespace tenon::runtime {

/// Memory on the host or on the device.
struct PortMemory {
  const void* address;
  /// Whether Tenon has allocated it, which saves asking the system if it is there.
  bool is_own = false;
};

/// Gives the memory for the graph's output `index`.
using OutputProvider = std::function<PortMemory(std::size_t index, DType dtype, const Dims& shape)>;

/// One session: checks the caller's tensors, and runs the model's graph on them.
class Executor {
 public:
  Executor(std::shared_ptr<const Executable> executable, int threads, Progress progress);

  const Executable& executable() const { return *workspace_.executable; }
  Queue& queue() { return *workspace_.queue; }
  /// The ports that the caller sees, which leaves out the state.
  std::span<const ir::Port> inputs() const;
  std::span<const ir::Port> outputs() const;
  /// A run reads it, but does not advance it.
  KeptState& state() { return state_; }

  /// Puts a run on the queue. It waits only where a shape or a branch depends on elements on the
  /// device. If `profile` is given, the steps are timed one by one and appended to it. An output
  /// may overlap inputs, but no other output.
  void enqueue(std::span<const Tensor> inputs, const OutputProvider& provide,
               std::vector<Step>* profile = nullptr, std::span<std::byte> working_memory = {});

  /// For the time in which the host would only wait for the run that enqueue() has just been
  /// given, whose inputs must still be there. It plans the next run, if its shapes can be foreseen.
  void anticipate();

  /// The outputs' shapes, with -1 for sizes that only a run can tell. Only the inputs that decide
  /// shapes need an address.
  std::vector<Dims> output_shapes(std::span<const Tensor> inputs);

  /// Plans, without running, the stages whose shapes follow from the inputs. The control flow and
  /// custom operators that come later are listed too.
  PlanSummary plan(std::span<const Tensor> inputs);
  const Tuning& tuning() const { return workspace_.tuning; }
  bool was_captured() const { return !workspace_.captured.empty(); }

  /// A host copy of the graph's input `index`, in the queue's order.
  Tensor fetch_input(std::size_t index, const Tensor& input);

  /// Throws if the tensor is on a GPU and the session is not.
  void check_device(const Tensor& tensor, std::string_view role, const std::string& name) const;

  /// Plans, and so tunes, for the ranges that the engine was built with, if it has them all.
  void prepare_for_hints();

 private:
  enum class Purpose { plan, run };

  /// Gives the inputs to the runner whose graph suits them, and calls `work` with that.
  template <class Work>
  void with_inputs(std::span<const Tensor> inputs, Purpose purpose, const Work& work);
  Runner& general_runner();
  PlanSummary plan_shapes(const std::vector<Dims>& shapes, bool only_sizes);
  void tune_range(const std::vector<ShapeRange>& ranges, const PlanSummary& usual);
  void tune_rung(const Rung& rung);
  void bind_inputs(Runner& runner, std::span<const Tensor> inputs, Purpose purpose);
  Backend::PointerInfo locate(const void* address);
  /// The part of the caller's memory that can serve as an arena. Throws if it is not all there.
  std::span<std::byte> examine_working_memory(std::span<std::byte> memory);
  /// Finds where a caller's buffer is, and throws if it cannot hold the tensor.
  Operand examine(std::string_view role, const ir::Port& port, PortMemory memory, const Dims& shape,
                  std::size_t bytes);
  /// Likewise. It also throws if the output overlaps another, and keeps kernels from writing one
  /// that overlaps an input, unless it is that input's update.
  Operand examine_output(const Executable& running, std::size_t index, PortMemory memory,
                         const Dims& shape, std::size_t bytes);

  /// For the state, which needs no examining.
  Operand own_operand(const void* address, const Dims& shape, std::size_t bytes) const;

  Workspace workspace_;
  Runner runner_;
  KeptState state_;
  Forecast forecast_;
  /// For Executable::general(), once a run has needed it.
  std::optional<Runner> general_runner_;
  /// The caller's memory for each output that the current run has asked for.
  std::vector<Operand> outputs_;
};

}  // namespace tenon::runtime

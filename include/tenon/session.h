#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tenon/spans.h"
#include "tenon/step.h"
#include "tenon/tensor.h"

namespace tenon {

using TensorMap = std::map<std::string, Tensor>;

/// Gives the memory for output `index` once its shape is known, on the host or on the GPU.
using OutputAllocator =
    std::function<void*(std::size_t index, const Dims& shape, std::size_t bytes)>;

/// Runs an engine on one device. Calls on one session take turns, so give each thread its own; the
/// sessions of an engine share its weights. A session may outlive its engine. A call from one of
/// the session's own callbacks throws.
class TENON_API Session {
 public:
  /// Never automatic: the device that was chosen.
  Device device() const;
  /// For people, such as "NVIDIA H100 80GB HBM3".
  std::string device_name() const;

  /// Runs and waits. The outputs are on the GPU if an input is, and on the host otherwise. The run
  /// follows the work on the default stream. An output may be dropped while any stream reads it.
  TensorMap run(const TensorMap& inputs);
  /// Gives only these outputs. The others are still computed, but never leave the device.
  TensorMap run(const TensorMap& inputs, const std::vector<std::string>& outputs);

  /// Starts a run on the caller's buffers and CUDA stream; on the CPU it also finishes it. Tensors
  /// are in the engine's order, and are copied if they are not in the device's memory. An output
  /// may be larger than needed, and may overlap inputs, but no other output. The run follows the
  /// session's last one, on whichever stream. Once a shape has run, its runs can be captured into a
  /// CUDA graph.
  TENON_PASSES_SPANS void enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                  void* stream = nullptr);
  /// `working_memory` is on the session's device, and holds the tensors between the run's steps in
  /// place of the session's own. It needs the `memory_bytes` of plan(), from a multiple of 256 on;
  /// with less, the session warns and uses its own. It is free again when the run has ended.
  TENON_PASSES_SPANS void enqueue(std::span<const Tensor> inputs, const OutputAllocator& allocate,
                                  void* stream = nullptr, std::span<std::byte> working_memory = {});
  /// Waits for `stream`, and throws if a run that was enqueued since the last call met a bad index.
  void synchronize(void* stream = nullptr);

  /// Puts the state (BuildOptions::state) back to what it was before the first run.
  void reset_state();

  /// With -1 for sizes that only a run can tell. Only inputs that decide shapes need an address.
  TENON_PASSES_SPANS std::vector<Dims> output_shapes(std::span<const Tensor> inputs);

  /// Gets ready for these inputs, which means compiling and tuning, without running. Only inputs
  /// that decide shapes need an address. It stops where a shape depends on computed elements.
  TENON_PASSES_SPANS PlanSummary plan(std::span<const Tensor> inputs);
  /// The choices among kernels that this session's plans have made, for Engine::with_tuning.
  Tuning tuning() const;

  /// Whether a run has been captured into a CUDA graph, which then needs this session to live.
  bool was_captured() const;
  /// Whether `stream` is being captured now.
  bool is_capturing(void* stream) const;

  /// Uninitialized memory on this session's device. An output allocator may call this.
  Tensor allocate(DType dtype, const Dims& shape) const;
  /// Where the memory at `address` is, as far as this session's device can tell.
  Device locate(const void* address) const;
  /// A host copy of input `index` as it is after the work now on `stream`, which this waits for.
  Tensor fetch_input(std::size_t index, const Tensor& input, void* stream = nullptr);

  /// The milliseconds that each of `runs` runs takes, with inputs and outputs on the device.
  std::vector<double> benchmark(const TensorMap& inputs, int runs);
  /// The steps for these inputs, each timed by itself.
  std::vector<Step> profile(const TensorMap& inputs);

  struct State;
  explicit Session(std::shared_ptr<State> state) : state_(std::move(state)) {}
  // Copies are handles to one session. There is no move, and so no empty handle.
  Session(const Session&) = default;
  Session& operator=(const Session&) = default;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace tenon

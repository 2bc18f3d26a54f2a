#include "cuda/floor.h"

#include <algorithm>

#include "runtime/cost.h"

namespace tenon::cuda {
namespace {

/// Arithmetic operations that one SM can do for the step in each cycle.
int peak_per_cycle(const StepContext& step) {
  const Architecture& architecture = step.gpu().architecture;
  const int plain = 2 * architecture.float32_lanes;
  const ir::Node* anchor = step.group.anchor;
  const bool is_recurrent = anchor != nullptr && anchor->op == ir::Op::recurrent;
  if (anchor == nullptr || !(ir::is_product(anchor->op) || is_recurrent)) return plain;
  // A depthwise convolution has no matrices to give to the tensor cores.
  if (anchor->op == ir::Op::convolution && step.sizing.dims(anchor->inputs[1]).back() == 1 &&
      step.sizing.dims(anchor->inputs[0]).back() > 1)
    return plain;
  const DType dtype = step.graph().dtype(anchor->inputs[is_recurrent ? 1 : 0]);
  if (size_of(dtype) <= 2) return 2 * architecture.float16_rate / static_cast<int>(size_of(dtype));
  const bool is_tf32 = dtype == DType::float32 && step.store.precision != Precision::fp32 &&
                       architecture.has(Architecture::tf32_mma);
  return is_tf32 ? architecture.float16_rate / 2 : plain;
}

}  // namespace

void set_floor(Step& description, const StepContext& step) {
  constexpr double launch_seconds = 1e-6;
  runtime::count_cost(description, step.sizing, step.group.nodes);
  const Gpu& gpu = step.gpu();
  if (gpu.bytes_per_second == 0 || gpu.cycles_per_second == 0) return;
  const double rate = gpu.cycles_per_second * gpu.sm_count * peak_per_cycle(step);
  description.floor_milliseconds = 1000 * std::max({description.bytes / gpu.bytes_per_second,
                                                    description.arithmetic / rate, launch_seconds});
}

}  // namespace tenon::cuda

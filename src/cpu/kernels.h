// The CPU's kernels. Each is set up once for a shape, and then run on any addresses.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "base/checked.h"
#include "passes/fusion.h"
#include "runtime/memory_plan.h"

namespace tenon::cpu {

using runtime::Bindings;

/// Where a tensor is, given the bindings of a run.
class Place {
 public:
  Place(std::size_t slot, std::size_t offset) : slot_(slot), offset_(offset) {}
  Place(const runtime::Sizing& sizing, const runtime::Location& location)
      : slot_(location.slot),
        offset_(location.offset),
        known_(location.known ? sizing.type(*location.known).value : std::nullopt) {}

  template <class T>
  T* in(const Bindings& bindings) const {
    return static_cast<T*>(known_ ? known_->data() : static_cast<char*>(bindings[slot_]) + offset_);
  }

 private:
  std::size_t slot_;
  std::size_t offset_;
  std::optional<Tensor> known_;
};

/// Weights in the layouts that oneDNN asks for, shared by all plans of a program.
struct PackedWeights {
  struct Entry;

  std::mutex mutex;
  std::multimap<std::uint32_t, std::shared_ptr<const Entry>> entries;
};

/// What a kernel is set up from.
struct StepContext {
  const passes::Group& group;
  const runtime::Sizing& sizing;
  const runtime::MemoryPlan& memory;
  PackedWeights& weights;
  std::size_t scratch_bytes = 0;

  const ir::Node& anchor() const { return *group.anchor; }
  Place place(ir::Value value) const { return {sizing, memory.locate(value)}; }

  /// Memory for the length of this step.
  Place scratch(std::size_t bytes) {
    return {0, memory.arena_bytes() +
                   std::exchange(scratch_bytes,
                                 scratch_bytes + round_up(bytes, runtime::arena_alignment))};
  }

  passes::Strided view(std::size_t operand) const {
    return passes::resolve(group.views[operand],
                           [&](ir::Value value) -> const ir::Type& { return sizing.type(value); })
        .value();
  }
};

struct Kernel {
  std::string name;
  std::function<void(const Bindings&)> run;
};

/// Whether elementwise_kernel() can compute the node.
bool is_tileable(const ir::Graph& graph, const ir::Node& node);

/// All of a group but its anchor, whose result is at `anchored`.
Kernel elementwise_kernel(const StepContext& step, const Place& anchored);

// These compute the anchor into `result`. The first two are for float32, and may decline.
std::optional<Kernel> product_kernel(StepContext& step, const Place& result);
std::optional<Kernel> rowwise_kernel(StepContext& step, const Place& result);
Kernel reference_kernel(const StepContext& step, const Place& result);

/// Whether product_kernel() takes int8 operands. Without VNNI, oneDNN would drop a bit of each
/// weight.
bool has_exact_int8_products();

/// Less work than this is not worth waking threads for.
inline constexpr std::int64_t parallel_elements = 1 << 15;

}  // namespace tenon::cpu

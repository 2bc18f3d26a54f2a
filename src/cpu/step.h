// What the CPU's kernels are set up from. Each is set up once for a shape, and then run on any
// addresses.
#pragma once

#include <functional>
#include <limits>

#include "base/checked.h"
#include "cpu/kernels/packed_weights.h"
#include "passes/fusion/fusion.h"
#include "runtime/memory_plan.h"

namespace tenon::cpu {

using runtime::Bindings;

/// Where a tensor is. The bindings that kernels get are the scratch memory, and then the address of
/// each of the graph's values, so no kernel depends on the layout of the arena.
class Place {
 public:
  static constexpr std::size_t scratch_slot = 0;
  static std::size_t slot_of(ir::Value value) { return 1 + std::size_t{value.id}; }

  Place(std::size_t slot, std::size_t offset) : slot_(slot), offset_(offset) {}
  Place(const runtime::Sizing& sizing, ir::Value value)
      : slot_(slot_of(value)), offset_(0), known_(sizing.type(value).value) {}

  template <class T>
  T* in(const Bindings& bindings) const {
    return static_cast<T*>(known_ ? known_->data() : static_cast<char*>(bindings[slot_]) + offset_);
  }

 private:
  std::size_t slot_;
  std::size_t offset_;
  std::optional<Tensor> known_;
};

/// An array for each thread, for the length of a step.
template <class T>
struct PerThread {
  std::size_t offset = 0;
  std::size_t bytes = 0;

  T* in(const Bindings& bindings, int thread) const {
    return Place(Place::scratch_slot, offset + thread * bytes).in<T>(bindings);
  }
};

struct StepContext {
  const passes::Group& group;
  const runtime::Sizing& sizing;
  const runtime::MemoryPlan& memory;
  PackedWeights& weights;
  int session_threads;
  std::size_t scratch_bytes = 0;
  /// The size of each block in that.
  std::vector<std::size_t> scratch_blocks = {};
  /// The work for which kernels have asked for several threads, as threads_for() counts it.
  double shared_work = 0;
  /// Where an absorbed join is, if it has to be made after all.
  std::optional<Place> joined = {};

  const ir::Node& anchor() const { return *group.anchor; }
  DType operand_dtype() const { return sizing.type(anchor().inputs[0]).dtype; }
  Place place(ir::Value value) const {
    if (joined && value == anchor().inputs[0]) return *joined;
    return {sizing, value};
  }

  /// One thread, if waking the others would cost more than it saves on work that is like a pass
  /// over so many elements.
  int threads_for(double elements) {
    if (elements < 1 << 14 || session_threads == 1) return 1;
    shared_work += elements;
    return session_threads;
  }
  int all_threads() { return threads_for(std::numeric_limits<double>::infinity()); }

  /// Memory for the length of this step.
  Place scratch(std::size_t bytes) { return {Place::scratch_slot, reserve(bytes, 1)}; }

  template <class T>
  PerThread<T> scratch_for(int threads, std::int64_t count) {
    const std::size_t bytes = checked_multiply(count, sizeof(T));
    return {reserve(bytes, threads), memory.room_for(bytes)};
  }

  passes::Strided view(std::size_t operand) const {
    return passes::resolve(group.views[operand],
                           [&](ir::Value value) -> const ir::Type& { return sizing.type(value); })
        .value();
  }

 private:
  std::size_t reserve(std::size_t bytes, int blocks) {
    scratch_blocks.insert(scratch_blocks.end(), blocks, bytes);
    const std::size_t room =
        checked_multiply(blocks, static_cast<std::int64_t>(memory.room_for(bytes)));
    return std::exchange(scratch_bytes, scratch_bytes + room);
  }
};

struct Kernel {
  std::string name;
  std::function<void(const Bindings&)> run;
  /// Whether it applies the epilogue of its Result.
  bool finishes = false;
  /// Whether it then runs the rest of the group too, as a Tail.
  bool completes = false;
};

}  // namespace tenon::cpu

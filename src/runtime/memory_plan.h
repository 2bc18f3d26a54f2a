#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/sizing.h"

namespace tenon::runtime {

/// Every tensor in the arena, and every input and output that a plan is given, starts on a
/// multiple of one of these.
inline constexpr std::size_t arena_alignment = 256;
inline constexpr std::size_t port_alignment = 16;
/// The length of a guard; see guards.h.
inline constexpr std::size_t guard_bytes = arena_alignment;

/// The addresses of one run: the arena, then the inputs, then the outputs.
using Bindings = std::vector<void*>;

struct Location {
  /// A position in the bindings.
  std::size_t slot = 0;
  std::size_t offset = 0;
  /// Set instead if the elements are known before the run: a constant, or shape arithmetic.
  std::optional<ir::Value> known = {};
};

/// What a step reads and writes.
struct StepMemory {
  std::span<const ir::Value> inputs;
  ir::Value output;
  /// The output is its one input under another shape.
  bool is_alias;
  /// An input whose memory the output takes over, because the step changes only a part of it.
  std::optional<ir::Value> changed = {};
};

/// Gives each tensor a place, reusing those of tensors that are no longer needed.
class MemoryPlan {
 public:
  /// An output that no step writes in place: an input, a constant, or a repeat of another.
  struct Copy {
    ir::Value value;
    std::size_t slot;
  };

  /// With guards, each tensor is followed by room for one, which its neighbour shares.
  /// The layout of an `earlier` plan is taken over, if its arena has the same blocks.
  MemoryPlan(const Sizing& sizing, std::span<const StepMemory> steps, bool has_guards,
             const MemoryPlan* earlier = nullptr);

  Location locate(ir::Value value) const;
  bool has_guards() const { return has_guards_; }
  /// What a tensor or a block of scratch takes in the arena.
  std::size_t room_for(std::size_t bytes) const;
  std::size_t arena_bytes() const { return arena_bytes_; }
  /// The most that the arena's tensors take at one step.
  std::size_t live_bytes() const { return live_bytes_; }
  /// To be made after the last step.
  const std::vector<Copy>& copies() const { return copies_; }

 private:
  struct Arena;

  void place_ports(const Sizing& sizing);
  void place_in_arena(const Sizing& sizing, std::span<const StepMemory> steps,
                      const MemoryPlan* earlier);

  bool has_guards_;
  /// The value whose memory each value shares, which is mostly itself.
  std::vector<std::uint32_t> owners_;
  std::vector<std::optional<Location>> locations_;
  std::vector<Copy> copies_;
  std::shared_ptr<const Arena> arena_;
  std::size_t arena_bytes_ = 0;
  std::size_t live_bytes_ = 0;
};

}  // namespace tenon::runtime

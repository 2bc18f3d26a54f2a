#include "runtime/memory_plan.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "runtime/arena_layout.h"

namespace tenon::runtime {

struct MemoryPlan::Arena {
  std::vector<Block> blocks;
  ArenaLayout layout = lay_out(blocks);
  std::size_t live_bytes = peak_bytes(blocks);
};

MemoryPlan::MemoryPlan(const Sizing& sizing, std::span<const StepMemory> steps, bool has_guards,
                       const MemoryPlan* earlier)
    : has_guards_(has_guards), owners_(sizing.graph().value_count()), locations_(owners_.size()) {
  std::iota(owners_.begin(), owners_.end(), 0);
  for (const StepMemory& step : steps) {
    if (step.is_alias) owners_[step.output.id] = owners_[step.inputs.front().id];
    if (step.changed) owners_[step.output.id] = owners_[step.changed->id];
  }
  place_ports(sizing);
  place_in_arena(sizing, steps, earlier);
}

void MemoryPlan::place_ports(const Sizing& sizing) {
  std::size_t slot = 0;
  for (const ir::Port& port : sizing.graph().inputs()) locations_[port.value.id] = Location{++slot};
  for (std::uint32_t id = 0; id < owners_.size(); ++id) {
    if (sizing.type({id}).value) locations_[id] = Location{0, 0, ir::Value{id}};
  }
  for (const ir::Port& port : sizing.graph().outputs()) {
    std::optional<Location>& location = locations_[owners_[port.value.id]];
    ++slot;
    if (location)
      copies_.push_back({port.value, slot});
    else
      location = Location{slot};
  }
}

void MemoryPlan::place_in_arena(const Sizing& sizing, std::span<const StepMemory> steps,
                                const MemoryPlan* earlier) {
  std::vector<std::size_t> last_use(owners_.size());
  for (std::size_t at = 0; at < steps.size(); ++at) {
    for (const ir::Value input : steps[at].inputs) last_use[owners_[input.id]] = at;
  }
  std::vector<Block> blocks;
  ir::Values values;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    const ir::Value output = steps[at].output;
    if (owners_[output.id] != output.id || locations_[output.id]) continue;
    blocks.push_back({room_for(std::max<std::size_t>(sizing.bytes(output), 1)), at,
                      std::max(at, last_use[output.id])});
    values.push_back(output);
  }
  arena_ = earlier != nullptr && earlier->arena_->blocks == blocks
               ? earlier->arena_
               : std::make_shared<const Arena>(Arena{blocks});
  const ArenaLayout& layout = arena_->layout;
  for (std::size_t index = 0; index < values.size(); ++index)
    locations_[values[index].id] = Location{0, layout.offsets[index]};
  arena_bytes_ = layout.bytes;
  live_bytes_ = arena_->live_bytes;
}

std::size_t MemoryPlan::room_for(std::size_t bytes) const {
  return round_up(bytes + (has_guards_ ? guard_bytes : 0), arena_alignment);
}

Location MemoryPlan::locate(ir::Value value) const { return locations_[owners_[value.id]].value(); }

}  // namespace tenon::runtime

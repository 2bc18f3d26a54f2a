#include "runtime/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/checked.h"

namespace tenon::runtime {
namespace {

/// Best fit, in an arena that grows at its end.
class Allocator {
 public:
  std::size_t size() const { return size_; }

  std::size_t allocate(std::size_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end() && !gaps_.empty() &&
        gaps_.rbegin()->first + gaps_.rbegin()->second == size_)
      best = std::prev(gaps_.end());
    const std::size_t offset = best != gaps_.end() ? best->first : size_;
    if (best != gaps_.end()) {
      if (best->second > bytes) gaps_[offset + bytes] = best->second - bytes;
      gaps_.erase(best);
    }
    require(offset + bytes < std::size_t{1} << 62,
            "the tensors need more memory than can be addressed");
    size_ = std::max(size_, offset + bytes);
    return offset;
  }

  void release(std::size_t offset, std::size_t bytes) {
    if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
      bytes += next->second;
      gaps_.erase(next);
    }
    const auto after = gaps_.lower_bound(offset);
    if (after != gaps_.begin() && std::prev(after)->first + std::prev(after)->second == offset) {
      std::prev(after)->second += bytes;
    } else {
      gaps_[offset] = bytes;
    }
  }

 private:
  std::map<std::size_t, std::size_t> gaps_;
  std::size_t size_ = 0;
};

}  // namespace

MemoryPlan::MemoryPlan(const Sizing& sizing, std::span<const StepMemory> steps)
    : owners_(sizing.graph().value_count()), locations_(owners_.size()) {
  std::iota(owners_.begin(), owners_.end(), 0);
  for (const StepMemory& step : steps) {
    if (step.is_alias) owners_[step.output.id] = owners_[step.inputs.front().id];
  }
  place_ports(sizing);
  place_in_arena(sizing, steps);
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

void MemoryPlan::place_in_arena(const Sizing& sizing, std::span<const StepMemory> steps) {
  std::vector<std::size_t> last_use(owners_.size());
  for (std::size_t at = 0; at < steps.size(); ++at) {
    for (const ir::Value input : steps[at].inputs) last_use[owners_[input.id]] = at;
  }
  const auto bytes_of = [&](ir::Value value) {
    return round_up(std::max<std::size_t>(sizing.bytes(value), 1), arena_alignment);
  };
  Allocator allocator;
  std::vector<ir::Values> expiring(steps.size());
  for (std::size_t at = 0; at < steps.size(); ++at) {
    const ir::Value output = steps[at].output;
    if (!steps[at].is_alias && !locations_[output.id]) {
      locations_[output.id] = Location{0, allocator.allocate(bytes_of(output))};
      expiring[std::max(at, last_use[output.id])].push_back(output);
    }
    for (const ir::Value value : expiring[at])
      allocator.release(locate(value).offset, bytes_of(value));
  }
  arena_bytes_ = allocator.size();
}

Location MemoryPlan::locate(ir::Value value) const { return locations_[owners_[value.id]].value(); }

}  // namespace tenon::runtime

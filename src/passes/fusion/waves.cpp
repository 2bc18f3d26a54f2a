#include "passes/fusion/waves.h"

#include <algorithm>
#include <numeric>

#include "base/elements.h"
#include "passes/fusion/moves.h"
#include "passes/layout/typical_count.h"

namespace tenon::passes {
namespace {

// A group that runs early keeps its result for longer, in the arena and in the cache. So it moves
// only so far, and only if it is tiny or the wave's results are small together.
constexpr std::size_t farthest_move = 16;
constexpr std::int64_t tiny_bytes = 1 << 20, most_wave_bytes = 8 << 20;
constexpr int most_in_wave = 4;

class WaveArranger {
 public:
  explicit WaveArranger(const ir::Graph& graph)
      : graph_(graph),
        ready_(graph.value_count()),
        unread_(graph.value_count()),
        owners_(graph.value_count()) {
    std::iota(owners_.begin(), owners_.end(), 0);
  }

  struct Wave {
    std::vector<Group> groups;
    int steps = 0;
    std::int64_t bytes = 0;
  };

  std::vector<Wave> waves{1};

  void add(Group group) {
    const ir::Value output = group.output();
    if (group.is_alias()) {
      const ir::Value input = group.inputs.front();
      owners_[output.id] = owners_[input.id];
      ready_[output.id] = ready_[input.id];
      waves[std::max<std::size_t>(ready_[input.id], 1) - 1].groups.push_back(std::move(group));
      return;
    }
    const ir::Type& type = graph_.type(computed_by(group));
    const auto bytes = typical_count(type.shape) * static_cast<std::int64_t>(size_of(type.dtype));
    std::size_t at =
        std::max(earliest(group), waves.size() - std::min(waves.size(), farthest_move));
    while (at < waves.size() && !has_room(at, bytes)) ++at;
    if (at == waves.size()) waves.emplace_back();
    ready_[output.id] = at + 1;
    for (const ir::Value input : group.inputs)
      unread_[owners_[input.id]] = std::max(unread_[owners_[input.id]], at + 1);
    ++waves[at].steps;
    waves[at].bytes += bytes;
    waves[at].groups.push_back(std::move(group));
  }

 private:
  std::size_t earliest(const Group& group) const {
    std::size_t wave = 0;
    for (const ir::Value input : group.inputs) {
      // Parts can be inserted side by side, unless one is made from another.
      const bool is_only_changed = input == changed_by(group) && !reads(group, input);
      wave = std::max(wave, ready_[input.id] - (is_only_changed ? 1 : 0));
    }
    // At run time, an update may turn out to be in place.
    if (group.anchor != nullptr && group.anchor->op == ir::Op::update)
      wave = std::max(wave, unread_[owners_[group.anchor->inputs[0].id]]);
    return wave;
  }

  static bool reads(const Group& group, ir::Value whole) {
    const ir::Node* insert = group.nodes.back();
    return insert->inputs[0] == whole ||
           std::ranges::count(group.views, whole, &ViewChain::base) > 0 ||
           std::ranges::any_of(group.nodes, [&](const ir::Node* node) {
             return node != insert && std::ranges::count(node->inputs, whole) > 0;
           });
  }

  bool has_room(std::size_t at, std::int64_t bytes) const {
    return waves[at].steps < most_in_wave && (at + 1 == waves.size() || bytes <= tiny_bytes ||
                                              waves[at].bytes + bytes <= most_wave_bytes);
  }

  const ir::Graph& graph_;
  /// By value: the first wave that can read it, and the first after all that do.
  std::vector<std::size_t> ready_, unread_;
  /// The value that each is a reshape of.
  std::vector<std::uint32_t> owners_;
};

}  // namespace

std::vector<std::size_t> arrange_in_waves(const ir::Graph& graph, std::vector<Group>& groups) {
  WaveArranger arranger(graph);
  for (Group& group : groups) arranger.add(std::move(group));
  groups.clear();
  std::vector<std::size_t> numbers;
  for (std::size_t number = 0; number < arranger.waves.size(); ++number) {
    std::ranges::move(arranger.waves[number].groups, std::back_inserter(groups));
    numbers.resize(groups.size(), number);
  }
  return numbers;
}

}  // namespace tenon::passes

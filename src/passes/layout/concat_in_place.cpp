#include "passes/layout/concat_in_place.h"

#include <algorithm>
#include <utility>

#include "base/elements.h"
#include "passes/fusion/moves.h"
#include "passes/rewriter.h"

namespace tenon::passes {
namespace {

/// A concatenation, with those within it taken apart.
struct Whole {
  std::int64_t axis;
  Values parts;
  /// Of each part along the axis, and then the end of the last.
  Dims starts;
};

/// Neighbouring parts of a whole.
struct Extent {
  std::size_t whole, first, end;
};

/// Decides which concatenations are made in place, by what fusion would do with the graph as it is.
class ConcatPlan {
 public:
  ConcatPlan(const Graph& graph, const FusionPolicy& policy)
      : homes(graph.value_count()),
        concats(graph.value_count()),
        graph_(graph),
        groups_(fuse(graph, policy)),
        writers_(graph.value_count()),
        uses_(count_uses(graph)),
        needs_dense_(find_dense_reads(graph, groups_)) {
    for (const Group& group : groups_) writers_[group.output().id] = &group;
    for (const Group& group : groups_) look_through_reshapes(group);
    // The last of a growing series holds all the others.
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
      if (node->op == Op::concat) plan(*node);
    }
  }

  std::vector<Whole> wholes;
  /// For each value that is written into a whole as it is made, and for each concatenation.
  std::vector<std::optional<Extent>> homes, concats;

 private:
  void look_through_reshapes(const Group& group) {
    const Node& last = *group.nodes.back();
    // A concatenation is stored even if it gets another shape first.
    for (const Node* node = &last; node->op == Op::reshape && group.computes(node->inputs[0]);) {
      writers_[node->inputs[0].id] = &group;
      node = graph_.producer(node->inputs[0]);
    }
  }

  Values parts_of(const Node& concat) const {
    constexpr int most_nested = 64;
    Values parts;
    int nested = 0;
    for (Values pending(concat.inputs.rbegin(), concat.inputs.rend()); !pending.empty();) {
      const Value part = pending.back();
      pending.pop_back();
      const Node* inner = graph_.producer(part);
      if (inner != nullptr && inner->op == Op::concat &&
          inner->attributes.integer("axis") == concat.attributes.integer("axis") &&
          ++nested <= most_nested)
        pending.insert(pending.end(), inner->inputs.rbegin(), inner->inputs.rend());
      else
        parts.push_back(part);
    }
    return parts;
  }

  /// Nothing unless every part can be read and written in whole vectors where it lies.
  std::optional<Whole> laid_out(const Node& concat) const {
    constexpr std::int64_t vector_bytes = 16;
    Whole whole{concat.attributes.integer("axis"), parts_of(concat), {0}};
    const ir::Type& type = graph_.type(concat.output());
    for (const Value part : whole.parts) {
      Shape shape = graph_.shape(part);
      const Size length = std::exchange(shape[whole.axis], type.shape[whole.axis]);
      const Size run = length * ir::product(std::span(shape).subspan(whole.axis + 1));
      if (shape != type.shape || !length.is_number() || length == 0 ||
          !(run * static_cast<std::int64_t>(size_of(type.dtype))).is_multiple_of(vector_bytes))
        return std::nullopt;
      whole.starts.push_back(whole.starts.back() + length.number());
    }
    return whole;
  }

  /// Whether a step that runs anyway can write the value into a whole.
  bool is_written_for_free(Value value, int depth = 0) const {
    constexpr int deepest = 16;
    const Node* node = graph_.producer(value);
    if (node == nullptr || has_fixed_types(node->op) || depth > deepest ||
        (depth > 0 && uses_[value.id] > 3))
      return false;
    if (const Group* writer = writers_[value.id]) {
      if (writer->is_alias() || (depth > 0 && writer->anchor == nullptr)) return false;
      return writer->anchor == nullptr || takes_moves(*writer->anchor);
    }
    // Fusion has put it in the concatenation's step, but it may be the end of an epilogue.
    if (is_elementwise(node->op)) {
      const auto latest = std::ranges::max(node->inputs, {}, [&](Value input) {
        return std::pair(!graph_.is_constant(input) && graph_.shape(input) == graph_.shape(value),
                         input.id);
      });
      return is_written_for_free(latest, depth + 1);
    }
    const Move move = move_of(graph_, *node);
    return (node->op == Op::reshape || (move != Move::none && move != Move::stacking)) &&
           is_written_for_free(node->inputs[0], depth + 1);
  }

  std::optional<Extent> find_in_earlier(const Whole& wanted) const {
    for (std::size_t index = 0; index < wanted.parts.size(); ++index) {
      const std::optional<Extent>& home = homes[wanted.parts[index].id];
      if (!home || home->first < index || wholes[home->whole].axis != wanted.axis) continue;
      const Values& parts = wholes[home->whole].parts;
      const std::size_t first = home->first - index;
      if (first + wanted.parts.size() <= parts.size() &&
          std::equal(wanted.parts.begin(), wanted.parts.end(), parts.begin() + first))
        return Extent{home->whole, first, first + wanted.parts.size()};
    }
    return std::nullopt;
  }

  void plan(const Node& concat) {
    const std::optional<Whole> whole = laid_out(concat);
    if (!whole) return;
    concats[concat.output().id] = find_in_earlier(*whole);
    // One that is computed where it is read costs nothing already.
    if (concats[concat.output().id] || writers_[concat.output().id] == nullptr) return;
    const Values& parts = whole->parts;
    std::vector<std::size_t> free;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const Value part = parts[index];
      const auto is_same = [&](std::size_t other) { return parts[other] == part; };
      if (!homes[part.id] && !needs_dense_[part.id] && is_written_for_free(part) &&
          std::ranges::none_of(free, is_same))
        free.push_back(index);
    }
    // Each of the others needs a step that copies it.
    if (2 * free.size() < parts.size()) return;
    for (const std::size_t index : free)
      homes[parts[index].id] = Extent{wholes.size(), index, index + 1};
    concats[concat.output().id] = Extent{wholes.size(), 0, parts.size()};
    wholes.push_back(*whole);
  }

  const Graph& graph_;
  std::vector<Group> groups_;
  /// The step that stores each value.
  std::vector<const Group*> writers_;
  std::vector<int> uses_;
  std::vector<bool> needs_dense_;
};

class Inserter {
 public:
  explicit Inserter(const ConcatPlan& plan) : plan_(plan), moved_(plan.homes.size()) {
    for (const Whole& whole : plan.wholes)
      states_.push_back({std::nullopt, std::vector<bool>(whole.parts.size())});
  }

  Values operator()(Rewriter& rewriter, const Node& node, const Values& inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) moved_[node.inputs[i].id] = inputs[i];
    const std::optional<Extent>& concat = plan_.concats[node.output().id];
    Values results = concat ? Values{filled(rewriter, *concat)}
                            : rewriter.add_node(node.op, inputs, node.attributes);
    const std::optional<Extent>& home = plan_.homes[node.output().id];
    if (!home) return results;
    moved_[node.output().id] = results.front();
    return {filled(rewriter, *home)};
  }

 private:
  struct State {
    std::optional<Value> latest;
    std::vector<bool> has_part;
  };

  Value filled(Rewriter& rewriter, const Extent& extent) {
    const Whole& whole = plan_.wholes[extent.whole];
    auto& [latest, has_part] = states_[extent.whole];
    for (std::size_t index = extent.first; index < extent.end; ++index) {
      if (has_part[index]) continue;
      has_part[index] = true;
      Values operands{moved_[whole.parts[index].id].value()};
      if (latest) operands.push_back(*latest);
      latest = rewriter.add(
          Op::insert, operands,
          {{"axis", whole.axis}, {"start", whole.starts[index]}, {"length", whole.starts.back()}});
    }
    return rewriter.slice(latest.value(), whole.axis, whole.starts[extent.first],
                          whole.starts[extent.end]);
  }

  const ConcatPlan& plan_;
  std::vector<std::optional<Value>> moved_;
  std::vector<State> states_;
};

}  // namespace

Graph concat_in_place(Graph graph, const FusionPolicy& policy) {
  if (std::ranges::count(graph.nodes(), Op::concat, &Node::op) == 0) return graph;
  const ConcatPlan plan(graph, policy);
  return plan.wholes.empty() ? std::move(graph) : translate(graph, Inserter(plan));
}

}  // namespace tenon::passes

// Products of one tensor become one product, and their results slices of its columns. Where two
// results only meet each other, as a gate and what it gates do, their columns alternate: an
// epilogue then has both in one vector. Before a pixel shuffle, the columns are put in the order
// that leaves each pixel's channels together.
#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "ir/primitives/slice.h"
#include "passes/layout/projection.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// What is to be one product.
struct Bundle {
  std::vector<Projection> projections;
  /// The values that are taken from it: its slices in order, or the one that is shuffled.
  Values parts;
  enum class Kind { side_by_side, alternating, shuffled } kind = Kind::side_by_side;
  ColumnOrder order = {};
};

class Bundler {
 public:
  explicit Bundler(const Graph& graph) : graph_(graph), readers_(find_readers(graph)) {
    std::map<std::string, std::vector<Projection>> alike;
    for (const Node& node : graph.nodes()) {
      const std::optional<Projection> projection = projection_at(graph, readers_, node);
      if (projection && !pair_halves(*projection) && !prepare_shuffle(*projection))
        alike[merging_key(graph, *projection)].push_back(*projection);
    }
    for (auto& [key, projections] : alike) {
      pair_neighbours(projections);
      put_side_by_side(projections);
    }
  }

  std::vector<Bundle> bundles;

 private:
  std::int64_t columns(Value value) const { return graph_.shape(value).back().number(); }

  bool is_in_step(const Node* reader, Value value) const {
    return reader != nullptr && is_elementwise(reader->op) &&
           graph_.shape(reader->output()) == graph_.shape(value);
  }

  /// Whether all that reads the two is elementwise, and soon comes down to one value.
  bool only_meet(Value first, Value second) const {
    constexpr int most_nodes = 24;
    if (graph_.shape(first) != graph_.shape(second)) return false;
    // By value, in the graph's order: a bit for each of the two that it depends on.
    std::map<std::uint32_t, int> pending{{first.id, 1}, {second.id, 2}};
    for (int count = 0; count < most_nodes && !pending.empty(); ++count) {
      const auto [id, sources] = *pending.begin();
      if (pending.size() == 1 && sources == 3) return true;
      pending.erase(id);
      for (const Node* reader : readers_[id]) {
        if (!is_in_step(reader, first)) return false;
        pending[reader->output().id] |= sources;
      }
    }
    return false;
  }

  void add_alternating(const std::vector<Projection>& projections, Value first, Value second) {
    bundles.push_back(
        {projections, {first, second}, Bundle::Kind::alternating, {{2, columns(first)}, {1, 0}}});
  }

  const Node* only_reader(Value value, Op op) const {
    const Node* reader = readers_[value.id].size() == 1 ? readers_[value.id][0] : nullptr;
    return reader != nullptr && reader->op == op ? reader : nullptr;
  }

  /// For columns that are split into several axes, of which a transposition puts another one last.
  bool prepare_shuffle(const Projection& projection) {
    const Node* split = only_reader(projection.result(), Op::reshape);
    const Node* shuffle = split != nullptr ? only_reader(split->output(), Op::transpose) : nullptr;
    if (shuffle == nullptr) return false;
    const Shape& from = graph_.shape(projection.result());
    const Shape& to = graph_.shape(split->output());
    const std::int64_t first = std::ssize(from) - 1;
    const std::int64_t last = shuffle->attributes.integers("permutation").back();
    if (last < first || to[last] == 1 || ir::product(std::span(to).subspan(last + 1)) == 1)
      return false;
    const Shape factors(to.begin() + first, to.end());
    if (!std::equal(from.begin(), from.end() - 1, to.begin()) ||
        ir::product(factors) != from.back() || !is_static(factors))
      return false;
    Dims permutation = ir::all_axes(std::ssize(factors));
    std::rotate(permutation.begin() + (last - first), permutation.begin() + (last - first) + 1,
                permutation.end());
    bundles.push_back({{projection},
                       {split->output()},
                       Bundle::Kind::shuffled,
                       {ir::to_dims(factors), permutation}});
    return true;
  }

  /// For a product that is split into a gate and what it gates.
  bool pair_halves(const Projection& projection) {
    const Value result = projection.result();
    if (readers_[result.id].size() != 2 || columns(result) % 2 != 0) return false;
    Shape half = graph_.shape(result);
    half.back() = columns(result) / 2;
    std::array<std::optional<Value>, 2> halves;
    for (const Node* reader : readers_[result.id]) {
      if (reader == nullptr || reader->op != Op::slice || graph_.shape(reader->output()) != half ||
          reader->attributes.integers("axes") != Dims{std::ssize(half) - 1})
        return false;
      const ir::SliceAxis axis = ir::slice_axes(graph_.call(*reader)).back();
      if (axis.step == Size(1) && axis.start == Size(0)) halves[0] = reader->output();
      if (axis.step == Size(1) && axis.start == half.back()) halves[1] = reader->output();
    }
    if (!halves[0] || !halves[1] || !only_meet(*halves[0], *halves[1])) return false;
    add_alternating({projection}, *halves[0], *halves[1]);
    return true;
  }

  void pair_neighbours(std::vector<Projection>& projections) {
    std::vector<Projection> rest;
    for (const Projection& projection : projections) {
      if (rest.empty() || !only_meet(rest.back().result(), projection.result())) {
        rest.push_back(projection);
        continue;
      }
      add_alternating({rest.back(), projection}, rest.back().result(), projection.result());
      rest.pop_back();
    }
    projections = rest;
  }

  /// Not if that would part the product from its epilogue, or cost a copy.
  bool may_be_a_slice(Value value) const {
    const std::vector<const Node*>& readers = readers_[value.id];
    const auto needs_own = [&](const Node* reader) {
      return reader == nullptr || is_control(reader->op) ||
             (reader->op == Op::concat &&
              reader->attributes.integer("axis") == graph_.rank(value) - 1);
    };
    if (std::ranges::any_of(readers, needs_own) ||
        std::ranges::all_of(readers, [&](const Node* reader) { return is_in_step(reader, value); }))
      return false;
    const bool is_viewed = readers[0]->op == Op::reshape || readers[0]->op == Op::transpose;
    return readers.size() > 1 || !is_viewed || may_be_a_slice(readers[0]->output());
  }

  void put_side_by_side(const std::vector<Projection>& projections) {
    // Building holds a merged matrix twice.
    constexpr std::int64_t most_weights = 1 << 26;
    // A part of another length would leave those after it unaligned.
    constexpr std::int64_t vector = 8;
    std::map<std::int64_t, Bundle> open;
    for (const Projection& projection : projections) {
      const Value result = projection.result();
      if (projection.product->op == Op::convolution || !may_be_a_slice(result)) continue;
      Bundle& bundle = open[columns(result) % vector == 0 ? 0 : columns(result)];
      const std::int64_t weights = graph_.type(projection.product->inputs[1]).count().number();
      if (bundle.parts.size() >= 3 && weights > most_weights / std::ssize(bundle.parts))
        bundles.push_back(std::exchange(bundle, {}));
      bundle.projections.push_back(projection);
      bundle.parts.push_back(result);
    }
    for (const auto& [length, bundle] : open) {
      if (bundle.parts.size() > 1) bundles.push_back(bundle);
    }
  }

  const Graph& graph_;
  const Readers readers_;
};

/// The columns as they were, split into axes. The shuffle's own transposition will undo this one.
Value unshuffled(Rewriter& rewriter, Value merged, const ColumnOrder& order) {
  Shape shape = rewriter.shape(merged);
  shape.pop_back();
  Dims lying = ir::all_axes(std::ssize(shape));
  for (const std::int64_t axis : order.permutation) {
    shape.emplace_back(order.shape[axis]);
    lying.push_back(rewriter.rank(merged) - 1 + axis);
  }
  return rewriter.transpose(rewriter.reshape(merged, shape), ir::inverse_of(lying));
}

Values parts_of(Rewriter& rewriter, Value merged, const Graph& old, const Bundle& bundle) {
  if (bundle.kind == Bundle::Kind::shuffled) return {unshuffled(rewriter, merged, bundle.order)};
  const std::int64_t last = rewriter.rank(merged) - 1;
  Values slices;
  Size start = 0;
  for (const Value part : bundle.parts) {
    const Size end = start + old.shape(part).back();
    rewriter.origins = old.producer(part)->origins;
    slices.push_back(
        bundle.kind == Bundle::Kind::alternating
            ? rewriter.slice(merged, last, std::ssize(slices), rewriter.shape(merged).back(), 2)
            : rewriter.slice(merged, last, start, end));
    start = end;
  }
  return slices;
}

}  // namespace

Graph merge_projections(const Graph& graph) {
  const std::vector<Bundle> bundles = Bundler(graph).bundles;
  std::map<const Node*, const Bundle*> beginning;
  for (const Bundle& bundle : bundles) beginning[bundle.projections[0].product] = &bundle;
  ProjectionMerger merger(graph);
  std::map<std::uint32_t, Value> slices;
  return translate(graph, [&](Rewriter& rewriter, const Node& node, const Values& inputs) {
    if (node.op == Op::transpose)
      return Values{transposed(rewriter, inputs[0], node.attributes.integers("permutation"))};
    if (const auto found = beginning.find(&node); found != beginning.end()) {
      const Bundle& bundle = *found->second;
      const Value merged = merger.add(rewriter, inputs[0], bundle.projections, bundle.order);
      const Values made = parts_of(rewriter, merged, graph, bundle);
      for (std::size_t i = 0; i < made.size(); ++i) slices[bundle.parts[i].id] = made[i];
    }
    const auto slice = slices.find(node.output().id);
    return slice != slices.end() ? Values{slice->second}
                                 : rewriter.add_node(node.op, inputs, node.attributes);
  });
}

}  // namespace tenon::passes

// Many nodes work as well on a tensor before its transposition as after it. Each of those that a
// transposition can reach, from its operands or else from its readers, has two choices: to stay as
// it is, or to let it pass. A tensor costs its size for each order of its axes that is read and
// that is not the one it was written in. The cheapest choices for the whole graph are a minimum
// cut.
#include <algorithm>
#include <map>

#include "passes/layout/minimum_cut.h"
#include "passes/layout/reordering.h"
#include "passes/layout/typical_count.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

using Choice = MinimumCut::Choice;

/// A value is transpose(root, permutation).
struct Rooted {
  Value root;
  Dims permutation;
};

Rooted before_transposes(const Graph& graph, Value value) {
  Rooted found{value, ir::all_axes(graph.rank(value))};
  for (const Node* node = graph.producer(value); node != nullptr && node->op == Op::transpose;
       node = graph.producer(found.root))
    found = {node->inputs[0],
             composed(node->attributes.integers("permutation"), found.permutation)};
  return found;
}

class LayoutChooser {
 public:
  explicit LayoutChooser(const Graph& graph) : graph_(graph), options_(graph.value_count()) {
    for (const Node& node : graph.nodes()) {
      if (std::optional<Reordering> reordering = offered(node))
        options_[node.output().id] = Option{*std::move(reordering), cut_.add_choice()};
    }
    offer_what_is_wanted();
    for (const Node& node : graph.nodes()) {
      if (node.op == Op::transpose) continue;
      for (std::size_t operand = 0; operand < node.inputs.size(); ++operand)
        note_read(node, operand);
    }
    for (const ir::Port& port : graph.outputs())
      readers_of(port.value, ir::all_axes(graph.rank(port.value))).is_certain = true;
    for (const auto& [read, readers] : reads_) add_costs({read.first}, read.second, readers);
    answers_ = cut_.solve();
  }

  /// Null if the node stays as it is.
  const Reordering* chosen(const Node& node) const {
    const std::optional<Option>& option = options_[node.output().id];
    return option && answers_[option->choice] ? &option->reordering : nullptr;
  }

 private:
  struct Option {
    Reordering reordering;
    Choice choice;
  };

  /// Of one tensor in one order.
  struct Readers {
    bool is_certain = false;
    std::vector<Choice> if_unchanged, if_reordered;
  };

  /// The transposition that comes out at `value` if every node before it lets it pass.
  Dims arriving(Value value) const {
    const auto [root, permutation] = before_transposes(graph_, value);
    const std::optional<Option>& option = options_[root.id];
    return option ? composed(option->reordering.result, permutation) : permutation;
  }

  /// Of the transpositions that reach the node, that of an operand as large as the result, and
  /// then the latest: a residual stream takes the order of the branch that has just joined it.
  std::optional<Reordering> offered(const Node& node) const {
    std::optional<Dims> best;
    std::pair<bool, std::uint32_t> best_merit;
    for (const Value input : std::span(node.inputs).first(reorderable_operands(node))) {
      if (node.op != Op::reshape && graph_.rank(input) != graph_.rank(node.output())) continue;
      const Dims permutation = arriving(input);
      const std::pair merit(graph_.shape(input) == graph_.shape(node.output()), input.id);
      if (std::ranges::is_sorted(permutation) || (best && merit < best_merit)) continue;
      best = permutation;
      best_merit = merit;
    }
    return best ? reordering_from(graph_, node, *best) : std::nullopt;
  }

  /// Lets a transposition move towards the inputs, but only where that gains something.
  void offer_what_is_wanted() {
    std::vector<Dims> wanted(graph_.value_count());
    const auto want = [&](Value value, const Dims& order) {
      const auto [root, permutation] = before_transposes(graph_, value);
      const Dims own = composed(permutation, order);
      if (!std::ranges::is_sorted(varying(root, own))) wanted[root.id] = own;
    };
    for (const ir::Port& port : graph_.outputs())
      want(port.value, ir::all_axes(graph_.rank(port.value)));
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
      if (node->op == Op::transpose) continue;
      std::optional<Option>& option = options_[node->output().id];
      const Dims& order = wanted[node->output().id];
      if (!option && !order.empty() && reorderable_operands(*node) > 0) {
        if (const auto reordering = reordering_to(graph_, *node, ir::inverse_of(order))) {
          option = Option{*reordering, cut_.add_choice()};
          cut_.add_cost(option->choice, MinimumCut::no, 1);
        }
      }
      for (std::size_t operand = 0; operand < node->inputs.size(); ++operand) {
        const std::int64_t rank = graph_.rank(node->inputs[operand]);
        want(node->inputs[operand], option && operand < reorderable_operands(*node)
                                        ? operand_order(option->reordering, rank)
                                        : ir::all_axes(rank));
      }
    }
  }

  /// Axes of size 1 lie anywhere.
  Dims varying(Value value, Dims order) const {
    std::erase_if(order, [&](std::int64_t axis) { return graph_.shape(value)[axis] == 1; });
    return order;
  }

  /// `order` lists the value's last axes, or all of them.
  Readers& readers_of(Value value, const Dims& order) {
    const auto [root, permutation] = before_transposes(graph_, value);
    return reads_[{root.id, varying(root, composed(permutation, order))}];
  }

  void note_read(const Node& node, std::size_t operand) {
    const Value input = node.inputs[operand];
    if (ir::use_of(node.op, operand) != ir::Use::data || graph_.is_constant(input)) return;
    const std::int64_t rank = graph_.rank(input);
    // Attention follows strides in all other axes.
    Readers& unchanged = readers_of(
        input, node.op == Op::attention && rank > 0 ? Dims{rank - 1} : ir::all_axes(rank));
    const std::optional<Option>& option = options_[node.output().id];
    Readers& reordered = option && operand < reorderable_operands(node)
                             ? readers_of(input, operand_order(option->reordering, rank))
                             : unchanged;
    if (&unchanged == &reordered) {
      unchanged.is_certain = true;
    } else {
      unchanged.if_unchanged.push_back(option->choice);
      reordered.if_reordered.push_back(option->choice);
    }
  }

  void add_costs(Value root, const Dims& order, const Readers& readers) {
    const auto lies_so = [&](const Dims& permutation) {
      const Dims written = varying(root, ir::inverse_of(permutation));
      return std::equal(order.rbegin(), order.rend(), written.rbegin());
    };
    const std::optional<Option>& option = options_[root.id];
    const bool suits_unchanged = lies_so(ir::all_axes(graph_.rank(root)));
    const bool suits_reordered = option ? lies_so(option->reordering.result) : suits_unchanged;
    if (suits_unchanged && suits_reordered) return;
    const std::int64_t cost = typical_count(graph_.shape(root));
    const Choice misses_if_yes = suits_unchanged ? option->choice : MinimumCut::yes;
    const Choice misses_if_no = suits_reordered ? option->choice : MinimumCut::no;
    // A cut cannot price two choices that agree, so such a read is taken to be certain.
    if (readers.is_certain || (suits_unchanged && !readers.if_reordered.empty()) ||
        (suits_reordered && !readers.if_unchanged.empty()))
      return cut_.add_cost(misses_if_yes, misses_if_no, cost);
    const Choice all_reordered = cut_.add_choice();
    cut_.add_cost(misses_if_yes, all_reordered, cost);
    for (const Choice reader : readers.if_unchanged)
      cut_.add_cost(all_reordered, reader, MinimumCut::forbidden);
    const Choice any_reordered = cut_.add_choice();
    cut_.add_cost(any_reordered, misses_if_no, cost);
    for (const Choice reader : readers.if_reordered)
      cut_.add_cost(reader, any_reordered, MinimumCut::forbidden);
  }

  const Graph& graph_;
  MinimumCut cut_;
  std::vector<std::optional<Option>> options_;
  /// By the tensor, and the order of its axes.
  std::map<std::pair<std::uint32_t, Dims>, Readers> reads_;
  std::vector<bool> answers_;
};

}  // namespace

Graph sink_transposes(const Graph& graph) {
  const LayoutChooser chooser(graph);
  return translate(graph, [&](Rewriter& rewriter, const Node& node, const Values& inputs) {
    if (node.op == Op::transpose)
      return Values{transposed(rewriter, inputs[0], node.attributes.integers("permutation"))};
    const Reordering* reordering = chooser.chosen(node);
    return reordering != nullptr ? Values{add_reordered(rewriter, node, inputs, *reordering)}
                                 : rewriter.add_node(node.op, inputs, node.attributes);
  });
}

}  // namespace tenon::passes

#include "passes/fusion/fusion.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/elements.h"
#include "base/text.h"
#include "ir/builder.h"
#include "ir/placement.h"
#include "ir/primitives/attention.h"
#include "ir/primitives/signal/sampling.h"
#include "ir/primitives/slice.h"
#include "ir/quantized.h"
#include "passes/fusion/moves.h"
#include "passes/rewriter.h"

namespace tenon::passes {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;

constexpr std::size_t most_nodes = 64;
/// Kernel parameters are limited, and each operand takes some.
constexpr std::size_t most_operands = 96;

/// How a group reads a value.
struct Access {
  std::size_t group;
  /// Reads with one path are at one position. Path 0 is the position of the group's result.
  std::size_t path;
  /// Each element may be read many times, so only cheap work should be repeated for it.
  bool repeated;

  bool operator==(const Access&) const = default;
};

/// What lies between a position that is read and the one that the group writes.
enum class Path {
  direct,  ///< Nothing.
  moved,   ///< Only moves.
  halved,  ///< Only moves, one of which is a halving.
  other,
};

struct Demand {
  std::vector<Access> accesses;
  bool in_memory = false;
  /// Whether each reader may compute it for itself.
  bool may_repeat = false;

  void add(const Access& access) {
    // So many could not all compute it anyway.
    in_memory = in_memory || accesses.size() == most_nodes;
    if (!in_memory && std::ranges::count(accesses, access) == 0) accesses.push_back(access);
  }
};

bool is_cheap(const ir::Graph& graph, const Node& node) {
  if (is_elementwise(node.op))
    return node.op == Op::cast || !is_float(graph.dtype(node.inputs.back()));
  return category_of(node.op) != ir::Category::window;
}

/// With each size that is not known taken as 1.
double least_elements(const ir::Shape& shape) {
  double count = 1;
  for (const ir::Size& size : shape)
    count *= size.is_number() ? static_cast<double>(size.number()) : 1;
  return count;
}

/// Whether the node transposes a large tensor, of which a reader would use one element in each
/// cache line.
bool scatters_reads(const ir::Graph& graph, const Node& node) {
  if (node.op != Op::transpose || least_elements(graph.shape(node.output())) < 1 << 18)
    return false;
  // How far apart, in `to`, the neighbours in `from` are.
  const auto is_far = [&](Value from, Value to, const Dims& places, std::int64_t near) {
    std::int64_t axis = graph.rank(from) - 1;
    while (graph.shape(from)[axis] == 1) --axis;
    const ir::Size stride = ir::product(std::span(graph.shape(to)).subspan(places[axis] + 1));
    return !stride.is_number() || stride.number() > near;
  };
  const Dims& permutation = node.attributes.integers("permutation");
  return is_far(node.output(), node.inputs[0], permutation, 4) &&
         is_far(node.inputs[0], node.output(), ir::inverse_of(permutation), 8);
}

/// Whether a primitive that stands alone can still compute this operand as it reads it.
bool takes_prologue(Op op, std::size_t operand) {
  if (op == Op::scatter) return operand < 3;
  if (op == ir::Op::mask_spans) return true;
  if (op == Op::fourier) return operand == 0;
  if (op == Op::suppress || op == Op::update) return operand == 1;
  return op == Op::scan || op == Op::sort || op == Op::top_k || op == Op::compact;
}

bool has_unit_stride(const Strided& view, std::size_t from_back) {
  const std::size_t axis = view.shape.size() - from_back;
  return view.strides[axis] == 1 || view.shape[axis] == 1;
}

/// With all axes but the last as one, if their elements are evenly spaced.
std::optional<Strided> as_matrix(const Strided& view) {
  const auto leading = std::span(view.shape).first(view.shape.size() - 1);
  return reshaped(view, {ir::product(leading), view.shape.back()});
}

/// Whether the pixels are evenly spaced, and can be read in the same vectors as dense ones.
bool is_some_channels(const ir::Graph& graph, const Node& convolution, const Strided& view) {
  const auto width = static_cast<std::int64_t>(16 / size_of(graph.dtype(convolution.inputs[0])));
  const ir::Size& channels = view.shape.back();
  const std::optional<Strided> pixels = as_matrix(view);
  return convolution.attributes.integer("groups") == 1 && pixels && pixels->strides[1] == 1 &&
         pixels->strides[0].is_number() && channels.is_number() &&
         pixels->strides[0].number() >= channels.number() && channels.is_multiple_of(width) &&
         pixels->strides[0].is_multiple_of(width) && view.offset.is_multiple_of(width);
}

/// Rows that share their weights are one matrix, unless strides keep them apart. Many products of
/// few rows would each read all the weights.
bool keeps_rows_together(const ir::Graph& graph, const Node& product, const Strided& rows) {
  constexpr std::int64_t enough_rows = 64;
  const ir::Size& height = rows.shape[rows.shape.size() - 2];
  return graph.rank(product.inputs[1]) > 2 ||
         (height.is_number() && height.number() >= enough_rows) || as_matrix(rows).has_value();
}

bool accepts_view(const ir::Graph& graph, const Node& node, std::size_t operand,
                  const Strided& view) {
  if (node.op == Op::attention) return operand >= ir::mask_operand || has_unit_stride(view, 1);
  if (node.op == Op::packed_matmul && operand > 0) return false;
  if (operand == 0 && !keeps_rows_together(graph, node, view)) return false;
  // Libraries want one stride for the whole batch, and rows that do not overlap.
  const std::size_t rank = view.shape.size();
  const bool distinct = view.strides[rank - 1] != 0 && view.strides[rank - 2] != 0;
  const ir::Shape matrices{ir::product(std::span(view.shape).first(rank - 2)), view.shape[rank - 2],
                           view.shape[rank - 1]};
  return distinct && (has_unit_stride(view, 1) || has_unit_stride(view, 2)) &&
         reshaped(view, matrices).has_value();
}

/// Walks backwards, so that all of a node's readers are placed before it is.
class Fuser {
 public:
  Fuser(const ir::Graph& graph, const FusionPolicy& policy)
      : graph_(graph), policy_(policy), uses_(count_uses(graph)), demands_(graph.value_count()) {}

  std::vector<Group> run() {
    const ir::Placement placement = ir::place(graph_);
    for (const ir::Port& port : graph_.outputs()) demands_[port.value.id].in_memory = true;
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
      const Demand& demand = demands_[node->output().id];
      if (!placement.is_planned(*node) && (!demand.accesses.empty() || demand.in_memory))
        place(*node, demand);
    }
    std::ranges::reverse(groups_);
    for (Group& group : groups_) finish(group);
    return std::move(groups_);
  }

 private:
  /// Whether the node's result is narrower than all since an anchor that only it follows, so that
  /// it is the best place to end that anchor's epilogue.
  bool is_narrowest(const Node& node) const {
    const std::size_t bytes = size_of(graph_.dtype(node.output()));
    for (const Node* step = &node; is_elementwise(step->op);) {
      const Value input = step->inputs[0];
      step = graph_.producer(input);
      if (step == nullptr || uses_[input.id] > 1 || size_of(graph_.dtype(input)) <= bytes ||
          graph_.shape(input) != graph_.shape(node.output()))
        return false;
      if (ir::is_quantized_product(*step) || (ir::is_quantizing(node) && is_product(step->op)))
        return true;
    }
    return false;
  }

  /// Whether only a product or attention leads to the node, which can thus be in its epilogue.
  bool follows_product(const Node& node) const {
    for (const Node* step = &node; is_elementwise(step->op);) {
      const Value input = step->inputs[0];
      step = graph_.producer(input);
      if (step == nullptr || uses_[input.id] > 1 ||
          graph_.shape(input) != graph_.shape(node.output()))
        return false;
      if (is_product(step->op)) return true;
    }
    return false;
  }

  /// Whether the node adds a residual to what only a product leads to. The product's kernel fetches
  /// that while it multiplies, and leaves the next step one tensor to read instead of two.
  bool adds_residual(const Node& node) const {
    const ir::Type& sum = graph_.type(node.output());
    const auto is_full = [&](Value input) {
      return graph_.shape(input) == sum.shape && !graph_.is_constant(input);
    };
    const auto is_branch = [&](Value input) {
      const Node* source = graph_.producer(input);
      return source != nullptr && uses_[input.id] == 1 &&
             size_of(graph_.dtype(input)) >= size_of(sum.dtype) &&
             (is_product(source->op) || follows_product(*source));
    };
    return node.op == Op::add && std::ranges::all_of(node.inputs, is_full) &&
           std::ranges::any_of(node.inputs, is_branch);
  }

  /// Whether the node only repeats a tensor, or picks runs of elements from one that is in memory
  /// anyway, so that each of its readers may as well look there.
  bool is_free_view(const Node& node) const {
    constexpr int longest = 8;
    const Node* step = &node;
    for (int length = 0; length < longest && step != nullptr; ++length) {
      const Value input = step->inputs[0];
      const Node* source = graph_.producer(input);
      if (step->op == Op::broadcast) return true;
      if (step->op == Op::slice) {
        const auto step_size = ir::slice_axes(graph_.call(*step)).back().step;
        if (step_size != ir::Size(1)) return false;
        if (source == nullptr || source->op == Op::insert || uses_[input.id] > 1) return true;
      } else if (step->op != Op::reshape && move_of(graph_, *step) != Move::transposition) {
        return false;
      }
      step =
          source != nullptr && category_of(source->op) == ir::Category::movement ? source : nullptr;
    }
    return false;
  }

  bool can_join(const Node& node, const Access& access) const {
    const Group& group = groups_[access.group];
    // In a step of its own, all of its results would be computed.
    if (is_product(node.op) && policy_.is_inlinable(graph_, node)) return true;
    if (group.nodes.size() >= most_nodes ||
        group.inputs.size() + node.inputs.size() > most_operands || node.op == Op::insert)
      return false;
    const Path path = paths_[access.path];
    const bool takes_anchor = path != Path::other && group.anchor == nullptr;
    if (!takes_anchor && is_narrowest(node)) return false;
    if (!takes_anchor && group.anchor != nullptr && group.anchor->op == Op::normalize &&
        adds_residual(node))
      return false;
    // Kernels that cannot compute their operands would need another pass over memory for it.
    if (!takes_anchor && !policy_.prologues && follows_product(node)) return false;
    // Its threads must take neighbouring channels, which share their taps.
    if (ir::is_sampling(node.op) && access.path != 0) return false;
    // It is done in tiles, unless little of it is read. That needs it to be in step with the
    // result.
    if (policy_.prologues && !takes_anchor && scatters_reads(graph_, node) &&
        (group.anchor != nullptr ||
         8 * least_elements(graph_.shape(group.nodes.front()->output())) >=
             least_elements(graph_.shape(node.output()))))
      return false;
    if (policy_.is_inlinable(graph_, node)) return !access.repeated || is_cheap(graph_, node);
    if (path == Path::halved ? !takes_halving(graph_, node)
                             : path == Path::moved && !takes_moves(node))
      return false;
    return takes_anchor && !stands_alone(node.op) && policy_.is_anchor(graph_, node);
  }

  void place(const Node& node, const Demand& demand) {
    const bool may_join =
        !demand.in_memory &&
        (demand.accesses.size() == 1 || demand.may_repeat ||
         (policy_.views && category_of(node.op) == ir::Category::movement && is_free_view(node)));
    if (may_join && std::ranges::all_of(demand.accesses,
                                        [&](const Access& each) { return can_join(node, each); })) {
      for (const Access& access : demand.accesses) add_to_group(node, access);
      return;
    }
    groups_.emplace_back();
    add_to_group(node, {groups_.size() - 1, 0, false});
  }

  /// The values by which an operand of attention is spread out from smaller tensors, if it is a
  /// mask that the kernel had better compute. Layers may share one that has spans, which is hardly
  /// read, or one for each head, which is large.
  ir::Values computed_mask(const Node& node, std::size_t operand) const {
    if (!policy_.prologues || node.op != Op::attention || operand != ir::mask_operand ||
        !is_float(graph_.dtype(node.inputs[operand])))
      return {};
    const bool may_be_shared = ir::AttentionForm(graph_, node).spans.has_value() ||
                               graph_.shape(node.inputs[operand])[1] != 1;
    ir::Values chain{node.inputs[operand]};
    while (uses_[chain.back().id] == 1 || (may_be_shared && chain.size() == 1)) {
      const Node* source = graph_.producer(chain.back());
      if (source == nullptr || (source->op != Op::reshape && !is_elementwise(source->op))) break;
      const auto whole = std::ranges::find_if(source->inputs, [&](Value input) {
        return graph_.type(input).count() == graph_.type(chain.back()).count();
      });
      if (whole == source->inputs.end()) return chain;
      chain.push_back(*whole);
    }
    return {};
  }

  ViewChain view_of(const Node& product, std::size_t operand) const {
    const Value input = product.inputs[operand];
    if (!computed_mask(product, operand).empty()) return {input, {}};
    // A span is read as one aligned vector.
    if (product.op == Op::attention && ir::AttentionForm(graph_, product).spans == operand)
      return {input, {}};
    if (product.op != Op::convolution) {
      return find_view(graph_, input, [&](const Strided& view) {
        return accepts_view(graph_, product, operand, view);
      });
    }
    if (!policy_.views || operand != 0) return {input, {}};
    const ViewChain chain = find_view(graph_, input, [&](const Strided& view) {
      return is_some_channels(graph_, product, view);
    });
    return std::ranges::count(chain.nodes, Op::slice, &Node::op) > 0 ? chain : ViewChain{input, {}};
  }

  void add_to_group(const Node& node, const Access& access) {
    Group& group = groups_[access.group];
    if (group.nodes.empty() || group.nodes.back() != &node) group.nodes.push_back(&node);
    if (!policy_.is_inlinable(graph_, node)) group.anchor = &node;
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      if (ir::use_of(node.op, operand) != ir::Use::data) continue;
      Value input = node.inputs[operand];
      if (is_product(node.op) && group.anchor == &node)
        input = group.views.emplace_back(view_of(node, operand)).base;
      group.inputs.push_back(input);
      demand_operand(node, operand, input, access, group.anchor == &node);
    }
  }

  std::size_t new_path(Path path) {
    paths_.push_back(path);
    return paths_.size() - 1;
  }

  /// The one path of this kind that goes on from an access.
  std::size_t shared_path(const Access& access, Path kind) {
    std::size_t& shared = shared_paths_[{access.group, access.path, kind}];
    if (shared == 0) shared = new_path(kind);
    return shared;
  }

  /// The path to the first operand of a node that moves elements.
  std::size_t path_through(const Node& node, const Access& access) {
    const Path path = paths_[access.path];
    const Move move = policy_.views && path != Path::other ? move_of(graph_, node) : Move::none;
    if (move == Move::none || move == Move::stacking ||
        (path == Path::halved && (move == Move::halving || parts_pairs(node))))
      return new_path(Path::other);
    if (move != Move::halving) return new_path(path == Path::halved ? path : Path::moved);
    // The even and the odd elements come from one vector.
    return shared_path(access, Path::halved);
  }

  bool parts_pairs(const Node& node) const {
    const ir::Shape& shape = graph_.shape(node.inputs[0]);
    return shape.empty() || !shape.back().is_multiple_of(2);
  }

  void demand_operand(const Node& node, std::size_t operand, Value input, const Access& access,
                      bool anchors) {
    Demand& demand = demands_[input.id];
    const ir::Values mask = computed_mask(node, operand);
    for (const Value value : mask) demands_[value.id].may_repeat = true;
    const bool in_step =
        (node.op == Op::reshape && (paths_[access.path] != Path::halved || !parts_pairs(node))) ||
        (is_elementwise(node.op) && graph_.shape(input) == graph_.shape(node.output()));
    if (in_step && !anchors) {
      demand.add(access);
    } else if (policy_.views && move_of(graph_, node) == Move::stacking &&
               groups_[access.group].nodes.front() == &node) {
      demand.add({access.group, shared_path(access, Path::moved), false});
    } else if ((is_product(node.op) && anchors && mask.empty()) || !policy_.prologues ||
               (stands_alone(node.op) && !takes_prologue(node.op, operand)) ||
               (node.op == Op::insert && operand == 1) ||
               (ir::is_sampling(node.op) && operand == 0)) {
      demand.in_memory = true;
    } else {
      const bool once = anchors || node.op == Op::transpose || node.op == Op::slice ||
                        node.op == Op::concat || node.op == Op::reshape || node.op == Op::insert ||
                        (node.op == Op::pad && operand == 0);
      demand.add({access.group, operand == 0 ? path_through(node, access) : new_path(Path::other),
                  access.repeated || !once});
    }
  }

  static void finish(Group& group) {
    std::ranges::reverse(group.nodes);
    std::erase_if(group.inputs, [&](Value value) { return group.computes(value); });
    std::ranges::sort(group.inputs, {}, &Value::id);
    group.inputs.erase(std::unique(group.inputs.begin(), group.inputs.end()), group.inputs.end());
  }

  const ir::Graph& graph_;
  const FusionPolicy& policy_;
  std::vector<int> uses_;
  std::vector<Demand> demands_;
  std::vector<Group> groups_;
  std::vector<Path> paths_{Path::direct};
  std::map<std::tuple<std::size_t, std::size_t, Path>, std::size_t> shared_paths_;
};

}  // namespace

bool Group::is_alias() const {
  return std::ranges::all_of(nodes, [](const Node* node) { return node->op == Op::reshape; });
}

bool Group::computes(Value value) const {
  return std::ranges::any_of(nodes, [&](const Node* node) { return node->output() == value; });
}

ir::Origins Group::origins() const {
  ir::Origins all = anchor != nullptr ? anchor->origins : ir::Origins();
  for (const Node* node : nodes) merge(all, node->origins);
  return all;
}

std::string Group::summary() const {
  return join(nodes, "+", [](const Node* node) { return ir::primitive(node->op).name; });
}

std::vector<Group> fuse(const ir::Graph& graph, const FusionPolicy& policy) {
  return Fuser(graph, policy).run();
}

}  // namespace tenon::passes

// How each primitive works on padded operands. Padding must neither reach a real element nor cause
// a fault, and what would be an error at the true shapes must still be one.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/elements.h"
#include "ir/primitives/reduction.h"
#include "ir/primitives/slice.h"
#include "passes/analysis/row_facts.h"
#include "passes/counts/padded_graph.h"

namespace tenon::passes {
namespace {

using Outcome = std::optional<Padded>;

class NodePadder {
 public:
  NodePadder(PaddedGraph& graph, const Node& node)
      : graph_(graph), node_(node), old_shape_(graph.old().shape(node.output())) {
    for (const Value input : node.inputs) operands_.push_back(graph[input]);
  }

  Outcome run() {
    switch (node_.op) {
      case Op::reshape: return reshape();
      case Op::broadcast: return broadcast();
      case Op::range: return range();
      case Op::slice: return slice();
      case Op::concat: return concat();
      case Op::gather:
      case Op::gather_elements:
      case Op::gather_nd: return gather();
      case Op::scatter: return scatter();
      case Op::reduce: return reduce();
      case Op::scan: return scan();
      case Op::sort:
      case Op::top_k: return sort();
      case Op::compact: return compact();
      case Op::suppress: return suppress();
      case Op::divide:
      case Op::modulo:
      case Op::remainder: return divide();
      default: return carried();
    }
  }

 private:
  const Shape& old_shape(std::size_t operand) const {
    return graph_.old().shape(node_.inputs[operand]);
  }
  Value value(std::size_t operand) const { return operands_[operand].value; }
  Value like(std::size_t operand, double number) {
    return graph_.scalar(number, graph_.dtype(value(operand)));
  }
  void mask(std::size_t operand, Value fill) {
    operands_[operand].value = graph_.masked(operands_[operand], fill);
  }

  Value repeat() {
    Values inputs;
    for (const Padded& operand : operands_) inputs.push_back(operand.value);
    return graph_.add(node_.op, inputs, node_.attributes);
  }

  /// The result's one counted axis, with the shape that it has at its capacity.
  struct Target {
    std::int64_t axis;
    Value count;
    Shape shape;

    Padded of(Value value) const { return {value, axis, count}; }
  };

  std::optional<Target> target() {
    const auto is_counted = [&](const Size& size) { return graph_.is_counted(size); };
    if (std::ranges::count_if(old_shape_, is_counted) != 1) return std::nullopt;
    const auto found = std::ranges::find_if(old_shape_, is_counted);
    const std::optional<CountedSize> extent = graph_.extent_of(*found);
    if (!extent) return std::nullopt;
    Target result{found - old_shape_.begin(), extent->count, {}};
    for (const Size& size : old_shape_)
      result.shape.push_back(&size == &*found ? extent->capacity : graph_.plain(size));
    return result;
  }

  /// For a node that only repeats its work along the padded axis.
  Outcome carried() {
    const ir::Call call = graph_.old().call(node_);
    std::vector<Dims> axes;
    Outcome result;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const Padded& operand = operands_[i];
      if (ir::use_of(node_.op, i) == ir::Use::host) {
        if (operand.axis || operand.is_counted) return std::nullopt;
        axes.emplace_back();
        continue;
      }
      const std::optional<Dims> own = carried_axes(call, i, std::ssize(old_shape_));
      if (!own || (operand.axis && (*own)[*operand.axis] < 0)) return std::nullopt;
      axes.push_back(*own);
      if (operand.axis) result = {{}, (*own)[*operand.axis], operand.count};
    }
    for (std::size_t i = 0; result && i < operands_.size(); ++i) {
      for (std::int64_t axis = 0; axis < std::ssize(axes[i]); ++axis) {
        const bool is_padded = operands_[i].axis == axis;
        if (is_padded != (axes[i][axis] == result->axis) ||
            (is_padded && old_shape(i)[axis] != old_shape_[*result->axis]))
          return std::nullopt;
      }
      // Regions in the padding must name an image that exists, and should cost little.
      if (node_.op == Op::roi_align) mask(i, like(i, 0));
    }
    if (!result) return Padded{repeat()};
    result->value = repeat();
    return result;
  }

  Outcome divide() {
    Outcome result = carried();
    const double divisor = graph_.type(value(1)).scalar().value_or(0);
    if (!result || is_float(graph_.dtype(value(1))) || divisor != 0) return result;
    const Value spread = graph_.broadcast(value(1), graph_.shape(result->value));
    operands_[1].value = graph_.masked({spread, result->axis, result->count}, like(1, 1));
    result->value = repeat();
    return result;
  }

  /// Both shapes are runs that start with real elements. If the runs differ, a gather moves those.
  Outcome reshape() {
    const std::optional<Target> to = target();
    const Padded& x = operands_[0];
    if (!to || !x.axis || ir::product(old_shape(0)) != ir::product(old_shape_) ||
        graph_.type(x.value).count() != ir::product(to->shape))
      return std::nullopt;
    const std::span<const Size> from = graph_.shape(x.value);
    const std::span<const Size> shape = to->shape;
    const Size runs = ir::product(shape.first(to->axis));
    if (ir::product(from.first(*x.axis)) == runs) return to->of(graph_.reshape(x.value, to->shape));
    const auto times = [&](Value a, const Size& b) {
      return graph_.add(Op::multiply, {a, graph_.integer(b)});
    };
    const Value real_to = times(to->count, ir::product(shape.subspan(to->axis + 1)));
    const Value real_from =
        graph_.with_number(Op::maximum, times(x.count, ir::product(from.subspan(*x.axis + 1))), 1);
    const Value starts =
        graph_.add(Op::multiply, {graph_.reshape(graph_.iota(runs), {runs, 1}), real_to});
    const Value offsets =
        graph_.add(Op::add, {starts, graph_.iota(ir::product(shape.subspan(to->axis)))});
    const Value sources = graph_.add(Op::add, {times(graph_.add(Op::divide, {offsets, real_from}),
                                                     ir::product(from.subspan(*x.axis))),
                                               graph_.add(Op::modulo, {offsets, real_from})});
    const Value moved = graph_.add(Op::gather,
                                   {graph_.reshape(x.value, {ir::product(from)}),
                                    graph_.masked({sources, 1, real_to}, graph_.integer(0))},
                                   {{"axis", 0}});
    return to->of(graph_.reshape(moved, to->shape));
  }

  Outcome broadcast() {
    const std::optional<Target> to = target();
    if (!to) return std::nullopt;
    const std::int64_t axis = to->axis - (std::ssize(old_shape_) - std::ssize(old_shape(0)));
    const bool fits = operands_[0].axis
                          ? operands_[0].axis == axis && old_shape(0)[axis] == old_shape_[to->axis]
                          : axis < 0 || old_shape(0)[axis] == 1;
    return fits ? Outcome(to->of(graph_.broadcast(value(0), to->shape))) : std::nullopt;
  }

  Outcome range() {
    const std::optional<Target> to = target();
    if (!to || graph_.dtype(value(0)) != DType::int64) return std::nullopt;
    const Value steps =
        graph_.add(Op::multiply, {graph_.iota(to->shape[0]), graph_.reshape(value(2), {})});
    return to->of(graph_.add(Op::add, {steps, graph_.reshape(value(0), {})}));
  }

  /// One that takes the first of an axis, whose number follows from a count.
  Outcome slice() {
    const std::optional<Target> to = target();
    if (!to || (operands_[0].axis ? operands_[0].axis != to->axis
                                  : graph_.is_counted(old_shape(0)[to->axis])))
      return std::nullopt;
    const std::vector<ir::SliceAxis> axes = ir::slice_axes(graph_.old().call(node_));
    for (std::int64_t axis = 0; axis < std::ssize(axes); ++axis) {
      if (axes[axis].start != 0 || axes[axis].step != 1 ||
          (axis != to->axis && axes[axis].length != old_shape(0)[axis]))
        return carried();
    }
    return to->of(
        graph_.reshape(graph_.slice(value(0), to->axis, 0, to->shape[to->axis]), to->shape));
  }

  /// Joins the padded parts, and then closes the gaps.
  Outcome concat() {
    const std::int64_t axis = node_.attributes.integer("axis");
    if (Outcome result = carried()) return result;
    const std::optional<Target> to = target();
    const auto fits = [&](const Padded& part) { return part.axis.value_or(axis) == axis; };
    if (!to || to->axis != axis || !std::ranges::all_of(operands_, fits)) return std::nullopt;
    const Size& capacity = to->shape[axis];
    const Value places = graph_.iota(capacity);
    Value sources = places;
    Value end = graph_.integer(0);
    Size padded_end = 0;
    for (const Padded& part : std::span(operands_).first(operands_.size() - 1)) {
      const Size& size = graph_.shape(part.value)[axis];
      end = graph_.add(Op::add, {end, part.axis ? part.count : graph_.integer(size)});
      padded_end = padded_end + size;
      const Value gap = graph_.add(Op::subtract, {graph_.integer(padded_end), end});
      sources = graph_.add(Op::select, {graph_.add(Op::less, {places, end}), sources,
                                        graph_.add(Op::add, {places, gap})});
    }
    sources = graph_.masked({sources, 0, to->count}, graph_.integer(0));
    return to->of(graph_.add(Op::gather, {repeat(), sources}, {{"axis", axis}}));
  }

  /// Makes the indices count from the front of axes that have the sizes `limits`. Those that are
  /// out of range become so for any axis.
  Value checked(Value indices, Value limits) {
    const Value given = graph_.cast(indices, DType::int64);
    const Value from_front = graph_.add(Op::select, {graph_.with_number(Op::less, given, 0),
                                                     graph_.add(Op::add, {given, limits}), given});
    const Value fits =
        graph_.add(Op::logical_and, {graph_.add(Op::less, {graph_.integer(-1), from_front}),
                                     graph_.add(Op::less, {from_front, limits})});
    return graph_.add(Op::select, {fits, from_front, graph_.integer(INT64_MAX)});
  }

  Outcome gather() {
    const bool has_parts = node_.op == Op::gather_nd;
    const std::int64_t first = node_.attributes.integer(has_parts ? "batch_axes" : "axis");
    const std::int64_t depth = has_parts ? old_shape(1).back().number() : 1;
    Padded& x = operands_[0];
    const Shape shape = graph_.shape(x.value);
    Values limits;
    Shape amounts(2 * shape.size(), 0);
    bool is_plain = true;
    for (std::int64_t axis = first; axis < first + depth; ++axis) {
      limits.push_back(graph_.reshape(x.axis == axis ? x.count : graph_.integer(shape[axis]), {1}));
      // The padding picks position 0, so there must be one.
      if (operands_[1].axis) amounts[shape.size() + axis] = maximum(Size(1) - shape[axis], 0);
      is_plain = is_plain && x.axis != axis && amounts[shape.size() + axis] == 0;
      if (x.axis == axis) x.axis.reset();
    }
    if (!is_plain) {
      const Value all = graph_.concat(limits, 0);
      operands_[1].value = checked(value(1), has_parts ? all : graph_.reshape(all, {}));
      x.value = graph_.pad(x.value, amounts);
    }
    mask(1, like(1, 0));
    return carried();
  }

  /// The padding's updates go to a spare row.
  Outcome scatter() {
    const Padded x = operands_[0];
    const Padded rows = operands_[1];
    if (x.axis == 1 || operands_[2].axis != rows.axis ||
        (rows.axis && old_shape(1)[0] != old_shape(2)[0]))
      return std::nullopt;
    const Shape shape = graph_.shape(x.value);
    const Value fits =
        graph_.add(Op::less, {rows.value, x.axis ? x.count : graph_.integer(shape[0])});
    operands_[1].value = graph_.add(Op::select, {fits, rows.value, graph_.integer(-1)});
    mask(1, graph_.integer(shape[0]));
    if (rows.axis) operands_[0].value = graph_.pad(x.value, {0, 0, 1, 0});
    // Updates that race for the spare row do no harm.
    return Padded{graph_.reshape(graph_.slice(repeat(), 0, 0, shape[0]), shape), x.axis, x.count};
  }

  Outcome reduce() {
    if (Outcome result = carried()) return result;
    using enum ir::Reduction;
    const ir::Reduction kind = ir::reduction_of(node_.attributes);
    if (kind != sum && kind != product && kind != maximum && kind != minimum) return std::nullopt;
    mask(0, graph_.constant(ir::identity_of(kind, graph_.dtype(value(0)))));
    return Padded{repeat()};
  }

  Outcome scan() { return Padded{repeat(), operands_[0].axis, operands_[0].count}; }

  /// The padding gets the worst key, and comes after the real elements that have it too.
  Outcome sort() {
    if (Outcome result = carried()) return result;
    const std::optional<Target> to = target();
    const std::int64_t last = std::ssize(old_shape_) - 1;
    if (!to || to->axis != last || operands_[0].axis != last) return std::nullopt;
    const Size& length = old_shape(0).back();
    const Size& kept = old_shape_.back();
    if (node_.op == Op::top_k) {
      // K may not exceed the length, which the host would check.
      const SizeSources parts(graph_.old(), kept);
      const Size most = Size::decode(parts.program, Shape(parts.sources.size(), INT32_MAX)).front();
      if (kept != length && kept != minimum(length, most)) return std::nullopt;
      operands_[1].value = graph_.integer(to->shape.back());
    }
    const bool has_nan = is_float(graph_.dtype(value(0)));
    mask(0, like(0, node_.attributes.flag("descending")
                        ? (graph_.dtype(value(0)) == DType::boolean ? 0 : -HUGE_VAL)
                    : has_nan ? std::numeric_limits<double>::quiet_NaN()
                              : HUGE_VAL));
    return to->of(graph_.reshape(repeat(), to->shape));
  }

  Outcome compact() {
    const std::optional<Target> to = target();
    if (!to) return std::nullopt;
    mask(0, like(0, 0));
    operands_[1].value = graph_.integer(to->shape[0]);
    return to->of(graph_.reshape(repeat(), to->shape));
  }

  Outcome suppress() {
    const auto fits = [&](std::size_t operand) {
      return operands_[operand].axis == 1 && old_shape(operand)[1] == old_shape_[1];
    };
    if (!fits(0) || !fits(1) || (operands_.size() > 4 && !fits(4))) return std::nullopt;
    mask(1, like(1, 0));
    return Padded{repeat(), 1, operands_[1].count};
  }

  PaddedGraph& graph_;
  const Node& node_;
  const Shape& old_shape_;
  std::vector<Padded> operands_;
};

}  // namespace

std::optional<Padded> pad_node(PaddedGraph& graph, const Node& node) {
  return NodePadder(graph, node).run();
}

}  // namespace tenon::passes

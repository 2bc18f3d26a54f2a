// Exporters write a group norm as a reshape to one row for each group, and a softmax over channels
// is lowered as a transposition to rows. Either ties it to one layout. So the axes are named before
// the layout is chosen, and each back end flattens them afterwards.
#include "passes/row_axes.h"

#include <algorithm>

#include "base/elements.h"
#include "ir/primitives/reduction.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace tenon::passes {
namespace {

/// Neighbouring axes, which a row spans either all or none of.
struct AxisRun {
  Size size;
  bool is_spanned;
};

/// They alternate, and the first is not spanned. No other has size 1.
std::vector<AxisRun> runs_of(const ir::RowAxes& rows) {
  std::vector<AxisRun> runs{{1, false}};
  for (std::int64_t axis = 0; axis < std::ssize(rows.shape); ++axis) {
    if (rows.shape[axis] == 1) continue;
    const bool is_spanned = std::ranges::binary_search(rows.axes, axis);
    if (runs.back().is_spanned != is_spanned) runs.push_back({1, is_spanned});
    runs.back().size = runs.back().size * rows.shape[axis];
  }
  return runs;
}

ir::Attributes without_axes(ir::Attributes attributes) {
  for (const char* name : {"axes", "axis", "group"}) attributes.erase(name);
  return attributes;
}

ir::Attributes in_groups(const ir::Attributes& attributes, std::int64_t axis, std::int64_t group) {
  return attributes.with("axis", axis).with("group", group);
}

/// Into how many groups, fewer than its positions, an axis must be cut to complete `wanted`.
std::optional<std::int64_t> completing_groups(const Size& axis, const Size& so_far,
                                              const Size& wanted) {
  const Size groups = so_far == 0 ? Size(0) : floor_divide(wanted, so_far);
  const bool fits = axis.is_number() && groups.is_number() && groups.number() > 1 &&
                    groups.number() < axis.number() && axis.is_multiple_of(groups.number());
  return fits && so_far * groups == wanted ? std::optional(groups.number()) : std::nullopt;
}

/// The attributes with which `node` finds the same rows in a tensor of another shape, if it can.
std::optional<ir::Attributes> rows_in(const Rewriter& rewriter, const Node& node,
                                      const Shape& shape) {
  const std::vector<AxisRun> runs = runs_of(ir::row_axes(rewriter.graph().call(node)));
  ir::Attributes attributes = without_axes(node.attributes);
  Dims axes;
  auto run = runs.begin() + (runs.front().size == 1 ? 1 : 0);
  Size so_far = 1;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (run == runs.end()) return std::nullopt;
    const auto groups = completing_groups(shape[axis], so_far, run->size);
    so_far = so_far * shape[axis];
    if (run->is_spanned) {
      axes.push_back(axis);
    } else if (groups && !attributes.has("group") && ++run != runs.end()) {
      so_far = shape[axis].number() / *groups;
      attributes = in_groups(attributes, axis, so_far.number());
    }
    if (run == runs.end()) return std::nullopt;
    if (so_far != run->size) continue;
    ++run;
    so_far = 1;
  }
  return run == runs.end() && !shape.empty() ? std::optional(attributes.with("axes", axes))
                                             : std::nullopt;
}

/// Whether a scale is all ones or a shift all zeros, as in an exporter's instance norm that
/// stands for a group norm.
bool changes_nothing(const Rewriter& rewriter, const Node& node) {
  if (!rewriter.is_constant(node.inputs[1]) ||
      rewriter.dtype(node.inputs[0]) != rewriter.dtype(node.output()))
    return false;
  const double neutral = node.op == Op::multiply ? 1 : 0;
  return std::ranges::all_of(elements_of<double>(*rewriter.type(node.inputs[1]).value),
                             [&](double element) { return element == neutral; });
}

/// Whether the node scales or shifts each of the groups of [batch, groups, elements].
bool is_by_group(const Rewriter& rewriter, const Node& node) {
  if (node.op != Op::multiply && node.op != Op::add) return false;
  const Shape& shape = rewriter.shape(node.inputs[0]);
  return shape.size() == 3 && rewriter.shape(node.inputs[1]) == Shape{shape[1], 1};
}

/// Repeats a number for each group over the group's channels, which are axis 1 of `shape`.
Value by_channel(Rewriter& rewriter, Value by_group, const Shape& shape) {
  const Size& groups = rewriter.shape(by_group)[0];
  Shape list(shape.size() - 1, 1);
  list[0] = shape[1];
  return rewriter.reshape(rewriter.broadcast(by_group, {groups, floor_divide(shape[1], groups)}),
                          list);
}

bool has_channels_of(const Shape& shape, const Shape& grouped) {
  return shape.size() >= 2 && shape[0] == grouped[0] && grouped[1].is_number() && grouped[1] != 0 &&
         shape[1].is_multiple_of(grouped[1].number());
}

/// reshape(normalize(reshape(x))), perhaps with a scale and a shift for each group.
std::optional<Value> normalize_in_place(Rewriter& rewriter, const Node& reshape) {
  std::vector<const Node*> affine;
  const Node* node = rewriter.graph().producer(reshape.inputs[0]);
  for (; node != nullptr && rewriter.has_one_use(node->output()) && is_by_group(rewriter, *node);
       node = rewriter.graph().producer(node->inputs[0])) {
    if (!changes_nothing(rewriter, *node)) affine.insert(affine.begin(), node);
  }
  if (node == nullptr || node->op != Op::normalize || !rewriter.has_one_use(node->output()))
    return std::nullopt;
  const Node* before = rewriter.peek(node->inputs[0], Op::reshape);
  if (before == nullptr || !has_derived_shape(rewriter, *before) ||
      !has_derived_shape(rewriter, reshape))
    return std::nullopt;
  for (const Value like : {before->inputs[0], reshape.output()}) {
    const Shape& shape = rewriter.shape(like);
    const std::optional<ir::Attributes> attributes = rows_in(rewriter, *node, shape);
    if (!attributes || (!affine.empty() && !has_channels_of(shape, rewriter.shape(node->output()))))
      continue;
    rewriter.match(node->output(), Op::normalize);
    Value y =
        rewriter.add(Op::normalize, {rewriter.reshape(before->inputs[0], shape)}, *attributes);
    for (const Node* step : affine)
      y = rewriter.repeat(*step, {y, by_channel(rewriter, step->inputs[1], shape)});
    return rewriter.reshape(y, rewriter.shape(reshape.output()));
  }
  return std::nullopt;
}

/// transpose(softmax(transpose(x)))
std::optional<Value> softmax_in_place(Rewriter& rewriter, const Node& transpose) {
  const Node* softmax = rewriter.peek(transpose.inputs[0], Op::softmax);
  const Dims& permutation = transpose.attributes.integers("permutation");
  if (softmax == nullptr || softmax->attributes.has("axes") ||
      !rewriter.has_one_use(softmax->output()) || permutation.back() + 1 == std::ssize(permutation))
    return std::nullopt;
  rewriter.match(softmax->output(), Op::softmax);
  return rewriter.add(Op::softmax, {transposed(rewriter, softmax->inputs[0], permutation)},
                      softmax->attributes.with("axes", Dims{ir::inverse_of(permutation).back()}));
}

std::optional<Value> name_axes(Rewriter& rewriter, const Node& node) {
  if (node.op == Op::reshape) return normalize_in_place(rewriter, node);
  return node.op == Op::transpose ? softmax_in_place(rewriter, node) : std::nullopt;
}

}  // namespace

Graph name_row_axes(const Graph& graph) { return rewrite(graph, name_axes); }

Value flatten_rows(Rewriter& rewriter, const Node& node) {
  const Value x = node.inputs[0];
  const ir::Call call = rewriter.graph().call(node);
  const ir::Attributes plain = without_axes(node.attributes);
  const ir::RowAxes rows = ir::row_axes(call);
  if (!node.attributes.has("group") && rows.axes == Dims{rewriter.rank(x) - 1})
    return rewriter.add(node.op, {x}, plain);
  const auto apply = [&](Value operand, const Shape& shape, const ir::Attributes& attributes) {
    return rewriter.reshape(rewriter.add(node.op, {rewriter.reshape(operand, shape)}, attributes),
                            rewriter.shape(operand));
  };
  const std::vector<AxisRun> runs = runs_of(rows);
  Shape sizes;
  for (const AxisRun& run : runs) sizes.push_back(run.size);
  if (sizes.size() <= 2) return apply(x, {sizes[0], sizes.size() == 2 ? sizes[1] : 1}, plain);
  const ir::Attributes middle = plain.with("axes", Dims{1});
  if (sizes.size() == 3) return apply(x, sizes, middle);
  if (sizes.size() == 4 && node.op == Op::normalize && sizes[2].is_number() &&
      sizes[3].is_number() && sizes[3].number() > 0 && sizes[3].number() <= largest_group)
    return apply(x, {sizes[0], sizes[1], sizes[2] * sizes[3]},
                 in_groups(middle, 2, sizes[3].number()));
  Dims order = ir::all_axes(std::ssize(sizes));
  std::ranges::stable_partition(order, [&](std::int64_t run) { return !runs[run].is_spanned; });
  Shape matrix{1, 1};
  for (const AxisRun& run : runs)
    matrix[run.is_spanned ? 1 : 0] = matrix[run.is_spanned ? 1 : 0] * run.size;
  const Value y = apply(rewriter.transpose(rewriter.reshape(x, sizes), order), matrix, plain);
  return rewriter.reshape(rewriter.transpose(y, ir::inverse_of(order)), rewriter.shape(x));
}

}  // namespace tenon::passes

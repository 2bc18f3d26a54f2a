// Exporters write `x[:, a:b] = y` as a scatter to a list of all the rows in that box. As
// concatenations of y and slices of x, it is one pass over memory, and fuses with its neighbours.
#include <algorithm>

#include "base/elements.h"
#include "ir/primitives/scatter.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tenon::passes {
namespace {

struct BoxAxis {
  std::int64_t size, start, length;
};

/// Sees `count` rows as a tensor in which `rows` are, in order, those of a box.
std::optional<std::vector<BoxAxis>> find_box(Dims rows, std::int64_t count) {
  constexpr std::size_t most_axes = 5;
  std::vector<BoxAxis> axes;
  while (axes.size() < most_axes) {
    std::int64_t length = 1;
    while (length < std::ssize(rows) && rows[length] == rows[0] + length) ++length;
    const bool is_last = length == std::ssize(rows);
    const std::int64_t size = is_last ? count : rows[length] - rows[0];
    if (size <= 0 || count % size != 0 || std::ssize(rows) % length != 0 ||
        rows[0] % size + length > size)
      return std::nullopt;
    axes.insert(axes.begin(), {size, rows[0] % size, length});
    if (is_last) return axes;
    Dims outer;
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
      if (i % length == 0) outer.push_back(rows[i] / size);
      if (rows[i] != outer.back() * size + axes[0].start + i % length) return std::nullopt;
    }
    rows = outer;
    count /= size;
  }
  return std::nullopt;
}

std::optional<Value> assign_slice(Rewriter& rewriter, const Node& node) {
  if (node.op != Op::scatter || ir::scatter_combiner(node.attributes) ||
      !rewriter.is_constant(node.inputs[1]) || rewriter.rank(node.inputs[1]) != 1)
    return std::nullopt;
  const Shape& shape = rewriter.shape(node.inputs[0]);
  const Dims rows = elements_of<std::int64_t>(*rewriter.type(node.inputs[1]).value);
  // The scatter reports a row that is out of range.
  if (rows.empty() || shape.size() != 2 || !shape[0].is_number() || std::ranges::min(rows) < 0 ||
      std::ranges::max(rows) >= shape[0].number() ||
      rewriter.shape(node.inputs[2]) != Shape{std::ssize(rows), shape[1]})
    return std::nullopt;
  const std::optional<std::vector<BoxAxis>> box = find_box(rows, shape[0].number());
  if (!box) return std::nullopt;
  Shape whole, part, corner;
  for (const BoxAxis& axis : *box) {
    whole.emplace_back(axis.size);
    part.emplace_back(axis.length);
    corner.emplace_back(axis.start);
  }
  whole.push_back(shape[1]);
  part.push_back(shape[1]);
  return rewriter.reshape(rewriter.assign(rewriter.reshape(node.inputs[0], whole),
                                          rewriter.reshape(node.inputs[2], part), corner),
                          shape);
}

}  // namespace

Graph recognize_slice_assignment(const Graph& graph) { return rewrite(graph, assign_slice); }

}  // namespace tenon::passes

// Joint attention splits each stream's projections into queries, keys and values, and concatenates
// each kind. Concatenating first is the same, and lets the products write the result in place.
#include <algorithm>
#include <map>

#include "ir/primitives/slice.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tenon::passes {
namespace {

/// The parts of a concatenation are the same columns of each of these tensors.
struct SameColumns {
  Values sources;
  Size start, length;
};

/// The slice of columns that `part` is, but for a reshape of the axes after `axis`.
const Node* slice_behind(const Graph& graph, Value part, std::int64_t axis) {
  const Node* node = graph.producer(part);
  if (node != nullptr && node->op == Op::reshape) node = graph.producer(node->inputs[0]);
  if (node == nullptr || node->op != Op::slice) return nullptr;
  const Shape& shape = graph.shape(node->output());
  const std::int64_t last = std::ssize(shape) - 1;
  return axis < last && node->attributes.integers("axes") == Dims{last} &&
                 std::equal(shape.begin(), shape.begin() + axis + 1, graph.shape(part).begin())
             ? node
             : nullptr;
}

std::optional<SameColumns> same_columns(const Graph& graph, const Node& concat) {
  const std::int64_t axis = concat.attributes.integer("axis");
  SameColumns found;
  for (const Value part : concat.inputs) {
    const Node* slice = slice_behind(graph, part, axis);
    if (slice == nullptr) return std::nullopt;
    const auto [start, step, length] = ir::slice_axes(graph.call(*slice)).back();
    if (!start || !length || step != Size(1) || !start->is_number() || !length->is_number())
      return std::nullopt;
    if (found.sources.empty()) found = {{}, *start, *length};
    found.sources.push_back(slice->inputs[0]);
    Shape shape = graph.shape(slice->inputs[0]);
    shape[axis] = graph.shape(found.sources[0])[axis];
    if (*start != found.start || *length != found.length || shape != graph.shape(found.sources[0]))
      return std::nullopt;
  }
  return found;
}

}  // namespace

Graph concat_before_split(const Graph& graph) {
  // By the axis and the sources: how many of their columns are concatenated.
  std::map<Dims, std::int64_t> covered;
  std::map<const Node*, Dims> keys;
  for (const Node& node : graph.nodes()) {
    const auto columns = node.op == Op::concat ? same_columns(graph, node) : std::nullopt;
    if (!columns) continue;
    Dims& key = keys[&node] = {node.attributes.integer("axis")};
    for (const Value source : columns->sources) key.push_back(source.id);
    covered[key] += columns->length.number();
  }
  return translate(graph, [&](Rewriter& rewriter, const Node& old, const Values& inputs) {
    Values results = rewriter.add_node(old.op, inputs, old.attributes);
    const Node* node = keys.contains(&old) ? rewriter.peek(results[0], Op::concat) : nullptr;
    const auto columns = node != nullptr ? same_columns(rewriter.graph(), *node) : std::nullopt;
    if (!columns || rewriter.shape(columns->sources[0]).back() != covered[keys[&old]])
      return results;
    const Value whole = rewriter.repeat(*node, columns->sources);
    const Value part = rewriter.slice(whole, rewriter.rank(whole) - 1, columns->start,
                                      columns->start + columns->length);
    return Values{rewriter.reshape(part, rewriter.shape(results[0]))};
  });
}

}  // namespace tenon::passes

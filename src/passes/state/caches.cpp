#include "passes/state/caches.h"

#include <algorithm>

#include "base/elements.h"
#include "ir/primitives/control.h"
#include "ir/state/update.h"
#include "passes/rewriter.h"

namespace tenon::passes {
namespace {

bool changes_width(const Graph& graph, const Node* node) {
  return node != nullptr && node->op == Op::cast && is_float(graph.dtype(node->output())) &&
         is_float(graph.dtype(node->inputs[0]));
}

Shape without_ones(Shape shape) {
  std::erase(shape, Size(1));
  return shape;
}

/// A reshape that moves axes of size 1, as a transposition of a single head becomes; or that only
/// says that some axes have the sizes of the fresh elements'.
bool keeps_axes(const Graph& graph, const Node* node) {
  return node != nullptr && node->op == Op::reshape &&
         std::ranges::equal(without_ones(graph.shape(node->inputs[0])),
                            without_ones(graph.shape(node->output())), ir::may_equal);
}

/// Where an axis of `from` is in `to`, if they differ only in axes of size 1.
std::optional<std::int64_t> moved_axis(const Shape& from, std::int64_t axis, const Shape& to) {
  if (from[axis] == 1) return from == to ? std::optional(axis) : std::nullopt;
  std::int64_t before = std::ssize(without_ones({from.begin(), from.begin() + axis}));
  for (std::int64_t i = 0; i < std::ssize(to); ++i) {
    if (to[i] != 1 && before-- == 0) return to[i] == from[axis] ? std::optional(i) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<Cache> find_written(const Graph& graph, const std::vector<int>& uses, Value input,
                                  Value output, const Node& write) {
  const std::int64_t own_axis = write.attributes.integer("axis");
  Value past = write.inputs[0];
  while (uses[past.id] == 1 &&
         (changes_width(graph, graph.producer(past)) ||
          (write.op == Op::concat && keeps_axes(graph, graph.producer(past)))))
    past = graph.producer(past)->inputs[0];
  if (past != input) return std::nullopt;
  const auto axis = moved_axis(graph.shape(write.inputs[0]), own_axis, graph.shape(input));
  if (!axis || graph.rank(output) != graph.rank(input) ||
      moved_axis(graph.shape(write.output()), own_axis, graph.shape(output)) != axis)
    return std::nullopt;
  const Size& length = graph.shape(input)[*axis];
  Cache cache{&write, *axis, graph.dtype(write.output()), !length.is_number(), {length}};
  if (write.op == Op::concat) {
    cache.lengths.push_back(graph.shape(write.output())[own_axis]);
    return cache.grows ? std::optional(cache) : std::nullopt;
  }
  cache.grows = cache.grows && write.inputs.size() > ir::update_size_operand;
  cache.given_lengths = {write.inputs.back()};
  return cache;
}

/// As in a merged decoder, whose first run makes the cache, and whose later ones add to it.
std::optional<Cache> find_branched(const Graph& graph, Value input, Value output,
                                   const Node& branch) {
  const std::size_t operand = std::ranges::find(branch.inputs, input) - branch.inputs.begin();
  const std::size_t result = std::ranges::find(branch.outputs, output) - branch.outputs.begin();
  if (operand == 0 || operand == branch.inputs.size()) return std::nullopt;
  std::optional<Cache> cache;
  std::vector<Shape> replacements;
  for (const auto& [name, body] : ir::bodies_of(branch.attributes)) {
    const Value taken = body->inputs()[operand - 1].value, given = body->outputs()[result].value;
    const std::vector<int> uses = count_uses(*body);
    if (uses[taken.id] == 0) {
      if (!std::ranges::equal(body->shape(taken), body->shape(given), ir::may_equal))
        return std::nullopt;
      replacements.push_back(body->shape(given));
      continue;
    }
    const std::optional<Cache> own = find_cache(*body, uses, taken, given);
    if (!own || !own->grows || (cache && cache->axis != own->axis)) return std::nullopt;
    if (!cache) cache = Cache{&branch, own->axis, own->dtype, true, {}, {}, operand - 1, result};
    std::ranges::copy(own->lengths, std::back_inserter(cache->lengths));
    std::ranges::copy(own->given_lengths, std::back_inserter(cache->given_lengths));
  }
  if (!cache || graph.shape(input)[cache->axis].is_number()) return std::nullopt;
  cache->lengths.push_back(graph.shape(input)[cache->axis]);
  cache->given_lengths.push_back(branch.output());
  for (const Shape& shape : replacements) cache->lengths.push_back(shape[cache->axis]);
  return cache;
}

}  // namespace

std::optional<Cache> find_cache(const Graph& graph, const std::vector<int>& uses, Value input,
                                Value output) {
  Value written = output;
  while (changes_width(graph, graph.producer(written)) ||
         keeps_axes(graph, graph.producer(written)))
    written = graph.producer(written)->inputs[0];
  const Node* write = graph.producer(written);
  if (write == nullptr || uses[input.id] != 1) return std::nullopt;
  if (write->op == Op::concat && write->inputs.size() == 2)
    return find_written(graph, uses, input, output, *write);
  if (graph.shape(written) != graph.shape(output)) return std::nullopt;
  if (write->op == Op::branch) return find_branched(graph, input, written, *write);
  if (write->op == Op::update) return find_written(graph, uses, input, output, *write);
  return std::nullopt;
}

}  // namespace tenon::passes

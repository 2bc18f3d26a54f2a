#include "onnx/operators/index_grid.h"

#include <algorithm>

#include "base/elements.h"
#include "ir/primitives/slice.h"

namespace tenon::onnx {
namespace {

std::optional<Size> start_of_constant(const Tensor& list, const Size& size) {
  const Dims positions = elements_of<std::int64_t>(list);
  if (positions.empty() || !size.is_number() || positions[0] < 0 ||
      positions[0] > size.number() - std::ssize(positions))
    return std::nullopt;
  for (std::int64_t i = 1; i < std::ssize(positions); ++i) {
    if (positions[i] != positions[0] + i) return std::nullopt;
  }
  return positions[0];
}

/// The first element of `list`, if it counts upwards and is sure to stay below `size`.
std::optional<Size> start_of_run(const Builder& builder, Value list, const Size& size) {
  if (builder.is_constant(list)) return start_of_constant(builder.type(list).value.value(), size);
  const ir::Node* node = builder.graph().producer(list);
  if (node == nullptr) return std::nullopt;
  if (node->op == Op::reshape) return start_of_run(builder, node->inputs[0], size);
  if (node->op == Op::range) {
    const bool is_whole = builder.type(node->inputs[0]).scalar() == 0.0 &&
                          builder.type(node->inputs[2]).scalar() == 1.0 &&
                          builder.shape(list)[0] == size;
    return is_whole ? std::optional<Size>(0) : std::nullopt;
  }
  if (node->op != Op::slice || builder.rank(list) != 1) return std::nullopt;
  const auto [start, step, length] = ir::slice_axes(builder.graph().call(*node))[0];
  const std::optional<Size> first = start_of_run(builder, node->inputs[0], size);
  if (!first || !start || !length || step != Size(1)) return std::nullopt;
  return *first + *start;
}

}  // namespace

std::vector<Array> index_grid(Array indices) {
  Builder& builder = indices.builder();
  const std::int64_t depth = indices.size(-1).number();
  const ir::Node* stack = builder.graph().producer(indices);
  const bool is_stacked =
      stack != nullptr && stack->op == Op::concat && std::ssize(stack->inputs) == depth &&
      stack->attributes.integer("axis") == indices.rank() - 1 &&
      std::ranges::all_of(stack->inputs, [&](Value x) { return builder.shape(x).back() == 1; });
  std::vector<Array> grid;
  for (std::int64_t axis = 0; axis < depth; ++axis) {
    grid.push_back(is_stacked ? unrepeated(Array(builder, stack->inputs[axis])).at(-1, 0)
                              : indices.at(-1, axis));
  }
  return grid;
}

std::optional<Array> assign_box(Array x, const std::vector<Array>& grid, const Shape& places,
                                Array updates) {
  Shape corner, box = x.shape(), expected = places;
  expected.insert(expected.end(), box.begin() + std::ssize(grid), box.end());
  if (!std::ranges::equal(expected, updates.shape(), ir::may_equal)) return std::nullopt;
  // Each list must go along the next axis of the places that is not 1.
  std::int64_t next = 0;
  for (const Array& list : grid) {
    const std::optional<Size> start = start_of_run(x.builder(), list, box[corner.size()]);
    if (!start) return std::nullopt;
    if (list.count() != 1) {
      while (next < std::ssize(places) && places[next] == 1) ++next;
      if (next == std::ssize(places) || list.size(next) != list.count() ||
          places[next++] != list.count())
        return std::nullopt;
    }
    box[corner.size()] = list.count();
    corner.push_back(*start);
  }
  if (ir::product(std::span(places).subspan(next)) != 1) return std::nullopt;
  return Array(x.builder(), x.builder().assign(x, updates.reshape(box), corner));
}

}  // namespace tenon::onnx

#include "passes/fusion/strided_view.h"

#include "ir/primitives/slice.h"

namespace tenon::passes {
namespace {

using ir::Op;
using ir::Shape;
using ir::Size;

Strided dense(const Shape& shape, const Size& offset = 0) {
  Strided view{offset, shape, Shape(shape.size(), 1)};
  for (std::size_t axis = shape.size(); axis > 1; --axis)
    view.strides[axis - 2] = view.strides[axis - 1] * shape[axis - 1];
  return view;
}

Strided transposed(const Strided& view, const Dims& permutation) {
  Strided result{view.offset, {}, {}};
  for (const std::int64_t axis : permutation) {
    result.shape.push_back(view.shape[axis]);
    result.strides.push_back(view.strides[axis]);
  }
  return result;
}

std::optional<Strided> sliced(Strided view, const ir::Call& call, const Shape& shape) {
  const std::vector<ir::SliceAxis> axes = ir::slice_axes(call);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const auto& [start, step, length] = axes[axis];
    if (!start || !step || step->number() < 0) return std::nullopt;
    view.offset = view.offset + *start * view.strides[axis];
    view.strides[axis] = view.strides[axis] * *step;
  }
  view.shape = shape;
  return view;
}

Strided broadcasted(const Strided& view, const Shape& shape) {
  Strided result{view.offset, shape, Shape(shape.size(), 0)};
  const std::size_t added = shape.size() - view.shape.size();
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    // A symbolic size may turn out to be 1, so its stride is anyone's guess.
    if (view.shape[axis] != 1)
      result.strides[added + axis] =
          view.shape[axis] == shape[added + axis] ? view.strides[axis] : Size::fresh();
  }
  return result;
}

std::optional<Strided> follow(const Strided& view, const ir::Node& node, const TypeOf& type_of) {
  const Shape& shape = type_of(node.output()).shape;
  if (node.op == Op::reshape) return reshaped(view, shape);
  if (node.op == Op::transpose) return transposed(view, node.attributes.integers("permutation"));
  if (node.op == Op::broadcast) return broadcasted(view, shape);
  ir::Call call{node.op, node.attributes, {}};
  for (const ir::Value input : node.inputs) call.inputs.push_back(&type_of(input));
  return sliced(view, call, shape);
}

}  // namespace

std::optional<Strided> reshaped(const Strided& view, const Shape& shape) {
  if (ir::product(view.shape) == 0) return dense(shape, view.offset);
  // From the last axis on, each run of contiguous old axes must be shared out among new axes.
  Strided result{view.offset, shape, Shape(shape.size(), 1)};
  std::size_t next = shape.size();
  for (std::size_t axis = view.shape.size(); axis > 0;) {
    if (view.shape[--axis] == 1) continue;
    const Size stride = view.strides[axis];
    Size run = view.shape[axis];
    for (; axis > 0 && (view.shape[axis - 1] == 1 || view.strides[axis - 1] == stride * run);
         --axis)
      run = run * view.shape[axis - 1];
    for (Size taken = 1; taken != run; taken = taken * shape[next]) {
      if (next == 0) return std::nullopt;
      result.strides[--next] = stride * taken;
    }
  }
  return ir::product(std::span(shape).first(next)) == 1 ? std::optional(result) : std::nullopt;
}

std::vector<ReshapeSegment> reshape_segments(const Shape& from, const Shape& to) {
  const auto varying = [](const Shape& shape) {
    Dims axes;
    for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] != 1) axes.push_back(axis);
    }
    return axes;
  };
  ReshapeSegment rest{varying(from), varying(to)};
  const auto split_last = [&]() -> std::optional<ReshapeSegment> {
    Size from_count = 1;
    for (std::size_t i = rest.from.size(); i-- > 1;) {
      from_count = from_count * from[rest.from[i]];
      Size to_count = 1;
      for (std::size_t j = rest.to.size(); j-- > 1;) {
        to_count = to_count * to[rest.to[j]];
        if (to_count != from_count) continue;
        ReshapeSegment last{{rest.from.begin() + i, rest.from.end()},
                            {rest.to.begin() + j, rest.to.end()}};
        rest.from.resize(i);
        rest.to.resize(j);
        return last;
      }
    }
    return std::nullopt;
  };
  std::vector<ReshapeSegment> segments;
  while (std::optional<ReshapeSegment> last = split_last()) segments.push_back(*std::move(last));
  segments.push_back(rest);
  return segments;
}

std::optional<Strided> resolve(const ViewChain& chain, const TypeOf& type_of) {
  std::optional<Strided> view = dense(type_of(chain.base).shape);
  for (const ir::Node* node : chain.nodes) {
    if (view) view = follow(*view, *node, type_of);
  }
  return view;
}

ViewChain find_view(const ir::Graph& graph, ir::Value value,
                    const std::function<bool(const Strided&)>& accepts) {
  constexpr std::size_t longest = 8;
  ViewChain best{value, {}};
  for (ViewChain chain = best; chain.nodes.size() < longest;) {
    const ir::Node* node = graph.producer(chain.base);
    if (node == nullptr || (node->op != Op::reshape && node->op != Op::transpose &&
                            node->op != Op::slice && node->op != Op::broadcast))
      break;
    chain.base = node->inputs[0];
    chain.nodes.insert(chain.nodes.begin(), node);
    const std::optional<Strided> view =
        resolve(chain, [&](ir::Value part) -> const ir::Type& { return graph.type(part); });
    if (view && accepts(*view)) best = chain;
  }
  return best;
}

}  // namespace tenon::passes

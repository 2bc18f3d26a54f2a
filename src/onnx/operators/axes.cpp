// Axes that are given at run time. They come down to shape arithmetic. If even their number is
// unknown, so is the result's rank.
#include "base/elements.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

Pattern of_ranks(DType dtype, std::int64_t least, std::int64_t most) {
  Pattern pattern{Form::any_rank, dtype, {}};
  for (std::int64_t rank = least; rank <= most; ++rank) pattern.layouts[rank] = Dims(rank, -1);
  return pattern;
}

}  // namespace

Array checked_indices(Array indices, const Size& size) {
  return iota(indices.builder(), size).gather(indices);
}

Array unrepeated(Array x) {
  Builder& builder = x.builder();
  const auto source = [&](Value value, Op op) {
    const ir::Node* node = builder.graph().producer(value);
    return node != nullptr && node->op == op ? Array(builder, node->inputs[0])
                                             : Array(builder, value);
  };
  const Array repeated = source(x, Op::reshape);
  const Array once(builder, builder.with_rank(source(repeated, Op::broadcast), repeated.rank()));
  // The reshape may only add and drop axes of size 1.
  Shape shape(x.rank(), 1);
  std::int64_t axis = 0;
  for (std::int64_t from = 0; from < repeated.rank(); ++from) {
    if (repeated.size(from) == 1) continue;
    while (axis < x.rank() && x.size(axis) == 1) ++axis;
    if (axis == x.rank() || x.size(axis) != repeated.size(from) ||
        (once.size(from) != 1 && once.size(from) != x.size(axis)))
      return x;
    shape[axis++] = once.size(from);
  }
  return shape == x.shape() || x.count() != repeated.count() ? x : once.reshape(shape);
}

Array spread_over_axes(Array values, Array axes, std::int64_t rank, Array fill) {
  return fill.broadcast({rank}).scatter(checked_indices(axes, rank), values.cast(fill.dtype()));
}

Array axis_mask(Array axes, std::int64_t rank) {
  return spread_over_axes(axes.like(1).broadcast(axes.shape()), axes, rank, axes.like(0)) > 0;
}

Array sizes_without(Array sizes, Array mask, const Size& dropped) {
  return sizes.gather(mask.sort().slice(0, 0, sizes.count() - dropped));
}

Item without_axes(Array x, Array mask, std::int64_t least_rank, std::int64_t most_rank) {
  const Pattern pattern = of_ranks(x.dtype(), least_rank, most_rank);
  const Item packed = widen(x, pattern);
  const Array kept =
      concat({filled(x.builder(), {packed_rank - x.rank()}, 0, DType::boolean), !mask}, 0);
  return unpack(pattern, packed.elements(),
                where(kept, packed.shapes().flat(), -1).gather(kept.sort()));
}

Item with_new_axes(Array x, Array axes) {
  Builder& builder = x.builder();
  const Pattern pattern = of_ranks(x.dtype(), x.rank(), packed_rank);
  const Item packed = widen(x, pattern);
  // Packed sizes end at the last place, so axes that count from the end need no rank.
  const Size rank = axes.count() + x.rank();
  const Array is_new = axis_mask(checked_indices(axes, rank) - rank, packed_rank);
  const Array is_used = iota(builder, packed_rank) >= Size(packed_rank) - rank;
  const Array is_old = (is_used & !is_new).cast(DType::int64);
  const Array sizes =
      concat({integers(builder, {1}), x.sizes()}, 0).gather(is_old.apply(Op::scan) * is_old);
  return unpack(pattern, packed.elements(), where(is_used, sizes, -1));
}

Array around_axis(Array x, Array axis) {
  if (const std::optional<Tensor>& known = axis.type().value; known && known->size() == 1) {
    const std::int64_t at = from_front(elements_of<std::int64_t>(*known)[0], x.rank());
    return x.reshape({flattened(x.shape(), at)[0], x.size(at), flattened(x.shape(), at + 1)[1]});
  }
  const Array at = checked_indices(axis.scalar(), x.rank());
  const Array axes = iota(x.builder(), x.rank());
  const Array parts = stack({axes<at, axes.equals(at), axes> at}, 0);
  return x.reshape_to(where(parts, x.sizes(), 1).reduce("product", {1}));
}

}  // namespace tenon::onnx

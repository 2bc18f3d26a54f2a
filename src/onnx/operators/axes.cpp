// Axes that are given at run time. Their number is known, and so is every rank, so they come down
// to shape arithmetic.
#include "base/elements.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {

Array checked_indices(Array indices, const Size& size) {
  return iota(indices.builder(), size).gather(indices);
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

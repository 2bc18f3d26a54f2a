// A convolution in the middle of an expression. It is very slow, and for results that are seldom
// needed, so its code is kept short.
#include "cuda/codegen/emitter.h"
#include "ir/builder.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {

std::string emit_convolution(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const ir::Value x = node.inputs[0], filter = node.inputs[1];
  const std::int64_t last = emitter.graph().rank(x) - 1;
  if (position.width > 1 && position.lane_axis != last)
    return emitter.lane_by_lane(node.output(), position);
  const std::vector<ir::WindowAxis> axes = ir::window_axes(emitter.graph().call(node));
  const DType dtype = emitter.graph().dtype(node.output());
  std::string sums = emitter.lanes(dtype, position.width, "0");
  const std::string depth = writer.new_name();
  writer.line("#pragma unroll 1");
  writer.open(fmt::format("for (Index {0} = 0; {0} < {1}; ++{0})", depth,
                          writer.dims(filter, 1, last + 1)));
  std::vector<std::string> in_filter(last + 1, "0");
  Dims depth_axes = ir::all_axes(last + 1);
  depth_axes.erase(depth_axes.begin());
  emitter.unflatten(filter, depth_axes, depth, in_filter);
  std::vector<std::string> in_image = in_filter;
  in_image[0] = position.coordinates[0];
  in_filter[0] = position.coordinates[last];
  std::string is_inside = "true";
  for (std::int64_t axis = 1; axis < last; ++axis) {
    const ir::WindowAxis& window = axes[axis - 1];
    in_image[axis] =
        writer.let(fmt::format("{} * {} + {} * {} - {}", position.coordinates[axis], window.stride,
                               in_filter[axis], window.dilation, window.before.number()));
    is_inside += fmt::format(" && inside({}, {})", in_image[axis], writer.dim(x, axis));
  }
  writer.line("if (!({})) continue;", is_inside);
  const std::string element = emitter.emit(x, {in_image});
  const std::string weights = emitter.emit(filter, position.at(in_filter, 0));
  emitter.assign(sums, dtype, position.width,
                 fmt::format("{}[i] + {}[0] * {}[i]", sums, element, weights));
  writer.close();
  return sums;
}

}  // namespace tenon::cuda

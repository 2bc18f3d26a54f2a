#include <algorithm>

#include "base/elements.h"
#include "cuda/codegen/emitter.h"
#include "ir/primitives/reduction.h"
#include "ir/primitives/resize.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {
namespace {

std::string window_size(KernelWriter& writer, const ir::Node& node, std::size_t axis,
                        ir::Size ir::WindowAxis::*member) {
  return writer.size(ir::window_axes(writer.graph().call(node))[axis].*member,
                     [&node, axis, member](const StepContext& step) {
                       return ir::window_axes(step.sizing.call(node))[axis].*member;
                     });
}

/// Opens a loop, and returns its counter.
std::string open_loop(KernelWriter& writer, const std::string& count, std::int64_t unrolled) {
  std::string counter = writer.new_name();
  writer.line("#pragma unroll {}", unrolled);
  writer.open(fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", counter, count));
  return counter;
}

std::string open_loop(KernelWriter& writer, std::int64_t count) {
  constexpr std::int64_t most_unrolled = 5;
  return open_loop(writer, std::to_string(count), count <= most_unrolled ? count : 1);
}

/// The sources or the weights of ir::resize_taps(), which the plan uploads.
std::string tap_table(KernelWriter& writer, const ir::Node& node, std::size_t which, DType dtype) {
  return writer.pointer(storage_type(dtype), [&node, which, dtype](StepContext& step) {
    const ir::ResizeTaps taps = ir::resize_taps(step.sizing.call(node), which);
    const Dims shape{std::ssize(taps.sources)};
    return step.upload(is_float(dtype) ? make_tensor(dtype, shape, taps.weights)
                                       : make_tensor(dtype, shape, taps.sources));
  });
}

}  // namespace

std::string window_axis_text(KernelWriter& writer, const ir::Node& node, std::size_t axis) {
  using ir::WindowAxis;
  const WindowAxis window = ir::window_axes(writer.graph().call(node))[axis];
  const auto size = [&](ir::Size WindowAxis::*member) {
    return window_size(writer, node, axis, member);
  };
  return fmt::format("{{{}, {}, {}, {}, {}, {}}}", size(&WindowAxis::input),
                     size(&WindowAxis::output), size(&WindowAxis::taps), window.stride,
                     window.dilation, size(&WindowAxis::before));
}

std::string emit_pool(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const ir::Value x = node.inputs[0];
  const std::vector<ir::WindowAxis> axes = ir::window_axes(emitter.graph().call(node));
  if (position.width > 1 && position.lane_axis >= 1 && position.lane_axis <= std::ssize(axes))
    return emitter.lane_by_lane(node.output(), position);
  const ir::PoolKind kind = ir::pool_kind(node.attributes);
  const bool maximum = kind == ir::PoolKind::maximum;
  const DType dtype = emitter.graph().dtype(x);
  std::string total = emitter.lanes(
      dtype, position.width,
      literal(ir::identity_of(maximum ? ir::Reduction::maximum : ir::Reduction::sum, dtype)));
  const std::string count = writer.new_name();
  writer.line("int {} = 0;", count);
  std::vector<std::string> coordinates = position.coordinates;
  std::string in_image = "true";
  std::string in_padding = "true";
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const std::string tap = open_loop(writer, axes[axis].taps.number());
    const std::string size = writer.dim(x, static_cast<std::int64_t>(axis) + 1);
    const std::string at = writer.let(
        fmt::format("{} * {} + {} * {} - {}", coordinates[axis + 1], axes[axis].stride, tap,
                    axes[axis].dilation, window_size(writer, node, axis, &ir::WindowAxis::before)));
    in_image += fmt::format(" && inside({}, {})", at, size);
    in_padding += fmt::format(" && {} < {} + {}", at, size,
                              window_size(writer, node, axis, &ir::WindowAxis::after));
    // Loading from the edge instead of branching lets the loads of all taps go out together.
    coordinates[axis + 1] = writer.let(fmt::format("edge_source({}, {})", at, size));
  }
  writer.line("{} += {};", count, kind == ir::PoolKind::padded_mean ? in_padding : in_image);
  const std::string values = emitter.emit(x, position.at(coordinates, position.lane_axis));
  emitter.assign(total, dtype, position.width,
                 fmt::format("{0} ? op::{1}({2}[i], {3}[i]) : {2}[i]", in_image,
                             maximum ? "maximum" : "add", total, values));
  for (std::size_t axis = 0; axis < axes.size(); ++axis) writer.close();
  return maximum || kind == ir::PoolKind::sum
             ? total
             : emitter.lanes(dtype, position.width, fmt::format("{}[i] / {}", total, count));
}

std::string emit_resize(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const Dims& axes = node.attributes.integers("axes");
  if (position.width > 1 && std::ranges::count(axes, position.lane_axis) > 0)
    return emitter.lane_by_lane(node.output(), position);
  const DType dtype = emitter.graph().dtype(node.inputs[0]);
  const std::optional<std::int64_t> fixed_taps = ir::resize_width(node.attributes);
  const bool weighted = fixed_taps != 1 || node.inputs.size() > 2;
  std::string total = emitter.lanes(dtype, position.width, "0");
  std::vector<std::string> coordinates = position.coordinates;
  std::string weight = "1";
  for (std::size_t which = 0; which < axes.size(); ++which) {
    const std::string taps = writer.size(fixed_taps, [&node, which](const StepContext& step) {
      return ir::resize_taps(step.sizing.call(node), which).width;
    });
    const std::string tap =
        fixed_taps ? open_loop(writer, *fixed_taps) : open_loop(writer, taps, 1);
    const std::string entry =
        writer.let(fmt::format("{} * {} + {}", coordinates[axes[which]], taps, tap));
    coordinates[axes[which]] =
        writer.let(fmt::format("*({} + {})", tap_table(writer, node, which, DType::int32), entry));
    if (weighted)
      weight += fmt::format(
          " * {}[{}]",
          tap_table(writer, node, which, dtype == DType::float64 ? dtype : DType::float32), entry);
  }
  const std::string values =
      emitter.emit(node.inputs[0], position.at(coordinates, position.lane_axis));
  if (!weighted) {
    emitter.assign(total, dtype, position.width, values + "[i]");
  } else {
    // A tap of weight 0 must not bring in an infinity or a NaN.
    writer.open(
        fmt::format("if (const {} weight = {}; weight != 0)", register_type(dtype), weight));
    emitter.assign(total, dtype, position.width,
                   fmt::format("{}[i] + weight * {}[i]", total, values));
    writer.close();
  }
  for (std::size_t which = 0; which < axes.size(); ++which) writer.close();
  return total;
}

}  // namespace tenon::cuda

#include <algorithm>

#include "base/elements.h"
#include "base/strided.h"
#include "cuda/codegen/emitter.h"
#include "ir/builder.h"
#include "ir/primitives/reduction.h"
#include "ir/primitives/signal/resize.h"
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
  constexpr std::int64_t most_unrolled = 9;
  return open_loop(writer, std::to_string(count), count <= most_unrolled ? count : 4);
}

const ir::ResizeTaps& taps_of(const StepContext& step, const ir::Node& node, std::size_t which) {
  const std::size_t place = std::ranges::find(step.group.nodes, &node) - step.group.nodes.begin();
  return step.once(place * ir::max_rank + which,
                   [&] { return ir::resize_taps(step.sizing.call(node), which); });
}

/// The sources or the weights of ir::resize_taps(), which the plan uploads. Those of one tap are
/// together, so that neighbouring positions read them as a vector.
std::string tap_table(KernelWriter& writer, const ir::Node& node, std::size_t which, DType dtype) {
  return writer.pointer(storage_type(dtype), [&node, which, dtype](StepContext& step) {
    const ir::ResizeTaps& taps = taps_of(step, node, which);
    const Dims shape{taps.width, std::ssize(taps.sources) / taps.width};
    const Tensor by_position = is_float(dtype) ? make_tensor(dtype, shape, taps.weights)
                                               : make_tensor(dtype, shape, taps.sources);
    const Tensor by_tap(dtype, shape);
    gather_strided(by_position.data(), {1, taps.width}, by_tap);
    return step.upload(by_tap);
  });
}

/// Names of lanes, which differ only along the axis that the position's lanes lie on.
struct ResizeTap {
  std::string sources, weights;
};

/// Opens the loop over the taps of one of the axes.
ResizeTap open_taps(Emitter& emitter, const ir::Node& node, std::size_t which,
                    const Position& position) {
  KernelWriter& writer = emitter.writer();
  const std::int64_t axis = node.attributes.integers("axes")[which];
  const std::optional<std::int64_t> fixed_taps = ir::resize_width(node.attributes);
  const std::string taps = writer.size(fixed_taps, [&node, which](const StepContext& step) {
    return taps_of(step, node, which).width;
  });
  const std::string tap = fixed_taps ? open_loop(writer, *fixed_taps) : open_loop(writer, taps, 2);
  const std::string entry = writer.let(fmt::format(
      "{} * {} + {}", tap, writer.dim(node.output(), axis), position.coordinates[axis]));
  const auto load = [&](DType dtype) {
    std::string name = writer.new_name();
    writer.line("const auto {} = load<{}>({} + {});", name,
                position.runs_along(axis) ? position.width : 1,
                tap_table(writer, node, which, dtype), entry);
    return name;
  };
  const bool is_weighted = fixed_taps != 1 || node.inputs.size() > 2;
  const bool is_double = emitter.graph().dtype(node.inputs[0]) == DType::float64;
  return {load(DType::int32), is_weighted ? load(is_double ? DType::float64 : DType::float32) : ""};
}

/// The elements of x whose coordinates along the position's lanes are `sources`.
std::string emit_scattered(Emitter& emitter, ir::Value x, const Position& position,
                           const std::string& sources) {
  KernelWriter& writer = emitter.writer();
  std::string result = emitter.lanes(emitter.graph().dtype(x), position.width, "0");
  const std::string lane = open_loop(writer, std::to_string(position.width), position.width);
  Position single{position.coordinates};
  single.coordinates[position.lane_axis] = fmt::format("Index({}[{}])", sources, lane);
  writer.line("{}[{}] = {}[0];", result, lane, emitter.emit(x, single));
  writer.close();
  return result;
}

bool is_passed_through(const ir::WindowAxis& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
}

struct PoolTap {
  Position source;
  /// Conditions: that the tap is in the image, and that it is not past the padding.
  std::string in_image = "true", in_padding = "true";
};

/// Writes the loops over a window, and lets `write_body` fill them.
void for_each_pool_tap(KernelWriter& writer, const ir::Node& node, const Position& position,
                       const std::function<void(const PoolTap&)>& write_body) {
  const std::vector<ir::WindowAxis> axes = ir::window_axes(writer.graph().call(node));
  PoolTap tap{position.at(position.coordinates, position.lane_axis)};
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (is_passed_through(axes[axis])) continue;
    const std::string number = open_loop(writer, axes[axis].taps.number());
    const std::string size = writer.dim(node.inputs[0], static_cast<std::int64_t>(axis) + 1);
    const std::string at = writer.let(fmt::format(
        "{} * {} + {} * {} - {}", position.coordinates[axis + 1], axes[axis].stride, number,
        axes[axis].dilation, window_size(writer, node, axis, &ir::WindowAxis::before)));
    tap.in_image += fmt::format(" && inside({}, {})", at, size);
    tap.in_padding += fmt::format(" && {} < {} + {}", at, size,
                                  window_size(writer, node, axis, &ir::WindowAxis::after));
    // Loading from the edge instead of branching lets the loads of all taps go out together.
    tap.source.coordinates[axis + 1] = writer.let(fmt::format("edge_source({}, {})", at, size));
  }
  write_body(tap);
  for (const ir::WindowAxis& axis : axes) {
    if (!is_passed_through(axis)) writer.close();
  }
}

std::string emit_largest(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const ir::Value x = node.inputs[0];
  const DType dtype = emitter.graph().dtype(x);
  const std::string largest = writer.new_name();
  std::string result = writer.new_name();
  writer.line("Largest<{}, {}> {}({});", storage_type(dtype), position.width, largest,
              literal(ir::identity_of(ir::Reduction::maximum, dtype)));
  for_each_pool_tap(writer, node, position, [&](const PoolTap& tap) {
    writer.line("{}.take({}, {});", largest, emitter.address_of(x, tap.source), tap.in_image);
  });
  writer.line("const auto {} = {}.lanes();", result, largest);
  return result;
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
  if (position.width > 1 && position.lane_axis >= 1 && position.lane_axis <= std::ssize(axes) &&
      !is_passed_through(axes[position.lane_axis - 1]))
    return emitter.lane_by_lane(node.output(), position);
  const ir::PoolKind kind = ir::pool_kind(node.attributes);
  const bool maximum = kind == ir::PoolKind::maximum;
  if (maximum && emitter.is_vector_in_memory(x, position))
    return emit_largest(emitter, node, position);
  const DType dtype = emitter.graph().dtype(x);
  std::string total = emitter.lanes(
      dtype, position.width,
      literal(ir::identity_of(maximum ? ir::Reduction::maximum : ir::Reduction::sum, dtype)));
  const std::string count = writer.new_name();
  writer.line("int {} = 0;", count);
  for_each_pool_tap(writer, node, position, [&](const PoolTap& tap) {
    writer.line("{} += {};", count,
                kind == ir::PoolKind::padded_mean ? tap.in_padding : tap.in_image);
    emitter.assign(total, dtype, position.width,
                   fmt::format("{0} ? op::{1}({2}[i], {3}[i]) : {2}[i]", tap.in_image,
                               maximum ? "maximum" : "add", total, emitter.emit(x, tap.source)));
  });
  if (maximum || kind == ir::PoolKind::sum) return total;
  // A division for each lane would cost more than a small window's taps.
  return emitter.lanes(dtype, position.width,
                       is_half(dtype) ? fmt::format("{}[i] * __fdividef(1, {})", total, count)
                                      : fmt::format("{}[i] / {}", total, count));
}

std::string emit_resize(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const Dims& axes = node.attributes.integers("axes");
  const ir::Value x = node.inputs[0];
  const DType dtype = emitter.graph().dtype(x);
  std::string total = emitter.lanes(dtype, position.width, "0");
  // The lanes' axis is outermost, since its tables are the most to load.
  Dims order = ir::all_axes(std::ssize(axes));
  std::ranges::stable_partition(
      order, [&](std::int64_t which) { return position.runs_along(axes[which]); });
  Position source = position.at(position.coordinates, position.lane_axis);
  std::string scattered, weight;
  for (const std::int64_t which : order) {
    const ResizeTap tap = open_taps(emitter, node, which, position);
    if (position.runs_along(axes[which]))
      scattered = tap.sources;
    else
      source.coordinates[axes[which]] = fmt::format("Index({}[0])", tap.sources);
    if (!tap.weights.empty())
      weight += fmt::format("{}{}[i]", weight.empty() ? "" : " * ", tap.weights);
  }
  const std::string values =
      scattered.empty() ? emitter.emit(x, source) : emit_scattered(emitter, x, source, scattered);
  // A tap of weight 0 must not bring in an infinity or a NaN.
  emitter.assign(total, dtype, position.width,
                 weight.empty() ? values + "[i]"
                                : fmt::format("{0} != 0 ? {1}[i] + {3}({0}) * {2}[i] : {1}[i]",
                                              weight, total, values, register_type(dtype)));
  for (std::size_t which = 0; which < axes.size(); ++which) writer.close();
  return total;
}

}  // namespace tenon::cuda

#include <algorithm>

#include "cuda/codegen/emitter.h"
#include "ir/primitives/slice.h"

namespace tenon::cuda {
namespace {

/// Axes of a reshape's operand, and those of its result that hold the same elements.
struct Segment {
  Dims from;
  Dims to;
};

/// The finer the segments, the fewer divisions a reshape costs. Axes of size 1 are in none.
std::vector<Segment> segments_of(const ir::Shape& from, const ir::Shape& to) {
  const auto varying = [](const ir::Shape& shape) {
    Dims axes;
    for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] != 1) axes.push_back(axis);
    }
    return axes;
  };
  Segment rest{varying(from), varying(to)};
  const auto split_last = [&]() -> std::optional<Segment> {
    ir::Size from_count = 1;
    for (std::size_t i = rest.from.size(); i-- > 1;) {
      from_count = from_count * from[rest.from[i]];
      ir::Size to_count = 1;
      for (std::size_t j = rest.to.size(); j-- > 1;) {
        to_count = to_count * to[rest.to[j]];
        if (to_count != from_count) continue;
        Segment last{{rest.from.begin() + i, rest.from.end()},
                     {rest.to.begin() + j, rest.to.end()}};
        rest.from.resize(i);
        rest.to.resize(j);
        return last;
      }
    }
    return std::nullopt;
  };
  std::vector<Segment> segments;
  while (std::optional<Segment> last = split_last()) segments.push_back(*std::move(last));
  segments.push_back(rest);
  return segments;
}

bool is_multiple(const std::optional<ir::Size>& size, int width) {
  return size && size->is_multiple_of(width);
}

std::string pad_amount(KernelWriter& writer, const ir::Node& node, std::int64_t which) {
  return writer.size(writer.graph().type(node.inputs[1]).sizes()[which],
                     [&node, which](const StepContext& step) {
                       return step.sizing.type(node.inputs[1]).sizes()[which].value();
                     });
}

}  // namespace

std::string emit_reshape(Emitter& emitter, const ir::Node& node, const Position& position) {
  const ir::Value x = node.inputs[0];
  const ir::Shape& shape = emitter.graph().shape(x);
  const std::vector<Segment> segments = segments_of(shape, emitter.graph().shape(node.output()));
  Position source{std::vector<std::string>(shape.size(), "0"), position.width, -1, position.flat};
  for (const Segment& segment : segments) {
    if (!segment.from.empty() && !segment.to.empty() && position.runs_along(segment.to.back()) &&
        shape[segment.from.back()].is_multiple_of(position.width))
      source.lane_axis = segment.from.back();
  }
  if (position.width > 1 && source.lane_axis < 0)
    return emitter.lane_by_lane(node.output(), position);
  for (const Segment& segment : segments)
    emitter.unflatten(x, segment.from,
                      emitter.flatten(node.output(), segment.to, position.coordinates),
                      source.coordinates);
  return emitter.emit(x, source);
}

std::string emit_transpose(Emitter& emitter, const ir::Node& node, const Position& position) {
  const Dims& permutation = node.attributes.integers("permutation");
  std::vector<std::string> coordinates(permutation.size());
  for (std::size_t axis = 0; axis < permutation.size(); ++axis)
    coordinates[permutation[axis]] = position.coordinates[axis];
  return emitter.emit(
      node.inputs[0],
      position.at(coordinates, position.width > 1 ? permutation[position.lane_axis] : -1));
}

std::string emit_slice(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const std::vector<ir::SliceAxis> axes = ir::slice_axes(emitter.graph().call(node));
  std::vector<std::string> coordinates = position.coordinates;
  for (const std::int64_t axis : node.attributes.integers("axes")) {
    const bool aligned = axes[axis].step == ir::Size(1) &&
                         is_multiple(axes[axis].start, position.width) &&
                         is_multiple(emitter.graph().shape(node.inputs[0])[axis], position.width);
    if (position.runs_along(axis) && !aligned) return emitter.lane_by_lane(node.output(), position);
    const auto field = [&](std::optional<ir::Size> ir::SliceAxis::*member) {
      return writer.size(axes[axis].*member, [&node, axis, member](const StepContext& step) {
        return (ir::slice_axes(step.sizing.call(node))[axis].*member).value();
      });
    };
    const std::string start = field(&ir::SliceAxis::start);
    coordinates[axis] = writer.let(
        fmt::format("{} + {} * {}", start, coordinates[axis], field(&ir::SliceAxis::step)));
  }
  return emitter.emit(node.inputs[0], position.at(coordinates, position.lane_axis));
}

std::string emit_concat(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const std::int64_t axis = node.attributes.integer("axis");
  const DType dtype = emitter.graph().dtype(node.output());
  const auto keeps_lanes = [&](ir::Value part) {
    return !position.runs_along(axis) ||
           emitter.graph().shape(part)[axis].is_multiple_of(position.width);
  };
  if (!std::ranges::all_of(node.inputs, keeps_lanes))
    return emitter.lane_by_lane(node.output(), position);
  std::vector<std::string> offsets{position.coordinates[axis]};
  for (const ir::Value part : node.inputs)
    offsets.push_back(writer.let(fmt::format("{} - {}", offsets.back(), writer.dim(part, axis))));
  std::string result = emitter.lanes(dtype, position.width, "0");
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    writer.open(fmt::format("{}if ({} < 0)", i == 0 ? "" : "else ", offsets[i + 1]));
    std::vector<std::string> coordinates = position.coordinates;
    coordinates[axis] = offsets[i];
    emitter.assign(
        result, dtype, position.width,
        emitter.emit(node.inputs[i], position.at(coordinates, position.lane_axis)) + "[i]");
    writer.close();
  }
  return result;
}

std::string emit_pad(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const ir::Value x = node.inputs[0];
  const std::int64_t rank = emitter.graph().rank(x);
  const ir::Elements amounts = emitter.graph().type(node.inputs[1]).sizes();
  const bool fills = ir::pad_mode(node.attributes) == ir::PadMode::constant;
  std::vector<std::string> coordinates = position.coordinates;
  std::string condition = "true";
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (amounts[axis] == ir::Size(0) && amounts[axis + rank] == ir::Size(0)) continue;
    const bool aligned = fills && is_multiple(amounts[axis], position.width) &&
                         is_multiple(emitter.graph().shape(x)[axis], position.width);
    if (position.runs_along(axis) && !aligned) return emitter.lane_by_lane(node.output(), position);
    const std::string before = pad_amount(writer, node, axis);
    coordinates[axis] = writer.let(fmt::format("{} - {}", coordinates[axis], before));
    if (fills) {
      condition += fmt::format(" && inside({}, {})", coordinates[axis], writer.dim(x, axis));
      continue;
    }
    // Edges are copied from what is left after cropping.
    const std::string cropped = writer.let(fmt::format("-least({}, Index(0))", before));
    const std::string kept =
        writer.let(fmt::format("{} - {} + least({}, Index(0))", writer.dim(x, axis), cropped,
                               pad_amount(writer, node, axis + rank)));
    coordinates[axis] =
        writer.let(fmt::format("{0} + {1}_source({2} - {0}, {3})", cropped,
                               node.attributes.text("mode"), coordinates[axis], kept));
  }
  const DType dtype = emitter.graph().dtype(x);
  const Position origin{std::vector<std::string>(emitter.graph().rank(node.inputs[2]), "0")};
  std::string result =
      emitter.lanes(dtype, position.width, emitter.emit(node.inputs[2], origin) + "[0]");
  writer.open(fmt::format("if ({})", condition));
  emitter.assign(result, dtype, position.width,
                 emitter.emit(x, position.at(coordinates, position.lane_axis)) + "[i]");
  writer.close();
  return result;
}

std::string emit_range(Emitter& emitter, const ir::Node& node, const Position& position) {
  const auto operand = [&](std::size_t index) {
    return emitter.emit(node.inputs[index],
                        {std::vector<std::string>(emitter.graph().rank(node.inputs[index]), "0")});
  };
  const std::string start = operand(0);
  return emitter.lanes(
      emitter.graph().dtype(node.output()), position.width,
      fmt::format("{}[0] + ({} + i) * {}[0]", start, position.coordinates[0], operand(2)));
}

}  // namespace tenon::cuda

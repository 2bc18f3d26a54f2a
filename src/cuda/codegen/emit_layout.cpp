#include <algorithm>

#include "cuda/codegen/emitter.h"
#include "ir/primitives/slice.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

bool is_multiple(const std::optional<ir::Size>& size, int width) {
  return size && size->is_multiple_of(width);
}

std::string pad_amount(KernelWriter& writer, const ir::Node& node, std::int64_t which) {
  return writer.size(writer.graph().type(node.inputs[1]).sizes()[which],
                     [&node, which](const StepContext& step) {
                       return step.sizing.type(node.inputs[1]).sizes()[which].value();
                     });
}

/// Takes every other lane of a vector that is twice as wide.
std::string emit_halving(Emitter& emitter, const ir::Node& node, const Position& position) {
  Position pairs = position;
  pairs.width *= 2;
  pairs.coordinates.back() = emitter.writer().let("2 * " + position.coordinates.back());
  emitter.place_in_row(node.inputs[0], pairs);
  return emitter.lanes(emitter.graph().dtype(node.output()), position.width,
                       fmt::format("{}[2 * i + {}]", emitter.emit(node.inputs[0], pairs),
                                   passes::first_kept(emitter.graph(), node).back()));
}

}  // namespace

Position reshaped_position(Emitter& emitter, ir::Value from, ir::Value to,
                           const Position& position) {
  const ir::Shape& before = emitter.graph().shape(from);
  const ir::Shape& after = emitter.graph().shape(to);
  Position result{std::vector<std::string>(after.size(), "0"), position.width,
                  innermost_axis(after), position.flat};
  if (!before.empty() && !after.empty() && before.back() == after.back()) result.row = position.row;
  for (const passes::ReshapeSegment& segment : passes::reshape_segments(after, before))
    emitter.unflatten(to, segment.from, emitter.flatten(from, segment.to, position.coordinates),
                      result.coordinates);
  return result;
}

Position inserted_position(Emitter& emitter, const ir::Node& insert, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const ir::Value part = insert.inputs[0];
  const ir::Value whole = insert.output();
  const std::int64_t axis = insert.attributes.integer("axis");
  const std::int64_t start = insert.attributes.integer("start");
  const std::int64_t rank = emitter.graph().rank(part);
  Position result = position;
  result.coordinates[axis] = writer.let(fmt::format("{} + {}", position.coordinates[axis], start));
  if (position.flat.empty() || (axis == rank - 1 && !position.row.empty())) {
    emitter.place_in_row(whole, result);
    return result;
  }
  result.row.clear();
  result.flat =
      writer.let(fmt::format("{0} + over({0}, {1}) * ({2} - {1}) + {3} * {4}", position.flat,
                             writer.dims(part, axis, rank), writer.dims(whole, axis, rank), start,
                             writer.dims(part, axis + 1, rank)));
  return result;
}

std::string output_address(Emitter& emitter, const Position& position) {
  const ir::Node& last = *emitter.writer().step().group.nodes.back();
  const Position stored =
      last.op == ir::Op::insert ? inserted_position(emitter, last, position) : position;
  const std::string offset = emitter.offset_of(last.output(), stored);
  return fmt::format("{} + {}", emitter.writer().pointer(last.output()), offset);
}

std::string emit_reshape(Emitter& emitter, const ir::Node& node, const Position& position) {
  const ir::Value x = node.inputs[0];
  const ir::Shape& shape = emitter.graph().shape(x);
  std::int64_t lane_axis = -1;
  for (const auto& [from, to] :
       passes::reshape_segments(shape, emitter.graph().shape(node.output()))) {
    if (!from.empty() && !to.empty() && position.runs_along(to.back()) &&
        shape[from.back()].is_multiple_of(position.width))
      lane_axis = from.back();
  }
  if (position.width > 1 && lane_axis < 0) return emitter.lane_by_lane(node.output(), position);
  Position source = reshaped_position(emitter, node.output(), x, position);
  source.lane_axis = lane_axis;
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
  constexpr int widest_halving = 8;
  KernelWriter& writer = emitter.writer();
  const std::int64_t last = emitter.graph().rank(node.output()) - 1;
  if (position.runs_along(last) && position.width <= widest_halving &&
      passes::move_of(emitter.graph(), node) == passes::Move::halving)
    return emit_halving(emitter, node, position);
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
  Position source = position.at(coordinates, position.lane_axis);
  if (node.attributes.integers("axes") == Dims{last}) {
    source.flat = position.flat;
    source.row = position.row;
    emitter.place_in_row(node.inputs[0], source);
  } else if (node.attributes.integers("axes") == Dims{0} && !position.flat.empty() &&
             axes[0].step == ir::Size(1) && axes[0].start && axes[0].start->is_number()) {
    source.flat = writer.let(fmt::format("{} + {} * {}", position.flat, axes[0].start->number(),
                                         writer.dims(node.output(), 1, last + 1)));
  }
  return emitter.emit(node.inputs[0], source);
}

/// For a kernel that writes all of the result, and not just the part.
std::string emit_insert(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const ir::Value part = node.inputs[0];
  const std::int64_t axis = node.attributes.integer("axis");
  const std::int64_t start = node.attributes.integer("start");
  if (position.runs_along(axis) &&
      (start % position.width != 0 ||
       !is_multiple(emitter.graph().shape(part)[axis], position.width)))
    return emitter.lane_by_lane(node.output(), position);
  std::vector<std::string> coordinates = position.coordinates;
  coordinates[axis] = writer.let(fmt::format("{} - {}", coordinates[axis], start));
  const DType dtype = emitter.graph().dtype(part);
  std::string result =
      emitter.lanes(dtype, position.width,
                    node.inputs.size() > 1 ? emitter.emit(node.inputs[1], position) + "[i]" : "0");
  writer.open(fmt::format("if (inside({}, {}))", coordinates[axis], writer.dim(part, axis)));
  emitter.assign(result, dtype, position.width,
                 emitter.emit(part, position.at(coordinates, position.lane_axis)) + "[i]");
  writer.close();
  return result;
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

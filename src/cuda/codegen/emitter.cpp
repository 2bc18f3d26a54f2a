#include "cuda/codegen/emitter.h"

#include <algorithm>

#include "base/elements.h"
#include "base/text.h"
#include "ir/builder.h"
#include "ir/primitives/signal/sampling.h"
#include "ir/quantized.h"
#include "passes/layout/convolve_before_resize.h"

namespace tenon::cuda {
namespace {

using ir::Op;

std::string function_of(const ir::Node& node, DType result) {
  const std::string name(ir::primitive(node.op).name);
  if (node.op == Op::logical_not || node.op == Op::logical_and || node.op == Op::logical_or)
    return "op::logical_" + name;
  const bool has_fast_form = node.op == Op::sigmoid || node.op == Op::tanh || node.op == Op::gelu ||
                             node.op == Op::gelu_tanh;
  return (has_fast_form && is_half(result) ? "op::fast::" : "op::") + name;
}

std::string compact_type(DType dtype) {
  const CompactFormat& format = compact_format(dtype);
  return fmt::format("Compact<{}, {}, {}, {}, {}, {}, {}>", static_cast<int>(format.kind),
                     format.bits, format.mantissa_bits, format.bias, format.largest,
                     format.infinity, format.not_a_number);
}

std::string conversion(Op op, DType from, DType to, std::string operand) {
  if (op == Op::bitcast)
    return fmt::format("op::bitcast<{}, {}>({})", storage_type(to), storage_type(from), operand);
  if (is_compact(from)) operand = fmt::format("{}::decode({})", compact_type(from), operand);
  return is_compact(to) ? fmt::format("{}::encode({})", compact_type(to), operand)
                        : fmt::format("op::cast<{}>({})", storage_type(to), operand);
}

}  // namespace

std::int64_t innermost_axis(const ir::Shape& shape) {
  std::int64_t axis = std::ssize(shape) - 1;
  while (axis >= 0 && shape[axis] == 1) --axis;
  return axis;
}

int width_dividing(const ir::Size& size, int most) {
  while (most > 1 && !size.is_multiple_of(most)) most /= 2;
  return most;
}

bool keeps_spread_lanes(const ir::Graph& graph, const ir::Node& node) {
  if (node.op == Op::resize)
    return std::ranges::count(node.attributes.integers("axes"), graph.rank(node.output()) - 1) == 0;
  if (node.op == Op::pool || ir::is_sampling(node.op)) return true;
  return is_elementwise(node.op) && !ir::is_quantizing(node) &&
         !ir::is_quantized_type(graph.dtype(node.inputs[0]));
}

void Emitter::unflatten(ir::Value value, const Dims& axes, std::string flat,
                        std::vector<std::string>& coordinates) {
  Dims varying = axes;
  std::erase_if(varying, [&](std::int64_t axis) { return graph().shape(value)[axis] == 1; });
  for (std::size_t i = varying.size(); i-- > 1;) {
    const std::string size = writer_.dim(value, varying[i]);
    coordinates[varying[i]] = writer_.let(fmt::format("within({}, {})", flat, size));
    flat = writer_.let(fmt::format("over({}, {})", flat, size));
  }
  if (!varying.empty()) coordinates[varying.front()] = flat;
}

std::string Emitter::flatten(ir::Value value, const Dims& axes,
                             const std::vector<std::string>& coordinates) {
  std::string flat = "0";
  for (const std::int64_t axis : axes) {
    if (graph().shape(value)[axis] == 1) continue;
    flat = flat == "0" ? coordinates[axis]
                       : writer_.let(fmt::format("{} * {} + {}", flat, writer_.dim(value, axis),
                                                 coordinates[axis]));
  }
  return flat;
}

Position Emitter::position_at(ir::Value value, const std::string& flat, int width) {
  Position position{std::vector<std::string>(graph().rank(value), "0"), width,
                    innermost_axis(graph().shape(value)), flat};
  unflatten(value, ir::all_axes(graph().rank(value)), flat, position.coordinates);
  return position;
}

Position Emitter::position_at(ir::Value value, const std::string& row, const std::string& column,
                              int width) {
  const std::int64_t last = graph().rank(value) - 1;
  Position position{std::vector<std::string>(last + 1, "0"), width, last,
                    writer_.let(fmt::format("{} * {} + {}", row, writer_.dim(value, last), column)),
                    row};
  unflatten(value, ir::all_axes(last), row, position.coordinates);
  position.coordinates[last] = column;
  return position;
}

void Emitter::place_in_row(ir::Value value, Position& position) {
  if (position.flat.empty() || position.row.empty()) return position.flat.clear();
  position.flat = writer_.let(fmt::format("{} * {} + {}", position.row,
                                          writer_.dim(value, graph().rank(value) - 1),
                                          position.coordinates.back()));
}

std::string Emitter::offset_of(ir::Value value, const Position& position) {
  if (!position.flat.empty()) return position.flat;
  return flatten(value, ir::all_axes(graph().rank(value)), position.coordinates);
}

std::string Emitter::lanes(DType dtype, int width, const std::string& expression) {
  std::string name = writer_.new_name();
  assign("auto " + name, dtype, width, expression);
  return name;
}

void Emitter::assign(const std::string& name, DType dtype, int width,
                     const std::string& expression) {
  writer_.line("{} = each<{}, {}>([&](int i) {{ return {}; }});", name, register_type(dtype), width,
               expression);
}

std::string Emitter::lane_by_lane(ir::Value value, const Position& position) {
  std::string result = lanes(graph().dtype(value), position.width, "0");
  const std::string lane = writer_.new_name();
  writer_.line("#pragma unroll");
  writer_.open(fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", lane, position.width));
  Position single{position.coordinates};
  single.coordinates[position.lane_axis] =
      writer_.let(fmt::format("{} + {}", position.coordinates[position.lane_axis], lane));
  writer_.line("{}[{}] = {}[0];", result, lane, emit(value, single));
  writer_.close();
  return result;
}

std::string Emitter::vector_by_vector(ir::Value value, const Position& position) {
  Position single = position;
  single.spread.clear();
  single.width /= static_cast<int>(position.spread.size());
  std::string expression;
  int end = 0;
  for (const std::string& column : position.spread) {
    single.coordinates.back() = column;
    place_in_row(value, single);
    end += single.width;
    expression += fmt::format("i < {} ? {}[i % {}] : ", end, emit(value, single), single.width);
  }
  return lanes(graph().dtype(value), position.width, expression + "0");
}

std::string Emitter::load(ir::Value value, const Position& position, const std::string& pointer) {
  const std::int64_t rank = graph().rank(value);
  const std::string flat = offset_of(value, position);
  if (position.width > 1 && position.lane_axis != innermost_axis(graph().shape(value))) {
    return lanes(graph().dtype(value), position.width,
                 fmt::format("unpack({}[{} + i * {}])", pointer, flat,
                             writer_.dims(value, position.lane_axis + 1, rank)));
  }
  std::string name = writer_.new_name();
  const bool is_free = writer_.has_spare_registers && graph().is_constant(value) &&
                       graph().dtype(value) == DType::float32 && position.width % 4 == 0;
  writer_.line("const auto {} = load{}<{}>({} + {});", name, is_free ? "_constants" : "",
               position.width, pointer, flat);
  return name;
}

bool Emitter::is_vector_in_memory(ir::Value value, const Position& position) const {
  return !writer_.step().group.computes(value) && !held_.contains(value.id) &&
         !graph().is_constant(value) && position.spread.empty() &&
         (position.width == 1 || position.lane_axis == graph().rank(value) - 1);
}

std::string Emitter::address_of(ir::Value value, const Position& position) {
  if (const auto function = relocated_.find(value.id); function != relocated_.end())
    return fmt::format("{}({})", function->second, join(position.coordinates, ", "));
  const std::string offset = offset_of(value, position);
  return fmt::format("{} + {}", writer_.pointer(value), offset);
}

std::string Emitter::emit_broadcast(ir::Value operand, ir::Value result, const Position& position) {
  const ir::Shape& from = graph().shape(operand);
  const ir::Shape& to = graph().shape(result);
  if (from == to) return emit(operand, position);
  const std::int64_t added = std::ssize(to) - std::ssize(from);
  const auto is_repeated = [&](std::int64_t axis) { return axis < 0 || from[axis] == 1; };
  // Such a size is either the result's or 1, and only the run can tell.
  const auto is_uncertain = [&](std::int64_t axis) {
    return !is_repeated(axis) && from[axis] != to[axis + added];
  };
  const std::int64_t lane_axis = position.width > 1 && !is_repeated(position.lane_axis - added)
                                     ? position.lane_axis - added
                                     : -1;
  std::vector<std::string> coordinates;
  for (std::int64_t axis = 0; axis < std::ssize(from); ++axis) {
    const std::string& coordinate = position.coordinates[axis + added];
    coordinates.push_back(
        is_repeated(axis) ? "0"
        : is_uncertain(axis)
            ? writer_.let(fmt::format("{} == 1 ? 0 : {}", writer_.dim(operand, axis), coordinate))
            : coordinate);
  }
  if (lane_axis < 0 || !is_uncertain(lane_axis))
    return emit(operand, position.at(coordinates, lane_axis));
  std::string values = lanes(graph().dtype(operand), position.width, "0");
  for (const bool single : {true, false}) {
    writer_.open(single ? fmt::format("if ({} == 1)", writer_.dim(operand, lane_axis)) : "else");
    assign(values, graph().dtype(operand), position.width,
           emit(operand, position.at(coordinates, single ? -1 : lane_axis)) + "[i]");
    writer_.close();
  }
  return values;
}

/// Computes the first choice only if some lane takes it.
std::string Emitter::emit_lazy_select(const ir::Node& node, const Position& position) {
  const auto operand = [&](std::size_t index) {
    return emit_broadcast(node.inputs[index], node.output(), position);
  };
  const DType dtype = graph().dtype(node.output());
  const std::string condition = operand(0);
  std::string result = lanes(dtype, position.width, operand(2) + "[i]");
  writer_.open(fmt::format("if (__builtin_expect({}, 0))",
                           join(ir::all_axes(position.width), " | ", [&](std::int64_t lane) {
                             return fmt::format("{}[{}]", condition, lane);
                           })));
  assign(result, dtype, position.width,
         fmt::format("{}[i] ? {}[i] : {}[i]", condition, operand(1), result));
  writer_.close();
  return result;
}

std::string Emitter::emit_elementwise(const ir::Node& node, const Position& position) {
  if (node.op == Op::select && writer_.step().group.computes(node.inputs[1]) &&
      passes::is_seldom_needed(graph(), *graph().producer(node.inputs[1])))
    return emit_lazy_select(node, position);
  const DType dtype = graph().dtype(node.output());
  std::string operands = join(node.inputs, ", ", [&](ir::Value input) {
    return emit_broadcast(input, node.output(), position) + "[i]";
  });
  const DType from = graph().dtype(node.inputs[0]);
  const bool dequantizes = node.op == Op::cast && ir::is_quantized_type(from) && is_float(dtype);
  if (dequantizes || ir::is_quantizing(node)) {
    const std::string function =
        dequantizes ? "dequantize" : fmt::format("quantize<{}>", storage_type(dtype));
    const std::string name = writer_.new_name();
    writer_.line("const auto {} = op::{}({});", name, function,
                 lanes(from, position.width, operands));
    return lanes(dtype, position.width, name + "[i]");
  }
  if (node.op == Op::cast || node.op == Op::bitcast)
    return lanes(dtype, position.width, conversion(node.op, from, dtype, operands));
  const bool divides = node.op == Op::divide || node.op == Op::modulo || node.op == Op::remainder;
  if (divides && !is_float(dtype))
    operands += ", " + writer_.fault(node, "integer division by zero");
  return lanes(dtype, position.width, fmt::format("{}({})", function_of(node, dtype), operands));
}

std::string Emitter::compute(ir::Value value, const Position& position) {
  const passes::Group& group = writer_.step().group;
  if (!position.spread.empty() &&
      !(group.computes(value) && keeps_spread_lanes(graph(), *graph().producer(value))))
    return vector_by_vector(value, position);
  if (const auto held = held_.find(value.id); held != held_.end()) return held->second;
  if (relocated_.contains(value.id))
    return lanes(
        graph().dtype(value), position.width,
        fmt::format("tenon::load<{}>({})[i]", position.width, address_of(value, position)));
  if (group.anchor != nullptr && value == group.anchor->output())
    return load(value, position, anchor_pointer_);
  const std::optional<Tensor>& constant = graph().type(value).value;
  if (constant && constant->size() == 1) return lanes(constant->dtype(), 1, writer_.scalar(value));
  if (!group.computes(value)) return load(value, position, writer_.pointer(value));
  const ir::Node& node = *graph().producer(value);
  switch (node.op) {
    case Op::reshape: return emit_reshape(*this, node, position);
    case Op::transpose: return emit_transpose(*this, node, position);
    case Op::broadcast: return emit_broadcast(node.inputs[0], value, position);
    case Op::slice: return emit_slice(*this, node, position);
    case Op::concat: return emit_concat(*this, node, position);
    case Op::insert: return emit_insert(*this, node, position);
    case Op::pad: return emit_pad(*this, node, position);
    case Op::range: return emit_range(*this, node, position);
    case Op::gather:
    case Op::gather_elements:
    case Op::gather_nd: return emit_gather(*this, node, position);
    case Op::convolution: return emit_convolution(*this, node, position);
    case Op::pool: return emit_pool(*this, node, position);
    case Op::resize: return emit_resize(*this, node, position);
    case Op::grid_sample:
    case Op::roi_align: return emit_sampling(*this, node, position);
    default:
      require(is_elementwise(node.op), "the primitive {} has no GPU kernel",
              ir::primitive(node.op).name);
      return emit_elementwise(node, position);
  }
}

std::string Emitter::emit(ir::Value value, const Position& position) {
  const std::string key =
      fmt::format("%{} {}/{} {} {}", value.id, position.width, position.spread.size(),
                  position.lane_axis, join(position.coordinates, ","));
  if (const std::string* known = writer_.recall(key)) return *known;
  std::string name = compute(value, position);
  writer_.remember(key, name);
  return name;
}

}  // namespace tenon::cuda

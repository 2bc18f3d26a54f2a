#include "cuda/codegen/emitter.h"

namespace tenon::cuda {
namespace {

using Coordinates = std::vector<std::string>;

/// The three gathers differ only in this: the result's axes [first, end) choose the indices, which
/// pick along the source's axes [picked, picked + depth).
struct Layout {
  std::int64_t first;
  std::int64_t end;
  std::int64_t picked;
  std::int64_t depth;
};

Layout layout_of(const ir::Graph& graph, const ir::Node& node) {
  const std::int64_t index_rank = graph.rank(node.inputs[1]);
  if (node.op == ir::Op::gather_nd)
    return {0, index_rank - 1, node.attributes.integer("batch_axes"),
            graph.shape(node.inputs[1]).back().number()};
  const std::int64_t axis = node.attributes.integer("axis");
  return node.op == ir::Op::gather ? Layout{axis, axis + index_rank, axis, 1}
                                   : Layout{0, index_rank, axis, 1};
}

/// For lanes that each have their own indices. Those are read together and checked first, so that
/// the loads which follow need not wait for each other.
std::string gather_each_lane(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const ir::Value x = node.inputs[0];
  const auto [first, end, picked, depth] = layout_of(emitter.graph(), node);
  const Coordinates& at = position.coordinates;
  const std::string fault = writer.fault(node, "an index is out of range");
  const std::string lane = writer.new_name();
  Coordinates shifted = at;
  shifted[position.lane_axis] = fmt::format("({} + {})", at[position.lane_axis], lane);
  Coordinates source(shifted.begin(), shifted.begin() + picked);
  std::string condition = "true";
  for (std::int64_t part = 0; part < depth; ++part) {
    Coordinates choice(at.begin() + first, at.begin() + end);
    if (node.op == ir::Op::gather_nd) choice.push_back(std::to_string(part));
    const std::string given =
        emitter.emit(node.inputs[1], position.at(choice, position.lane_axis - first));
    const std::string indices = writer.new_name();
    writer.line("const auto {} = resolve_indices<{}>({}, {}, {});", indices, position.width, given,
                writer.dim(x, picked + part), fault);
    source.push_back(fmt::format("{}[{}]", indices, lane));
    condition += fmt::format(" && {} >= 0", source.back());
  }
  const std::int64_t resumed = node.op == ir::Op::gather_elements ? picked + 1 : end;
  source.insert(source.end(), shifted.begin() + resumed, shifted.end());
  std::string result = emitter.lanes(emitter.graph().dtype(x), position.width, "0");
  writer.line("#pragma unroll");
  writer.open(
      fmt::format("for (int {0} = 0; {0} < {1}; ++{0}) if ({2})", lane, position.width, condition));
  for (std::string& coordinate : source) coordinate = writer.let(coordinate);
  writer.line("{}[{}] = {}[0];", result, lane, emitter.emit(x, {source}));
  writer.close();
  return result;
}

}  // namespace

std::string emit_gather(Emitter& emitter, const ir::Node& node, const Position& position) {
  KernelWriter& writer = emitter.writer();
  const ir::Value x = node.inputs[0];
  const auto [first, end, picked, depth] = layout_of(emitter.graph(), node);
  if (position.width > 1 && position.lane_axis >= first && position.lane_axis < end)
    return gather_each_lane(emitter, node, position);
  const Coordinates& at = position.coordinates;
  Coordinates source(at.begin(), at.begin() + picked);
  std::string condition = "true";
  const std::string fault = writer.fault(node, "an index is out of range");
  for (std::int64_t part = 0; part < depth; ++part) {
    Coordinates choice(at.begin() + first, at.begin() + end);
    if (node.op == ir::Op::gather_nd) choice.push_back(std::to_string(part));
    const std::string given = emitter.emit(node.inputs[1], {choice});
    const std::string size = writer.dim(x, picked + part);
    source.push_back(writer.let(fmt::format("position_for({}[0], {}, {})", given, size, fault)));
    // No branch depends on the index, so that neighbouring loads can be in flight together.
    condition += fmt::format(" && {} > 0", size);
  }
  const std::int64_t resumed = node.op == ir::Op::gather_elements ? picked + 1 : end;
  source.insert(source.end(), at.begin() + resumed, at.end());
  const std::int64_t lane_axis = position.width == 1 ? -1
                                 : position.lane_axis < first
                                     ? position.lane_axis
                                     : position.lane_axis - end + picked + depth;
  const DType dtype = emitter.graph().dtype(x);
  std::string result = emitter.lanes(dtype, position.width, "0");
  writer.open(fmt::format("if ({})", condition));
  emitter.assign(result, dtype, position.width,
                 emitter.emit(x, position.at(source, lane_axis)) + "[i]");
  writer.close();
  return result;
}

}  // namespace tenon::cuda

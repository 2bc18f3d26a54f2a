// The joint for squeeze and excitation: kernels/gate.cuh.
#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/emitter.h"
#include "cuda/codegen/epilogue.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

enum GatePart : std::size_t { averaging, squeezing, exciting, gating, gate_parts };

constexpr int gate_threads = 512, gate_blocks_per_sm = 2;

struct GateShape {
  ir::Value input;
  std::int64_t channels, units, width;
};

/// Whether the part multiplies each row of `source` by plain weights, and changes no layout.
bool is_dense_layer(const StepContext& part, ir::Value source, DType dtype, std::int64_t inputs,
                    std::int64_t outputs) {
  const ir::Graph& graph = part.graph();
  const ir::Type& weights = graph.type(part.anchor().inputs[1]);
  const auto is_reshape = [](const ir::Node* node) { return node->op == ir::Op::reshape; };
  const ir::Size results = graph.type(part.anchor().output()).count();
  return weights.dtype == dtype && weights.rank() >= 2 && weights.shape.back() == inputs &&
         weights.count() == inputs * outputs &&
         graph.shape(part.anchor().output()).back() == outputs &&
         results * inputs == graph.type(source).count() * outputs &&
         graph.type(part.group.output()).count() == results &&
         is_float(graph.dtype(part.group.output())) &&
         std::ranges::all_of(part.group.views[0].nodes, is_reshape) && stores_in_order(part) &&
         (part.anchor().op == ir::Op::matmul || matrix_strides(part, 0).has_value());
}

std::optional<GateShape> gate_shape(const StepContext& step) {
  if (step.parts.size() != gate_parts || !step.gpu().architecture.has(Architecture::clusters))
    return std::nullopt;
  const ir::Value input = step.parts[averaging].anchor().inputs[0];
  const ir::Type& type = step.graph().type(input);
  const ir::Size& units = step.graph().shape(step.parts[squeezing].anchor().output()).back();
  const auto width = static_cast<std::int64_t>(16 / size_of(type.dtype));
  if ((!is_half(type.dtype) && type.dtype != DType::float32) || !type.shape.back().is_number() ||
      !type.shape.back().is_multiple_of(width) || !units.is_number() || units == 0)
    return std::nullopt;
  const GateShape shape{input, type.shape.back().number(), units.number(), width};
  const bool has_layers =
      is_dense_layer(step.parts[squeezing], step.parts[averaging].group.output(), type.dtype,
                     shape.channels, shape.units) &&
      is_dense_layer(step.parts[exciting], step.parts[squeezing].group.output(), type.dtype,
                     shape.units, shape.channels);
  return has_layers ? std::optional(shape) : std::nullopt;
}

int largest_cluster(const StepContext& step) { return step.is_hopper() ? 16 : 8; }

struct GateSlices {
  int slices;

  std::string name() const { return fmt::format("joint gate {}", slices); }
  std::int64_t vectors(const GateShape& shape) const {
    return ceil_divide(shape.channels / shape.width, slices);
  }
  /// The blocks that share out the pixels of one slice. A cluster has at least two.
  std::int64_t shares(const StepContext& step, const GateShape& shape) const {
    const std::int64_t images = step.sizing.dims(shape.input)[0];
    const std::int64_t pixels = step.sizing.count(shape.input) / images / shape.channels;
    const std::int64_t most =
        std::min({std::int64_t{largest_cluster(step)} / slices,
                  step.gpu().sm_count / (images * slices), pixels * vectors(shape) / gate_threads});
    return static_cast<std::int64_t>(
        std::bit_floor<std::uint64_t>(std::max<std::int64_t>(most, slices > 1 ? 1 : 2)));
  }
  std::int64_t weight_bytes(const GateShape& shape) const {
    return (2 * vectors(shape) + 1) * 16 * shape.units;
  }
  std::int64_t shared_bytes(const GateShape& shape) const {
    constexpr std::int64_t most_blocks = 16;
    return weight_bytes(shape) + 4 * ((gate_threads + vectors(shape)) * shape.width +
                                      (most_blocks + 1) * shape.units + 2);
  }
};

Offers<GateSlices> list_gate(const StepContext& step) {
  constexpr std::int64_t most_weight_bytes = 80 << 10, few_weight_bytes = 16 << 10;
  const std::optional<GateShape>& shape =
      step.once_for_all_shapes(0, [&] { return gate_shape(step); });
  if (!shape) return {};
  Offers<GateSlices> offers;
  for (int slices = 1; slices <= largest_cluster(step); slices *= 2) {
    const GateSlices settings{slices};
    const std::int64_t vectors = settings.vectors(*shape);
    if (vectors <= gate_threads && settings.weight_bytes(*shape) <= most_weight_bytes &&
        (vectors >= 2 || slices == 1))
      offers.push_back({settings, true});
  }
  // Few images want small slices, and many want few blocks.
  const auto is_small = [&](const auto& offer) {
    return offer.settings.weight_bytes(*shape) <= few_weight_bytes;
  };
  const auto small =
      std::min(std::ranges::find_if(offers, is_small) - offers.begin(), std::ssize(offers) - 1);
  for (auto i = std::max<std::ptrdiff_t>(small - 1, 0); i <= small; ++i)
    offers[i].last_resort = false;
  return offers;
}

void write_gate_layer(KernelWriter& writer, std::string_view name, GatePart part) {
  writer.line("struct {} {{", name);
  writer.in_part(part, [&] {
    write_epilogue(writer, 1);
    writer.member("auto", "weights", writer.pointer(writer.step().anchor().inputs[1]));
  });
  writer.line("}};");
}

void write_gating(KernelWriter& writer, const GateShape& shape, ir::Value gates) {
  const ir::Value result = passes::computed_by(writer.step().group);
  const auto width = static_cast<int>(shape.width);
  writer.line("template <class Held>");
  writer.open_member("void", "write",
                     "Index row, Index column, const Held& input, const Held& gates");
  Emitter emitter(writer);
  emitter.hold(shape.input, "input");
  emitter.hold(gates, "gates");
  const Position position = emitter.position_at(result, "row", "column", width);
  const std::string lanes =
      emitter.lanes(writer.graph().dtype(result), width, emitter.emit(result, position) + "[i]");
  writer.line("store({}, {});", output_address(emitter, position), lanes);
  writer.close();
}

Kernel write_gate(const StepContext& step, const GateShape& shape, GateSlices settings) {
  KernelWriter writer(step);
  writer.line("using Element = {};", storage_type(step.graph().dtype(shape.input)));
  writer.line("static constexpr int channels = {}, units = {};", shape.channels, shape.units);
  writer.member("auto", "input", writer.pointer(shape.input));
  writer.member("Index", "pixels", writer.dims(shape.input, 1, step.graph().rank(shape.input) - 1));
  writer.member("int", "shares", writer.size(std::nullopt, [=](const StepContext& sized) {
    return settings.shares(sized, shape);
  }));
  write_gate_layer(writer, "Hidden", squeezing);
  write_gate_layer(writer, "Gate", exciting);
  writer.in_part(gating, [&] { write_gating(writer, shape, step.parts[exciting].group.output()); });
  return writer.finish({"gate.cuh",
                        "gate",
                        {gate_threads, settings.slices, settings.vectors(shape)},
                        gate_threads,
                        gate_blocks_per_sm});
}

std::optional<Launches> build_gate(StepContext& step, const GateSlices& settings) {
  const GateShape shape = step.once_for_all_shapes(0, [&] { return gate_shape(step); }).value();
  const std::int64_t cluster = settings.slices * settings.shares(step, shape);
  return one_kernel(step, settings.name(),
                    {{step.sizing.dims(shape.input)[0] * cluster, 1},
                     {gate_threads, 1},
                     static_cast<int>(settings.shared_bytes(shape)),
                     static_cast<int>(cluster)},
                    [&] { return write_gate(step, shape, settings); });
}

}  // namespace

extern const Family gate_family{
    .takes = StepKind::joint,
    .list = listed_by<list_gate>,
    .build = built_by<build_gate>,
};

}  // namespace tenon::cuda

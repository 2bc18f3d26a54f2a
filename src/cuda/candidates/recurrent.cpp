// The kernels of a recurrent layer: kernels/recurrent_tiles.cuh, and its referee.
#include "ir/primitives/recurrent.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {
namespace {

using ir::Recurrence;

struct RecurrentStep : Recurrence {
  explicit RecurrentStep(const StepContext& step)
      : Recurrence(step.graph().call(step.anchor())), bytes(step.element_bytes()) {
    const Dims shape = step.sizing.dims(step.anchor().inputs[inputs]);
    steps = shape[0];
    batch = shape[1];
    units = shape[4];
    const bool is_constant = step.graph().is_constant(step.anchor().inputs[weights]);
    pitch = is_constant ? ceil_divide(units * bytes, 16) * 16 / bytes : units;
  }

  std::int64_t rounds() const { return 1 + steps * phases(); }
  std::int64_t sum_bytes() const { return std::max<std::int64_t>(bytes, 4); }

  std::int64_t bytes, steps = 0, batch = 0, units = 0;
  /// Of the weights' rows. Constant ones are filled up to whole vectors.
  std::int64_t pitch = 0;
};

Word padded_weights(StepContext& step, const RecurrentStep& layer) {
  return step.weights(
      step.anchor().inputs[Recurrence::weights], "whole vectors", [&](const Tensor& given) {
        const Tensor padded(given.dtype(), {given.size() / layer.units, layer.pitch});
        std::memset(padded.data(), 0, padded.bytes());
        for (std::int64_t row = 0; row < padded.shape()[0]; ++row)
          std::memcpy(padded.data<char>() + row * layer.pitch * layer.bytes,
                      given.data<char>() + row * layer.units * layer.bytes,
                      layer.units * layer.bytes);
        return padded;
      });
}

void write_cell(KernelWriter& writer, const RecurrentStep& layer) {
  const ir::Graph& graph = writer.graph();
  const ir::Node& node = writer.step().anchor();
  const DType element = writer.step().element();
  writer.line("typedef {} Element;\ntypedef {} Result;\ntypedef {} Length;\ntypedef {} Sum;",
              storage_type(element), storage_type(graph.dtype(node.output())),
              layer.has_lengths ? storage_type(graph.dtype(node.inputs.back())) : "int32",
              register_type(element));
  writer.line("static constexpr CellKind kind = CellKind({});", static_cast<int>(layer.cell));
  writer.line("static constexpr int units = {}, gates = {}, directions = {}, phases = {};",
              layer.units, layer.gates(), layer.directions, layer.phases());
  writer.line("static constexpr int extra_rows = {}, pitch = {};", layer.extra_rows, layer.pitch);
  writer.line("static constexpr bool reverse = {}, input_forget = {}, has_lengths = {};",
              layer.reverse, layer.input_forget, layer.has_lengths);
  writer.line("static constexpr bool has_constant_weights = {};",
              graph.is_constant(node.inputs[Recurrence::weights]));
  const auto number = [&](double value) {
    return literal(make_tensor<double>(is_half(element) ? DType::float32 : element, {}, {value}));
  };
  writer.line("TENON_INLINE static Sum clip(Sum x) {{ return {}; }}",
              layer.clip
                  ? fmt::format("op::minimum(op::maximum(x, -{0}), {0})", number(*layer.clip))
                  : "x");
  writer.open("template <int Which> TENON_INLINE static Sum activate(int direction, Sum x)");
  for (int which = 0; which < layer.activations_per_direction(); ++which) {
    const auto call = [&](std::int64_t direction) {
      const ir::GateActivation& own = layer.activations_of(direction)[which];
      return fmt::format("gate_activation<{}, Element>(x, {}, {})", static_cast<int>(own.kind),
                         number(own.alpha), number(own.beta));
    };
    const std::string first = call(0), last = call(layer.directions - 1);
    writer.line("if constexpr (Which == {}) return {};", which,
                first == last ? first : fmt::format("direction == 0 ? {} : {}", first, last));
  }
  writer.close();
  writer.member("Fault", "fault", writer.fault(node, ir::bad_sequence_length));
}

/// The scratch memory of a launch that does not run all rounds.
struct Handover {
  Word published, carried, counters;
};

/// A launch of all rounds, with the arguments that `Recurrence` in recurrent.cuh reads.
Launch launch_rounds(StepContext& step, const RecurrentStep& layer, const std::string& variant,
                     const KernelWriter::Entry& entry, const LaunchShape& shape,
                     const Handover& handover) {
  const ir::Node& node = step.anchor();
  std::vector<Word> words{Word::number(0), Word::number(layer.rounds()), Word::number(layer.steps),
                          Word::number(layer.batch)};
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const bool is_padded = i == Recurrence::weights && layer.pitch != layer.units;
    words.push_back(is_padded ? padded_weights(step, layer) : step.address(node.inputs[i]));
  }
  if (!layer.has_lengths) words.emplace_back();
  words.insert(words.end(), {step.address(node.output()), handover.published, handover.carried,
                             handover.counters});
  const auto generate = [&] {
    KernelWriter writer(step);
    for (std::size_t i = 0; i < words.size(); ++i)
      writer.pointer("void", [](StepContext&) { return Word(); });
    write_cell(writer, layer);
    return writer.finish(entry);
  };
  Launch launch = step.launch(fmt::format("{} of {}", variant, layer.units), generate, shape);
  std::ranges::copy(words, launch.words.begin());
  return launch;
}

Launch only_rounds(Launch launch, std::int64_t first, std::int64_t end) {
  launch.words[0] = Word::number(first);
  launch.words[1] = Word::number(end);
  return launch;
}

Launches round_by_round(const Launch& launch, const RecurrentStep& layer) {
  Launches launches;
  for (std::int64_t round = 0; round < layer.rounds(); ++round)
    launches.push_back(only_rounds(launch, round, round + 1));
  return launches;
}

Word carried_states(StepContext& step, const RecurrentStep& layer) {
  return step.scratch(2 * layer.batch * layer.directions * layer.units * layer.sum_bytes());
}

struct PlainRecurrent {
  static std::string name() { return "plain recurrent"; }
};

Offers<PlainRecurrent> list_plain_recurrent(const StepContext& /*step*/) { return {{{}, true}}; }

Launches build_plain_recurrent(StepContext& step, const PlainRecurrent& /*settings*/) {
  constexpr int warps = 8;
  const RecurrentStep layer(step);
  const std::int64_t cells = layer.batch * layer.directions * layer.units;
  const Handover handover{step.scratch(2 * cells * layer.bytes), carried_states(step, layer), {}};
  return round_by_round(launch_rounds(step, layer, PlainRecurrent::name(),
                                      {"recurrent.cuh", "plain_recurrent", {}, 32 * warps},
                                      {{ceil_divide(cells, warps), 1}, {32 * warps, 1}}, handover),
                        layer);
}

/// How the blocks that share rows of the batch wait for each other after each round.
enum class Meeting {
  cluster,  ///< At the barrier of their cluster, or of their one block.
  grid,     ///< At a counter in global memory, in a cooperative launch.
  chain,    ///< By ending the launch.
};

struct RecurrentTiling {
  Meeting meeting;
  /// Of a block.
  std::int64_t units, rows;
  bool mma;

  std::string name() const {
    constexpr std::array<std::string_view, 3> meetings{"cluster", "grid", "chain"};
    return fmt::format("recurrent {} {}x{}{}", meetings.at(static_cast<std::size_t>(meeting)),
                       units, rows, mma ? " mma" : "");
  }
};

/// What follows from a tiling. `WeightTiles` in recurrent_tiles.cuh has the terms.
struct RecurrentLayout {
  std::int64_t blocks = 0, teams = 0, bands = 0, splits = 0, tiles = 0, chunks = 0, passes = 0;
  std::int64_t shared_bytes = 0;
  /// A guess at a block's cycles in one round.
  double cycles = 0;
};

/// Fills in what follows from the bands and splits, and says whether a block can hold that.
bool divide_among_warps(const StepContext& step, const RecurrentStep& layer,
                        const RecurrentTiling& tiling, RecurrentLayout& layout) {
  constexpr std::int64_t most_cells = 4, barrier_bytes = 8;
  const bool in_cluster = tiling.meeting == Meeting::cluster;
  // A chunk of a tile takes 8 registers, and twice that if its 16-bit elements are widened.
  const std::int64_t most_chunks = layer.bytes == 2 && !tiling.mma ? 8 : 16;
  const std::int64_t tiles = ceil_divide(layer.gates() * tiling.units, 16);
  const std::int64_t depth = ceil_divide(layer.units * layer.bytes, 64);
  layout.tiles = ceil_divide(tiles, layout.bands);
  if (layout.bands > tiles || layout.tiles > std::min<std::int64_t>(most_chunks, 8)) return false;
  const std::int64_t chunks = ceil_divide(depth, layout.splits);
  layout.passes = ceil_divide(chunks, most_chunks / layout.tiles);
  layout.chunks = ceil_divide(chunks, layout.passes);
  const std::int64_t sum_bytes =
      layout.splits * tiling.rows * (layout.bands * layout.tiles * 16 + 4) * layer.sum_bytes();
  const std::int64_t pitch =
      ceil_divide(layout.blocks * tiling.units * layer.bytes, 128) * 128 + 64;
  layout.shared_bytes = sum_bytes + (in_cluster ? 2 * (tiling.rows * pitch + barrier_bytes) : 0);

  const std::int64_t warps = layout.bands * layout.splits;
  const std::int64_t cells = ceil_divide(tiling.rows * tiling.units, 32 * warps);
  const std::int64_t products =
      layout.tiles * chunks * std::max<std::int64_t>(ceil_divide(warps, 2), 3) *
      (tiling.mma ? 8 * ceil_divide(tiling.rows, 8) : 16 * tiling.rows / layer.bytes);
  const std::int64_t reads = layout.bands * tiling.rows * depth * (in_cluster ? 1 : 4) / 2;
  const std::int64_t reloads = layout.passes > 1 ? tiles * depth * 32 : 0;
  const std::int64_t sums = sum_bytes / 64;
  layout.cycles = static_cast<double>(products + reads + reloads + sums + 150 * cells);
  return cells <= most_cells && (layout.passes == 1 || !in_cluster) &&
         layout.shared_bytes + static_shared_bytes <= step.gpu().shared_bytes_per_block;
}

std::optional<RecurrentLayout> lay_out_warps(const StepContext& step, const RecurrentStep& layer,
                                             const RecurrentTiling& tiling) {
  constexpr std::int64_t most_warps = 8;
  RecurrentLayout layout{ceil_divide(layer.units, tiling.units),
                         ceil_divide(layer.batch, tiling.rows) * layer.directions};
  if (tiling.meeting == Meeting::cluster) {
    layout.blocks = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(layout.blocks));
    const bool has_clusters = step.gpu().architecture.has(Architecture::clusters);
    if (layout.blocks > (step.is_hopper() ? 16 : has_clusters ? 8 : 1)) return std::nullopt;
  }
  if (tiling.meeting == Meeting::grid && layout.blocks * layout.teams > step.gpu().sm_count)
    return std::nullopt;
  std::optional<RecurrentLayout> best;
  for (layout.bands = 1; layout.bands <= most_warps; ++layout.bands) {
    for (layout.splits = 1; layout.bands * layout.splits <= most_warps; ++layout.splits) {
      if (divide_among_warps(step, layer, tiling, layout) &&
          (!best || layout.cycles < best->cycles))
        best = layout;
    }
  }
  return best;
}

/// A guess at the cycles of the whole layer.
double cost_of(const StepContext& step, const RecurrentStep& layer, const RecurrentTiling& tiling,
               const RecurrentLayout& layout) {
  const double load =
      static_cast<double>(layer.gates() * tiling.units * layer.units * layer.bytes) / 32;
  double round = layout.cycles;
  std::int64_t room = step.gpu().sm_count;
  if (tiling.meeting == Meeting::chain) {
    round += 4000 + load;
  } else if (tiling.meeting == Meeting::grid) {
    round += 2500;
  } else if (layout.blocks > 1) {
    const std::int64_t sending = 8 + tiling.rows * tiling.units / 16;
    round += static_cast<double>(500 + layout.blocks * sending);
    // A cluster lies within one group of SMs, and so some of each group are left over.
    room = std::max(room * 3 / 4, layout.blocks);
  }
  const auto waves = static_cast<double>(ceil_divide(layout.blocks * layout.teams, room));
  return waves * (load + round * static_cast<double>(layer.rounds()));
}

/// The likeliest few of one kind, by their costs.
std::multimap<double, RecurrentTiling> best_tilings(const StepContext& step,
                                                    const RecurrentStep& layer, Meeting meeting) {
  constexpr std::size_t most = 3;
  const bool mma = step.has_tensor_cores();
  Dims widths{8, 16, 32, 64};
  if (meeting == Meeting::cluster) {
    widths.clear();
    for (std::int64_t blocks = 1; blocks <= 16; blocks *= 2)
      widths.push_back(ceil_divide(layer.units, 8 * blocks) * 8);
    widths.erase(std::unique(widths.begin(), widths.end()), widths.end());
  }
  std::multimap<double, RecurrentTiling> best;
  for (const std::int64_t units : widths) {
    std::optional<std::pair<double, RecurrentTiling>> own;
    for (std::int64_t rows = 1; rows <= 64 && rows < 2 * layer.batch; rows *= 2) {
      const RecurrentTiling tiling{meeting, units, rows, mma};
      const std::optional<RecurrentLayout> layout = lay_out_warps(step, layer, tiling);
      if (!layout) continue;
      const double cost = cost_of(step, layer, tiling, *layout);
      if (!own || cost < own->first) own = {cost, tiling};
    }
    if (own) best.insert(*own);
  }
  while (best.size() > most) best.erase(std::prev(best.end()));
  return best;
}

Offers<RecurrentTiling> list_recurrent(const StepContext& step) {
  constexpr std::size_t most_timed = 4;
  const RecurrentStep layer(step);
  std::multimap<double, RecurrentTiling> all;
  for (const Meeting meeting : {Meeting::cluster, Meeting::grid, Meeting::chain})
    all.merge(best_tilings(step, layer, meeting));
  Offers<RecurrentTiling> offers;
  for (const auto& [cost, tiling] : all)
    offers.push_back({tiling, offers.size() >= most_timed || cost > 1.6 * all.begin()->first});
  return offers;
}

std::optional<Launches> build_recurrent(StepContext& step, const RecurrentTiling& tiling) {
  constexpr std::int64_t counter_bytes = 128;
  const RecurrentStep layer(step);
  const std::optional<RecurrentLayout> layout = lay_out_warps(step, layer, tiling);
  if (!layout) return std::nullopt;
  const bool in_cluster = tiling.meeting == Meeting::cluster;
  const int threads = static_cast<int>(32 * layout->bands * layout->splits);
  const KernelWriter::Entry entry{
      "recurrent_tiles.cuh",
      "tiled_recurrent",
      {in_cluster ? 1 : 0, layout->blocks, tiling.units, tiling.rows, layout->bands, layout->splits,
       layout->tiles, layout->chunks, layout->passes, tiling.mma ? 1 : 0},
      threads};
  const LaunchShape shape{{layout->blocks * layout->teams, 1},
                          {threads, 1},
                          static_cast<int>(layout->shared_bytes),
                          in_cluster ? static_cast<int>(layout->blocks) : 1};
  if (in_cluster) return Launches{launch_rounds(step, layer, tiling.name(), entry, shape, {})};
  const Handover handover{
      step.scratch(2 * shape.grid[0] * tiling.rows * tiling.units * layer.bytes),
      carried_states(step, layer), step.scratch(layout->teams * counter_bytes)};
  const Launch whole = launch_rounds(step, layer, tiling.name(), entry, shape, handover);
  if (tiling.meeting == Meeting::chain || layer.rounds() <= 2) return round_by_round(whole, layer);
  Launches launches{only_rounds(whole, 0, 1), only_rounds(whole, 1, layer.rounds())};
  launches.back().shape.cooperative = true;
  return launches;
}

}  // namespace

extern const Family recurrent_family{
    .takes = StepKind::recurrent,
    .list = listed_by<list_recurrent>,
    .build = built_by<build_recurrent>,
};

extern const Family plain_recurrent_family{
    .takes = StepKind::recurrent,
    .list = listed_by<list_plain_recurrent>,
    .build = built_by<build_plain_recurrent>,
    .referee = listed_by<list_plain_recurrent>,
};

}  // namespace tenon::cuda

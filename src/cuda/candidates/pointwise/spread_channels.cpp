#include "cuda/candidates/pointwise/spread_channels.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/codegen/emitter.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

struct Spread {
  int channels, width;
  /// The threads of a pixel, and the vectors of each.
  int sharing, count;
  bool is_staged;

  /// A staged block's results begin on a whole vector.
  int threads() const { return is_staged ? std::max(16 / sharing, 1) * 16 * sharing : 256; }
};

/// The one from which only elementwise nodes lead to the step's result.
const ir::Node* last_window(const StepContext& step) {
  const ir::Graph& graph = step.graph();
  const ir::Value result = passes::computed_by(step.group);
  ir::Values reached{result};
  for (auto at = step.group.nodes.rbegin(); at != step.group.nodes.rend(); ++at) {
    const ir::Node& node = **at;
    if (std::ranges::count(reached, node.output()) == 0 || !keeps_spread_lanes(graph, node) ||
        graph.shape(node.output()) != graph.shape(result))
      continue;
    if (!is_elementwise(node.op)) return &node;
    reached.insert(reached.end(), node.inputs.begin(), node.inputs.end());
  }
  return nullptr;
}

std::optional<Spread> spread_of(const StepContext& step, int width) {
  constexpr std::int64_t many_results = 1 << 19, most_channels = 1 << 20;
  const ir::Node* window = step.group.anchor == nullptr ? last_window(step) : nullptr;
  if (window == nullptr) return std::nullopt;
  const ir::Type& type = step.graph().type(passes::computed_by(step.group));
  const ir::Size& last = type.shape.back();
  const bool is_small = type.count().is_number() && type.count().number() < many_results;
  if (!last.is_number() || last.number() > most_channels ||
      (is_small && !step.store.filter.prefers("pointwise")))
    return std::nullopt;
  const auto channels = static_cast<int>(last.number());
  const int vectors = channels / width;
  // With fewer threads to a pixel, each of a warp's loads would touch more lines of the cache.
  const int lanes = (size_of(type.dtype) <= 2 ? 8 : 4) *
                    (window->op == ir::Op::roi_align && channels >= 128 ? 2 : 1);
  const int most = std::min({lanes / width, vectors >= 64 ? 8 : 4, vectors / 3});
  if (most < 2) return std::nullopt;
  const auto sharing = static_cast<int>(ceil_divide(vectors, most));
  const bool fills_sectors = sharing >= 32 || width * size_of(type.dtype) >= 16;
  return Spread{channels, width, sharing, static_cast<int>(ceil_divide(vectors, sharing)),
                !fills_sectors && step.group.nodes.back()->op != ir::Op::insert};
}

Kernel write_spread(const StepContext& step, const Spread& spread) {
  const ir::Value output = passes::computed_by(step.group);
  KernelWriter writer(step);
  Emitter emitter(writer);
  writer.line("static constexpr int width = {}, channels = {};", spread.width, spread.channels);
  writer.member("Index", "count", writer.dims(output, 0, step.graph().rank(output)));
  writer.open_member("auto", "output", "Index position");
  writer.line("return {};",
              output_address(emitter, emitter.position_at(output, "position", spread.width)));
  writer.close();
  writer.open_member("auto", "compute", "Index pixel, Index column");
  Position position = emitter.position_at(output, "pixel", "column", spread.width * spread.count);
  for (int i = 0; i < spread.count; ++i) {
    const std::string column = fmt::format("column + {}", i * spread.sharing * spread.width);
    const bool may_overshoot = (i + 1) * spread.sharing * spread.width > spread.channels;
    position.spread.push_back(writer.let(
        may_overshoot ? fmt::format("least({}, Index(channels - width))", column) : column));
  }
  writer.line("return {};", emitter.lanes(step.graph().dtype(output), position.width,
                                          emitter.emit(output, position) + "[i]"));
  writer.close();
  return writer.finish({"pointwise.cuh",
                        "spread_channels",
                        {spread.sharing, spread.count, spread.is_staged ? 1 : 0},
                        spread.threads()});
}

}  // namespace

std::optional<Launch> spread_channels_launch(StepContext& step, int width) {
  const std::optional<Spread>& spread = step.once(0, [&] { return spread_of(step, width); });
  if (!spread) return std::nullopt;
  const ir::Value output = passes::computed_by(step.group);
  const int threads = spread->threads();
  const auto bytes = static_cast<int>(size_of(step.graph().dtype(output)));
  return step.launch(
      "spread channels", [&] { return write_spread(step, *spread); },
      {{ceil_divide(step.sizing.count(output) / spread->channels * spread->sharing, threads), 1},
       {threads, 1},
       spread->is_staged ? threads / spread->sharing * spread->channels * bytes : 0});
}

}  // namespace tenon::cuda

#include "cuda/candidates/pointwise.h"

#include <algorithm>

#include "base/checked.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/pointwise/spread_channels.h"
#include "cuda/candidates/pointwise/transposition.h"
#include "cuda/codegen/emitter.h"
#include "ir/quantized.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

constexpr int largest_block = 512;
/// With fewer vectors than this, the GPU has a thread for each at once.
constexpr std::int64_t many_vectors = 1 << 18;

/// Whether the step ends by padding a few channels to whole vectors, as it does for an image.
bool fills_few_channels(const StepContext& step) {
  const ir::Node& last = *step.group.nodes.back();
  const ir::Type& type = step.graph().type(last.output());
  if (last.op != ir::Op::pad || type.rank() == 0) return false;
  const ir::Size& channels = type.shape.back();
  const ir::Size& given = step.graph().shape(last.inputs[0]).back();
  return channels.is_number() && given.is_number() && given.number() < channels.number() &&
         channels.number() <= 32 && channels.number() * size_of(type.dtype) % 16 == 0;
}

int vector_width(const StepContext& step) {
  const ir::Type& type = step.graph().type(passes::computed_by(step.group));
  // Those are found one at a time. If a thread takes them all, the compiler knows where each lies.
  if (fills_few_channels(step)) return static_cast<int>(type.shape.back().number());
  const std::int64_t axis = innermost_axis(type.shape);
  const int most = ir::is_quantized_type(type.dtype)
                       ? 16
                       : std::min(8, static_cast<int>(16 / size_of(type.dtype)));
  return axis < 0 ? 1 : width_dividing(type.shape[axis], most);
}

/// Narrow vectors would leave too few bytes in flight, so a thread takes several where there are
/// many.
int repeats_for(const StepContext& step, int width) {
  const ir::Type& type = step.graph().type(passes::computed_by(step.group));
  if (type.count().is_number() && type.count().number() < many_vectors * width) return 1;
  return std::clamp(static_cast<int>(16 / (width * size_of(type.dtype))), 1, 4);
}

/// The shared memory for each thread, if it has more results than one store takes.
int staged_bytes(const StepContext& step, int width) {
  const auto vectors =
      static_cast<int>(width * size_of(step.graph().dtype(step.group.output())) / 16);
  return vectors > 1 ? 16 * (vectors | 1) : 0;
}

Kernel write_pointwise(const StepContext& step, int width) {
  const ir::Value output = passes::computed_by(step.group);
  KernelWriter writer(step);
  Emitter emitter(writer);
  if (step.group.anchor != nullptr)
    emitter.load_anchor(writer.pointer(storage_type(step.element()),
                                       [](StepContext& actual) { return actual.anchored; }));
  writer.line("static constexpr int width = {};", width);
  writer.member("Index", "count", writer.dims(output, 0, step.graph().rank(output)));
  writer.open_member("auto", "output", "Index position");
  writer.line("return {};",
              output_address(emitter, emitter.position_at(output, "position", width)));
  writer.close();
  writer.open_member("auto", "compute", "Index position");
  writer.line(
      "return {};",
      emitter.lanes(step.graph().dtype(output), width,
                    emitter.emit(output, emitter.position_at(output, "position", width)) + "[i]"));
  writer.close();
  if (staged_bytes(step, width) > 0)
    return writer.finish({"pointwise.cuh", "pixelwise", {}, largest_block});
  return writer.finish({"pointwise.cuh", "pointwise", {repeats_for(step, width)}, largest_block});
}

/// Its three arguments are filled in by the caller.
Kernel write_copy(const StepContext& step, int unit, int width) {
  const std::string type = fmt::format("uint{}", 8 * unit);
  const auto later = [](StepContext&) { return Word(); };
  KernelWriter writer(step);
  writer.line("static constexpr int width = {};", width);
  writer.member("auto", "compute",
                fmt::format("load<width>({} + position)", writer.pointer(type, later)),
                "Index position");
  writer.member("auto", "output", writer.pointer(type, later) + " + position", "Index position");
  writer.member("Index", "count", writer.size(std::nullopt, [](const StepContext&) { return 0; }));
  return writer.finish({"pointwise.cuh", "pointwise", {}, largest_block});
}

struct Pointwise {
  bool is_tiled;

  std::string name() const { return is_tiled ? "transpose" : "pointwise"; }
};

Offers<Pointwise> list(const StepContext& step) { return {{{transposes_in_tiles(step)}}}; }

Launches build(StepContext& step, const Pointwise& settings) {
  return {settings.is_tiled ? transposition_launch(step) : pointwise_launch(step)};
}

}  // namespace

extern const Family pointwise_family{
    .takes = StepKind::pointwise,
    .list = listed_by<list>,
    .build = built_by<build>,
};

int block_size_for(const Gpu& gpu, std::int64_t threads, int most) {
  int block = 128;
  while (block < most && threads / block > 4 * std::int64_t{gpu.sm_count}) block *= 2;
  return block;
}

Launch pointwise_launch(StepContext& step) {
  const int width = vector_width(step);
  if (std::optional<Launch> spread = spread_channels_launch(step, width)) return *std::move(spread);
  const std::int64_t vectors = step.sizing.count(passes::computed_by(step.group)) / width;
  const int repeats = vectors < many_vectors ? 1 : repeats_for(step, width);
  const int block = block_size_for(step.gpu(), vectors / repeats, largest_block);
  return step.launch("pointwise", [&] { return write_pointwise(step, width); },
                     {{ceil_divide(vectors, std::int64_t{block} * repeats), 1},
                      {block, 1},
                      block * staged_bytes(step, width)});
}

Launch copy_launch(StepContext& step, const Word& from, const Word& to, std::size_t bytes) {
  const std::uint64_t offsets = bytes | from.value | to.value;
  const int unit = offsets % 4 == 0 ? 4 : offsets % 2 == 0 ? 2 : 1;
  const int width = offsets % 16 == 0 ? 4 : 1;
  const auto count = static_cast<std::int64_t>(bytes / unit);
  const int threads = block_size_for(step.gpu(), count / width, largest_block);
  Launch launch = step.launch(
      fmt::format("copy {}x{}", unit, width), [&] { return write_copy(step, unit, width); },
      {{ceil_divide(count, std::int64_t{threads} * width), 1}, {threads, 1}});
  launch.words = {from, to, Word::number(count)};
  return launch;
}

}  // namespace tenon::cuda

#include "cuda/candidates/pointwise/transposition.h"

#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/codegen/emitter.h"
#include "ir/builder.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

constexpr int tile_threads = 256;

/// Axes that are neighbours both before and after a transposition, leaving aside those of size 1.
struct MovedRun {
  /// In the operand.
  std::int64_t first, end;
  std::int64_t result_end;
  /// How many of its positions a tile has, and how far apart they are in shared memory.
  int extent = 1, pitch = 1;

  ir::Size size_in(const ir::Shape& operand) const {
    return ir::product(std::span(operand).subspan(first, end - first));
  }
};

/// In the result's order.
std::vector<MovedRun> moved_runs(const ir::Graph& graph, const ir::Node& node) {
  const ir::Shape& shape = graph.shape(node.inputs[0]);
  const Dims& permutation = node.attributes.integers("permutation");
  std::vector<MovedRun> runs;
  for (std::int64_t at = 0; at < std::ssize(shape); ++at) {
    const std::int64_t axis = permutation[at];
    if (shape[axis] == 1) continue;
    const bool continues = !runs.empty() && runs.back().end <= axis &&
                           std::all_of(shape.begin() + runs.back().end, shape.begin() + axis,
                                       [](const ir::Size& size) { return size == 1; });
    if (!continues) runs.push_back({axis, 0, 0});
    runs.back().end = axis + 1;
    runs.back().result_end = at + 1;
  }
  return runs;
}

int widest_for(DType dtype) { return std::min(8, static_cast<int>(16 / size_of(dtype))); }

/// The vectors in which the group's result can be made from the node's, if each of its elements
/// comes from the one at the same position.
std::optional<int> width_after(const StepContext& step, const ir::Node& start) {
  const ir::Graph& graph = step.graph();
  const ir::Value last = passes::computed_by(step.group);
  int width = widest_for(graph.dtype(last));
  ir::Values reached;
  for (const ir::Node* node : step.group.nodes) {
    const ir::Shape& shape = graph.shape(node->output());
    bool follows = node == &start;
    for (const ir::Value input : node->inputs) {
      if (std::ranges::count(reached, input) == 0) continue;
      if (node->op != ir::Op::reshape && (!is_elementwise(node->op) || graph.shape(input) != shape))
        return std::nullopt;
      follows = true;
    }
    if (!follows) continue;
    const std::int64_t axis = innermost_axis(shape);
    width = axis < 0 ? 1 : width_dividing(shape[axis], width);
    if (node->output() == last) return width;
    reached.push_back(node->output());
  }
  return std::nullopt;
}

/// A tile spans the runs that are innermost in the operand, and those that are in the result.
struct Transposition {
  const ir::Node* node;
  std::vector<MovedRun> runs;
  /// The runs' numbers, innermost first.
  Dims operand_order, result_order;
  /// Of the result's vectors.
  int width;
  int slots = 1;

  ir::Value operand() const { return node->inputs[0]; }
  std::int64_t elements() const {
    std::int64_t count = 1;
    for (const MovedRun& run : runs) count *= run.extent;
    return count;
  }
};

/// Grows a tile until it has about `wanted` neighbouring elements in one of the orders.
void cover(const ir::Shape& shape, const Dims& order, std::int64_t wanted,
           std::vector<MovedRun>& runs) {
  for (const std::int64_t number : order) {
    MovedRun& run = runs[number];
    const ir::Size size = run.size_in(shape);
    if (size.is_number() && size.number() <= std::max<std::int64_t>(wanted * 3 / 2, run.extent)) {
      run.extent = static_cast<int>(size.number());
      wanted /= run.extent;
      if (wanted <= 1) return;
      continue;
    }
    // A run that is innermost on either side needs a power of two, for its vectors.
    run.extent =
        std::max(run.extent, static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(wanted))));
    return;
  }
}

void choose_tile(const ir::Shape& shape, Transposition& found) {
  constexpr std::int64_t most_elements = 5120;
  cover(shape, found.operand_order, 32, found.runs);
  cover(shape, found.result_order, 32, found.runs);
  for (std::int64_t wanted = 64; wanted <= most_elements; wanted *= 2) {
    for (const Dims* order : {&found.result_order, &found.operand_order}) {
      Transposition larger = found;
      cover(shape, *order, wanted, larger.runs);
      if (larger.elements() <= most_elements) found.runs = larger.runs;
    }
  }
  // An odd pitch spreads the result's neighbours over the banks.
  const std::int64_t spread =
      found.result_order[found.result_order[0] == found.operand_order[0] ? 1 : 0];
  for (const std::int64_t number : found.operand_order) {
    MovedRun& run = found.runs[number];
    run.pitch = found.slots | (number == spread ? 1 : 0);
    found.slots = run.pitch * run.extent;
  }
}

/// Whether the operand's neighbours stay together in runs too short to read by themselves.
bool scatters(const StepContext& step, const Transposition& found) {
  constexpr std::int64_t sector = 32;
  if (found.operand_order[0] != found.result_order[0]) return true;
  const ir::Type& type = step.graph().type(found.operand());
  const ir::Size bytes =
      found.runs.back().size_in(type.shape) * static_cast<std::int64_t>(size_of(type.dtype));
  return bytes.is_number() && bytes.number() < 2 * sector && bytes != sector;
}

std::optional<Transposition> find_transposition(const StepContext& step) {
  for (const ir::Node* node : step.group.nodes) {
    if (node->op != ir::Op::transpose || step.sizing.count(node->output()) == 0) continue;
    const std::vector<MovedRun> runs = moved_runs(step.graph(), *node);
    const std::optional<int> width = width_after(step, *node);
    if (!width || runs.size() < 2) continue;
    Dims order = ir::all_axes(std::ssize(runs));
    std::ranges::reverse(order);
    Transposition found{node, runs, order, order, *width};
    std::ranges::sort(found.operand_order, std::greater(),
                      [&](std::int64_t number) { return runs[number].end; });
    if (!scatters(step, found)) continue;
    choose_tile(step.graph().shape(found.operand()), found);
    return found;
  }
  return std::nullopt;
}

std::int64_t count_tiles(const StepContext& step, const Transposition& found) {
  std::int64_t tiles = 1;
  for (const MovedRun& run : found.runs)
    tiles *= ceil_divide(run.size_in(step.sizing.type(found.operand()).shape).number(), run.extent);
  return tiles;
}

/// Writes the member that finds a tile's vectors in the operand, or else in the result.
void write_places(KernelWriter& writer, const Transposition& found, bool in_result) {
  const ir::Value x = found.operand(), value = in_result ? found.node->output() : x;
  writer.open_member("TilePlace", in_result ? "in_result" : "in_operand", "uint32 number");
  writer.line("Index tile = blockIdx.x; TilePlace place;");
  for (const std::int64_t number : found.result_order) {
    const MovedRun& run = found.runs[number];
    const std::string tiles = writer.let(
        fmt::format("over({0} + {1} - 1, {1})", writer.dims(x, run.first, run.end), run.extent));
    writer.line("const Index first{0} = within(tile, {1}) * {2}; tile = over(tile, {1});", number,
                tiles, run.extent);
  }
  std::string width = in_result ? "width" : "read_width";
  for (const std::int64_t number : in_result ? found.result_order : found.operand_order) {
    const MovedRun& run = found.runs[number];
    writer.line("place.along<{}, {}, {}, {}>(number, first{}, {}, {});", run.extent,
                std::exchange(width, "1"), run.pitch,
                !run.size_in(writer.graph().shape(x)).is_multiple_of(run.extent), number,
                writer.dims(x, run.first, run.end),
                writer.dims(value, in_result ? run.result_end : run.end, writer.graph().rank(x)));
  }
  writer.line("return place;");
  writer.close();
}

void write_read(KernelWriter& writer, const Transposition& found) {
  const ir::Value x = found.operand();
  const ir::Shape& shape = writer.graph().shape(x);
  const passes::Group& group = writer.step().group;
  // A vector that is only loaded may reach across axes.
  const int width =
      width_dividing(group.computes(x) ? shape[innermost_axis(shape)]
                                       : found.runs[found.operand_order[0]].size_in(shape),
                     widest_for(writer.graph().dtype(x)));
  const bool has_window = std::ranges::any_of(group.nodes, [](const ir::Node* node) {
    return category_of(node->op) == ir::Category::window;
  });
  writer.line("static constexpr int read_width = {}, unrolled_reads = {};", width,
              has_window ? 1 : 32);
  writer.open_member("auto", "read", "Index position");
  Emitter emitter(writer);
  writer.line("return {};", emitter.emit(x, emitter.position_at(x, "position", width)));
  writer.close();
}

Kernel write_transposition(const StepContext& step, const Transposition& found) {
  const ir::Value x = found.operand(), last = passes::computed_by(step.group);
  KernelWriter writer(step);
  writer.line("using Value = {};", register_type(step.graph().dtype(x)));
  writer.line("static constexpr int width = {}, lane_pitch = {};", found.width,
              found.runs.back().pitch);
  write_read(writer, found);
  write_places(writer, found, false);
  write_places(writer, found, true);
  Emitter emitter(writer);
  writer.open_member("auto", "output", "Index position");
  writer.line("return {};",
              output_address(emitter, emitter.position_at(last, "position", found.width)));
  writer.close();
  writer.open_member("auto", "finish", "Index position, const Lanes<Value, width>& moved");
  emitter.hold(found.node->output(), "moved");
  writer.line("return {};",
              emitter.lanes(
                  step.graph().dtype(last), found.width,
                  emitter.emit(last, emitter.position_at(last, "position", found.width)) + "[i]"));
  writer.close();
  return writer.finish(
      {"transpose.cuh", "transpose", {found.elements(), tile_threads}, tile_threads});
}

}  // namespace

bool transposes_in_tiles(const StepContext& step) {
  const std::optional<Transposition> found = find_transposition(step);
  if (!found) return false;
  const std::int64_t count = step.sizing.count(found->operand()), tiles = count_tiles(step, *found);
  const bool are_tiles_full = count / tiles >= 512;
  // One kernel serves all shapes, unless it would be slow.
  if (!is_static(step.graph().shape(found->operand())))
    return found->elements() >= 512 && (are_tiles_full || tiles <= 512);
  return are_tiles_full && count >= 1 << 15;
}

Launch transposition_launch(StepContext& step) {
  const Transposition found = find_transposition(step).value();
  const DType dtype = step.graph().dtype(found.operand());
  const int bytes = is_half(dtype) ? 4 : static_cast<int>(size_of(dtype));
  return step.launch("transpose", [&] { return write_transposition(step, found); },
                     {{count_tiles(step, found), 1}, {tile_threads, 1}, found.slots * bytes});
}

}  // namespace tenon::cuda

#include "cuda/candidates/transposition.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/codegen/emitter.h"
#include "passes/fusion/moves.h"

namespace tenon::cuda {
namespace {

constexpr int tile_threads = 256;

/// Axes that are neighbours both before and after a transposition, leaving aside those of size 1.
struct MovedRun {
  /// In the operand.
  std::int64_t first, end;
  std::int64_t result_end;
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

/// A transposition as a batch of matrices, whose columns are innermost in the operand and whose
/// rows are innermost in the result.
struct Transposition {
  const ir::Node* node;
  std::vector<MovedRun> batch;
  MovedRun rows, columns;
  /// Of the result's vectors.
  int width;
  int tile_rows = 64, tile_columns = 64;

  ir::Value operand() const { return node->inputs[0]; }
  ir::Size size_in(const ir::Shape& shape, const MovedRun& run) const {
    return ir::product(std::span(shape).subspan(run.first, run.end - run.first));
  }
};

/// A short side is taken whole, and the other grows to make up for it.
void choose_tile(const ir::Shape& shape, Transposition& found) {
  constexpr std::int64_t elements = 4096;
  const auto limited = [](const ir::Size& size, std::int64_t most) {
    return static_cast<int>(size.is_number() && size.number() <= most * 3 / 2 ? size.number()
                                                                              : most);
  };
  const ir::Size rows = found.size_in(shape, found.rows),
                 columns = found.size_in(shape, found.columns);
  found.tile_rows = limited(rows, 64);
  found.tile_columns = limited(columns, 64);
  if (found.tile_rows < found.tile_columns)
    found.tile_columns = limited(columns, elements / found.tile_rows / 32 * 32);
  else
    found.tile_rows = limited(rows, elements / found.tile_columns / 32 * 32);
}

std::optional<Transposition> find_transposition(const StepContext& step) {
  for (const ir::Node* node : step.group.nodes) {
    if (node->op != ir::Op::transpose || step.sizing.count(node->output()) == 0) continue;
    std::vector<MovedRun> runs = moved_runs(step.graph(), *node);
    const auto innermost = std::ranges::max_element(runs, {}, &MovedRun::end);
    const std::optional<int> width = width_after(step, *node);
    if (!width || runs.empty() || innermost + 1 == runs.end()) continue;
    Transposition found{node, {}, runs.back(), *innermost, *width};
    runs.erase(innermost);
    runs.pop_back();
    found.batch = std::move(runs);
    choose_tile(step.graph().shape(found.operand()), found);
    return found;
  }
  return std::nullopt;
}

std::int64_t count_tiles(const StepContext& step, const Transposition& found) {
  const ir::Shape& shape = step.sizing.type(found.operand()).shape;
  const std::int64_t rows = found.size_in(shape, found.rows).number();
  const std::int64_t columns = found.size_in(shape, found.columns).number();
  return step.sizing.count(found.operand()) / (rows * columns) *
         ceil_divide(rows, found.tile_rows) * ceil_divide(columns, found.tile_columns);
}

/// Writes the member that gives a matrix's offset in the operand, or else in the result.
void write_start(KernelWriter& writer, const Transposition& found, bool in_result) {
  const ir::Value value = in_result ? found.node->output() : found.operand();
  writer.open_member("Index", in_result ? "result_start" : "source_start", "Index matrix");
  writer.line("Index start = 0;");
  for (auto run = found.batch.rbegin(); run != found.batch.rend(); ++run) {
    writer.line(
        "start += within(matrix, {0}) * {1}; matrix = over(matrix, {0});",
        writer.dims(found.operand(), run->first, run->end),
        writer.dims(value, in_result ? run->result_end : run->end, writer.graph().rank(value)));
  }
  writer.line("return start;");
  writer.close();
}

void write_read(KernelWriter& writer, const Transposition& found) {
  const ir::Value x = found.operand();
  const ir::Shape& shape = writer.graph().shape(x);
  const passes::Group& group = writer.step().group;
  // A vector that is only loaded may reach across axes.
  const int width = width_dividing(
      group.computes(x) ? shape[innermost_axis(shape)] : found.size_in(shape, found.columns),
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
  const std::int64_t rank = step.graph().rank(x);
  KernelWriter writer(step);
  writer.line("using Value = {};", register_type(step.graph().dtype(x)));
  writer.line("static constexpr int width = {};", found.width);
  writer.member("Index", "rows", writer.dims(x, found.rows.first, found.rows.end));
  writer.member("Index", "columns", writer.dims(x, found.columns.first, found.columns.end));
  writer.member("Index", "row_stride", writer.dims(x, found.rows.end, rank));
  writer.member("Index", "column_stride",
                writer.dims(found.node->output(), found.columns.result_end, rank));
  write_start(writer, found, false);
  write_start(writer, found, true);
  write_read(writer, found);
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
  return writer.finish({"transpose.cuh",
                        "transpose",
                        {found.tile_rows, found.tile_columns, tile_threads},
                        tile_threads});
}

}  // namespace

bool transposes_in_tiles(const StepContext& step) {
  const std::optional<Transposition> found = find_transposition(step);
  if (!found) return false;
  const std::int64_t count = step.sizing.count(found->operand()), tiles = count_tiles(step, *found);
  const bool are_tiles_full = count / tiles >= 512;
  // One kernel serves all shapes, unless it would be slow.
  if (!is_static(step.graph().shape(found->operand())))
    return found->tile_rows * found->tile_columns >= 512 && (are_tiles_full || tiles <= 512);
  return are_tiles_full && count >= 1 << 15;
}

Launch transposition_launch(StepContext& step) {
  const Transposition found = find_transposition(step).value();
  const DType dtype = step.graph().dtype(found.operand());
  const int bytes = is_half(dtype) ? 4 : static_cast<int>(size_of(dtype));
  return step.launch("transpose", [&] { return write_transposition(step, found); },
                     {{count_tiles(step, found), 1},
                      {tile_threads, 1},
                      found.tile_rows * (found.tile_columns | 1) * bytes});
}

}  // namespace tenon::cuda

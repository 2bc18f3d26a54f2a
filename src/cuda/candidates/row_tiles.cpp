#include "cuda/candidates/row_tiles.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/codegen/emitter.h"
#include "cuda/codegen/epilogue.h"
#include "ir/primitives/reduction.h"

namespace tenon::cuda {
namespace {

bool is_reduction(const StepContext& step) { return step.anchor().op == ir::Op::reduce; }

bool finds_position(const StepContext& step) {
  return is_reduction(step) && ir::gives_position(ir::reduction_of(step.anchor().attributes));
}

/// The squares of a float16 fit in a float32, and nothing helps a float64.
bool squares_may_overflow(const StepContext& step) {
  return step.anchor().op == ir::Op::normalize && step.element() != DType::float16 &&
         step.element() != DType::float64;
}

/// At least the size of the kernel's `Summary`.
int summary_bytes(const StepContext& step) {
  const int number = is_float(step.element()) && step.element() != DType::float64 ? 4 : 8;
  if (finds_position(step)) return step.needs_wide_indices() || step.element_bytes() == 8 ? 16 : 8;
  if (step.anchor().op == ir::Op::normalize) return (squares_may_overflow(step) ? 8 : 4) * number;
  return is_reduction(step) ? number : 2 * number;
}

/// The lanes that share a statistic.
int lanes_sharing(const RowLayout& layout) {
  return layout.along_rows ? layout.width : std::gcd(layout.width, layout.group);
}

/// The reads that a thread has in flight, which should come to 64 bytes.
int reads_in_batch(const StepContext& step, const RowLayout& layout) {
  const int most = layout.width <= 2 ? 8 : 4;
  const ir::Shape& shape = step.graph().shape(step.anchor().inputs[0]);
  const auto is_fixed = [&](std::int64_t axis) { return shape[axis].is_number(); };
  return std::ranges::all_of(ir::mixed_axes(step.graph().call(step.anchor())), is_fixed)
             ? static_cast<int>(std::clamp<std::int64_t>(layout.reads(), 1, most))
             : most;
}

void write_reduction_members(KernelWriter& writer, const RowLayout& layout) {
  const ir::Node& node = writer.step().anchor();
  const ir::Value x = node.inputs[0];
  const ir::Reduction reduction = ir::reduction_of(node.attributes);
  const Dims& axes = node.attributes.integers("axes");
  writer.line("static constexpr bool is_mean = {}, takes_largest = {}, takes_last = {};",
              reduction == ir::Reduction::mean, reduction == ir::Reduction::argmax,
              node.attributes.flag("last"));
  writer.line("TENON_INLINE static Sum combine(Sum a, Sum b) {{ return op::{}(a, b); }}",
              ir::primitive(ir::combiner_of(reduction)).name);
  writer.line("TENON_INLINE static {} identity() {{ return {}; }}",
              register_type(writer.graph().dtype(x)),
              literal(ir::identity_of(reduction, writer.graph().dtype(x))));
  writer.member("Index", "results", "rows(p) * columns(p)");
  std::string length = "1";
  for (const std::int64_t axis : axes) length += " * " + writer.dim(x, axis);
  writer.member("Index", "length", length);
  writer.open_member("auto", "read", "Index result, Index element");
  Emitter emitter(writer);
  Position position = emitter.position_at(node.output(), "result", layout.width);
  position.flat.clear();
  position.lane_axis = innermost_axis(writer.graph().shape(x));
  emitter.unflatten(x, axes, "element", position.coordinates);
  writer.line("return {};", emitter.lanes(writer.graph().dtype(x), layout.width,
                                          emitter.emit(x, position) + "[i]"));
  writer.close();
}

void write_mapping_members(KernelWriter& writer, const RowLayout& layout) {
  const ir::Value x = writer.step().anchor().inputs[0];
  write_row_settings(writer);
  writer.member("Index", "results",
                layout.along_rows ? "rows(p)" : writer.dim(x, 0) + " * columns(p)");
  writer.member("Index", "length", layout.along_rows ? "columns(p)" : writer.dim(x, 1));
  writer.open_member("auto", "read", "Index result, Index element");
  Emitter emitter(writer);
  const Position position =
      layout.along_rows
          ? emitter.position_at(x, "result", "element", layout.width)
          : Position{{writer.let("over(result, columns(p))"), "element",
                      writer.let("within(result, columns(p))")},
                     layout.width,
                     2,
                     writer.let("(over(result, columns(p)) * length(p) + element) * columns(p) + "
                                "within(result, columns(p))")};
  writer.line("return {};", emitter.lanes(writer.graph().dtype(x), layout.width,
                                          emitter.emit(x, position) + "[i]"));
  writer.close();
}

/// In a block. An SM has registers for that many at least, and a second wave of blocks costs as
/// much as another launch.
int most_threads(const StepContext& step) { return is_reduction(step) ? 1024 : 512; }

/// Its first six arguments are filled in for each launch.
Kernel write_row_tiles(const StepContext& step, const RowLayout& layout) {
  KernelWriter writer(step);
  for (const char* name : {"across", "cluster", "parts_read", "parts_written"})
    writer.member("int", name, writer.size(std::nullopt, [](const StepContext&) { return 0; }));
  for (const char* name : {"summaries_read", "summaries_written"})
    writer.member("auto", name, writer.pointer("uint8", [](StepContext&) { return Word(); }));
  write_epilogue(writer, is_reduction(step) && layout.along_rows ? 1 : layout.width);
  writer.line("static constexpr bool along_rows = {};", layout.along_rows);
  writer.line("static constexpr int read_width = {}, span = {}, group = {}, batch = {};",
              layout.width, lanes_sharing(layout), layout.group, reads_in_batch(step, layout));
  (is_reduction(step) ? write_reduction_members : write_mapping_members)(writer, layout);
  const std::string name(ir::primitive(step.anchor().op).name);
  return writer.finish({"reduce.cuh",
                        finds_position(step) ? "find_extreme"
                        : is_reduction(step) ? name
                                             : "streamed_" + name,
                        {},
                        most_threads(step)});
}

/// Summaries in memory: one for each part of each row.
struct Summaries {
  std::int64_t parts = 0;
  Word address = {};
};

class RowTiler {
 public:
  explicit RowTiler(StepContext& step) : step_(step), layout_(row_layout(step)) {}

  std::optional<Launches> launches(RowBlock wanted, bool may_split) {
    const Block block = block_for(wanted);
    const std::int64_t parts = may_split ? parts_for(block) : 1;
    if (block.threads > most_threads(step_) ||
        shared_bytes(block) > step_.gpu().shared_bytes_per_block)
      return std::nullopt;
    if (wanted.cluster > 1) {
      const Summaries shared = reserve(wanted.cluster);
      return Launches{launch(block, 1, shared, shared, wanted.cluster)};
    }
    if (parts == 1) return Launches{launch(block, 1, {}, {})};
    Summaries summaries = reserve(parts);
    Launches all{launch(block, parts, {}, summaries)};
    if (is_reduction(step_)) {
      all.push_back(launch(merging_block(parts), 1, summaries, {}));
      return all;
    }
    // Each block merges its rows' summaries for itself, unless that takes longer than a launch.
    if (parts * rows_of(block) > 8 * std::int64_t{block.threads}) {
      const Summaries whole = reserve(1);
      all.push_back(launch(merging_block(parts), 1, std::exchange(summaries, whole), whole));
    }
    all.push_back(launch(block, parts, summaries, {}));
    return all;
  }

 private:
  struct Block {
    int threads, across;

    int lines() const { return threads / across; }
  };

  /// Its threads lie across whole groups.
  Block block_for(RowBlock wanted) const {
    const int threads = wanted.results * wanted.parts;
    if (layout_.along_rows) return {threads, wanted.parts};
    const int unit = layout_.group / lanes_sharing(layout_);
    return {std::max(threads, ceil_to_warps(unit)), std::max(wanted.results / unit, 1) * unit};
  }

  static int ceil_to_warps(int threads) { return static_cast<int>(ceil_divide(threads, 32)) * 32; }

  /// One in which a thread has about two summaries to fetch.
  Block merging_block(std::int64_t parts) const {
    constexpr int threads = 256;
    const std::int64_t fetched = layout_.along_rows ? parts : parts * layout_.width / layout_.group;
    const auto sharing =
        static_cast<int>(std::bit_ceil(std::clamp<std::uint64_t>(fetched / 2, 1, threads)));
    return block_for({threads / sharing, sharing});
  }

  /// Rows or groups.
  std::int64_t rows_of(const Block& block) const {
    return layout_.along_rows ? block.lines() : block.across * layout_.width / layout_.group;
  }
  std::int64_t all_rows() const { return layout_.rows / layout_.group; }

  /// Among how many blocks a row is shared. A launch takes as long as a few batches.
  std::int64_t parts_for(const Block& block) const {
    const std::int64_t sharing = layout_.along_rows ? block.across : block.lines();
    const std::int64_t batches =
        ceil_divide(layout_.reads(), sharing * reads_in_batch(step_, layout_));
    const std::int64_t resident =
        std::int64_t{step_.gpu().sm_count} * (most_threads(step_) / block.threads);
    const std::int64_t room =
        std::max<std::int64_t>(resident / ceil_divide(all_rows(), rows_of(block)), 1);
    const std::int64_t each = ceil_divide(batches, room);
    return batches - each < 4 ? 1 : ceil_divide(batches, each);
  }

  int shared_bytes(const Block& block) const {
    const int count = block.threads * layout_.width / lanes_sharing(layout_);
    return (count + count / 8 + count / 64) * summary_bytes(step_);
  }

  Summaries reserve(std::int64_t parts) {
    return {parts, step_.scratch(parts * all_rows() * summary_bytes(step_))};
  }

  Launch launch(const Block& block, std::int64_t parts, const Summaries& read,
                const Summaries& written, int cluster = 1) {
    Launch made = step_.launch("row tiles", [&] { return write_row_tiles(step_, layout_); },
                               {{ceil_divide(all_rows(), rows_of(block)) * cluster, parts},
                                {block.threads, 1},
                                shared_bytes(block),
                                cluster});
    std::ranges::copy(
        std::array{Word::number(block.across), Word::number(cluster), Word::number(read.parts),
                   Word::number(written.parts), read.address, written.address},
        made.words.begin());
    return made;
  }

  StepContext& step_;
  RowLayout layout_;
};

}  // namespace

RowLayout row_layout(const StepContext& step) {
  return step.once(0, [&]() -> RowLayout {
    const ir::Node& node = step.anchor();
    const ir::Value x = node.inputs[0];
    const ir::Shape& shape = step.graph().shape(x);
    const int most =
        is_half(step.element()) || is_half(step.graph().dtype(step.group.output())) ? 8 : 4;
    if (is_reduction(step)) {
      const std::int64_t axis = innermost_axis(shape), rows = step.sizing.count(node.output());
      const bool along_rows = std::ranges::count(node.attributes.integers("axes"), axis) > 0;
      return {along_rows,
              along_rows ? width_dividing(shape[axis], most) : epilogue_width(step, most), 1, rows,
              step.sizing.count(x) / rows};
    }
    const bool along_rows = !node.attributes.has("axes");
    const Dims dims = step.sizing.dims(x);
    const std::int64_t length = along_rows ? dims.back() : dims[1];
    const auto group =
        static_cast<int>(node.attributes.has("group") ? node.attributes.integer("group") : 1);
    // A thread has registers for the moments of eight rows, or of four at two scales.
    const int width = epilogue_width(step, !along_rows && squares_may_overflow(step) ? 4 : most);
    return {along_rows, width, group, product(dims) / length, length};
  });
}

std::optional<Launches> row_tile_launches(StepContext& step, RowBlock block, bool may_split) {
  return RowTiler(step).launches(block, may_split);
}

void write_row_settings(KernelWriter& writer) {
  const ir::Node& node = writer.step().anchor();
  if (node.op == ir::Op::softmax) {
    writer.line("static constexpr bool is_rounded = {};",
                is_half(writer.graph().dtype(node.output())));
    return;
  }
  writer.line("static constexpr bool centered = {}, may_overflow = {};",
              node.attributes.flag("centered"), squares_may_overflow(writer.step()));
  writer.line("TENON_INLINE static Sum epsilon() {{ return {}; }}",
              literal(make_tensor<double>(DType::float64, {}, {node.attributes.real("epsilon")})));
}

}  // namespace tenon::cuda

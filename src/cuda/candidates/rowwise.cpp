#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/pointwise.h"
#include "cuda/candidates/row_tiles.h"
#include "cuda/codegen/emitter.h"
#include "cuda/codegen/epilogue.h"

namespace tenon::cuda {
namespace {

constexpr std::int64_t most_held_elements = 32;
/// The threads in a block, where each takes two rows.
constexpr int pairs_block = 128;

std::int64_t power_of_two_from(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

Kernel write_rowwise(const StepContext& step, int width, int row_threads, std::int64_t held,
                     int together) {
  const ir::Node& node = step.anchor();
  KernelWriter writer(step);
  write_epilogue(writer, width);
  write_row_settings(writer);
  writer.open_member("auto", "read", "Index row, Index column");
  Emitter emitter(writer);
  const ir::Value x = node.inputs[0];
  writer.line(
      "return {};",
      emitter.lanes(step.graph().dtype(x), width,
                    emitter.emit(x, emitter.position_at(x, "row", "column", width)) + "[i]"));
  writer.close();
  const int threads = together > 1 ? pairs_block : 512;
  // Left to itself, the compiler loads all of the epilogue's operands at once, and few rows then
  // fit on an SM.
  const bool is_light = together * held * width <= 24 && step.element() != DType::float64;
  const int registers = is_light ? 64 : 128;
  return writer.finish({"rowwise.cuh",
                        std::string(ir::primitive(node.op).name),
                        {row_threads, held, together},
                        threads,
                        step.gpu().architecture.registers_per_sm / registers / threads});
}

struct Rows {
  /// That share a row.
  int threads;
  /// Of threads that lie across neighbouring rows, where a row is not the last axis.
  int results = 0;
  int cluster = 1;
  /// The rows that a thread takes.
  int together = 1;

  std::string name() const {
    if (together > 1) return fmt::format("rows {} by {}", threads, together);
    if (results == 0) return fmt::format("rows {}", threads);
    return fmt::format("rows {}{}x{}", cluster > 1 ? fmt::format("cluster {} ", cluster) : "",
                       results, threads);
  }
};

bool has_fixed_columns(const StepContext& step) {
  return step.graph().shape(step.anchor().output()).back().is_number();
}

/// One kernel serves every block shape, so trying many costs no compiling.
Offers<Rows> list_middle_axis(const RowLayout& layout) {
  Offers<Rows> offers;
  for (const int results : {8, 4, 16, 2, 1, 32, 64, 256}) {
    for (const int threads : {256, 512}) {
      const int parts = threads / results;
      const bool is_wide_enough =
          results >= 4 || results * 2 > layout.vectors() || layout.length <= 4096;
      if (results < 2 * layout.vectors() && is_wide_enough &&
          (parts <= layout.length || results == 256) &&
          (parts >= 16 || layout.length <= 1024 || layout.vectors() >= 1 << 14))
        offers.push_back({{parts, results}});
    }
  }
  return offers.empty() ? Offers<Rows>{{{8, 32}}} : offers;
}

/// A cluster saves a launch, which counts where the tensor is a few batches for each thread.
bool suits_clusters(const StepContext& step, const RowLayout& layout) {
  return step.gpu().architecture.has(Architecture::clusters) && layout.reads() >= 512 &&
         layout.vectors() * layout.reads() <= 1 << 21;
}

Offers<Rows> with_clusters(const StepContext& step, const RowLayout& layout, Offers<Rows> offers) {
  if (!suits_clusters(step, layout)) return offers;
  for (const int cluster : {8, 4}) {
    for (const int threads : {512, 256}) {
      if (layout.along_rows) offers.push_back({{threads, 1, cluster}});
      for (const int results : {2, 4, 16}) {
        if (!layout.along_rows && results < 2 * layout.vectors())
          offers.push_back({{threads / results, results, cluster}});
      }
    }
  }
  return offers;
}

/// A row's scale and shift in float32 are four times its own bytes in 16 bits, so among many rows
/// it pays for a thread to load them once for two.
bool suits_pairs(const StepContext& step, const RowLayout& layout) {
  return step.anchor().op == ir::Op::normalize && step.element() != DType::float64 &&
         layout.rows >= 512 && layout.length <= pairs_block * most_held_elements;
}

Offers<Rows> list_rows(const StepContext& step) {
  const RowLayout layout = row_layout(step);
  if (!layout.along_rows) return with_clusters(step, layout, list_middle_axis(layout));
  const auto offer = [](std::int64_t threads) { return Offer<Rows>{{static_cast<int>(threads)}}; };
  if (!has_fixed_columns(step)) {
    if (layout.reads() <= 16 && layout.rows >= 1 << 14) return {offer(4), offer(1), offer(32)};
    return {offer(32), offer(512)};
  }
  const std::int64_t least = power_of_two_from(ceil_divide(layout.length, most_held_elements));
  if (least > 512) return with_clusters(step, layout, {offer(512), offer(256)});
  const std::int64_t fewest = std::max<std::int64_t>(least, 32);
  const std::int64_t most = std::min<std::int64_t>(power_of_two_from(layout.reads()), 512);
  // Many short rows need several reads in flight from each thread.
  if (most <= 32 && most > 1 && layout.rows * most >= 1 << 18)
    return {offer(std::max(most / 4, least)), offer(most)};
  if (layout.reads() < 32) return {offer(most)};
  Offers<Rows> offers{offer(fewest)};
  if (most != fewest) offers.push_back(offer(most));
  if (suits_pairs(step, layout))
    offers.push_back({{.threads = static_cast<int>(least), .together = 2}});
  return offers;
}

/// Threads that exchange nothing.
Offers<Rows> thread_for_each_row(const StepContext& /*step*/) { return {{.settings = {1}}}; }

/// Small blocks fill an SM more evenly, so they grow only until they read enough to be worth
/// starting.
int rows_block(const StepContext& step, const RowLayout& layout, int row_threads) {
  constexpr std::int64_t enough_bytes = 3072;
  const std::int64_t rows = ceil_divide(enough_bytes, layout.length * step.element_bytes());
  const auto most =
      static_cast<int>(std::min<std::int64_t>(power_of_two_from(rows) * row_threads, 512));
  return std::max(block_size_for(step.gpu(), layout.rows * row_threads, most), row_threads);
}

std::optional<Launches> build_rows(StepContext& step, const Rows& settings) {
  const RowLayout layout = row_layout(step);
  const std::int64_t held = ceil_divide(layout.reads(), settings.threads);
  const int threads =
      settings.together > 1 ? pairs_block : rows_block(step, layout, settings.threads);
  if (!layout.along_rows || !has_fixed_columns(step) || held * layout.width > most_held_elements) {
    const int results = settings.results > 0 ? settings.results : threads / settings.threads;
    return row_tile_launches(step, {results, settings.threads, settings.cluster},
                             settings.threads > 1 || settings.results > 0);
  }
  return one_kernel(
      step, settings.name(),
      {{ceil_divide(layout.rows, threads / settings.threads * settings.together), 1}, {threads, 1}},
      [&] { return write_rowwise(step, layout.width, settings.threads, held, settings.together); });
}

struct Reduce {
  RowBlock block;

  std::string name() const {
    const std::string shared = block.cluster > 1 ? fmt::format("cluster {} ", block.cluster) : "";
    return fmt::format("reduce {}{}x{}", shared, block.results, block.parts);
  }
};

Offers<Reduce> list_reduce(const StepContext& step) {
  const RowLayout layout = row_layout(step);
  const std::int64_t length = layout.length;
  const bool has_many_short_rows =
      layout.along_rows && layout.reads() <= 32 && layout.rows >= 1 << 14;
  Offers<Reduce> offers;
  // One kernel serves every block shape, so trying many costs no compiling.
  for (const int threads : {256, 1024, 64}) {
    for (const int parts : {32, 256, 1, 8, 64, 128, 512, 1024, 2, 4}) {
      const int results = threads / parts;
      // A long row needs many threads, unless that leaves too few across the rows for a whole
      // sector.
      const bool is_shared_enough = length / parts <= std::max<std::int64_t>(length / 64, 256) ||
                                    (!layout.along_rows && threads == 256 && parts >= 8);
      if (parts > threads || parts >= 2 * std::max<std::int64_t>(length, 1) ||
          (threads > 64 && results >= 2 * layout.vectors()) || !is_shared_enough ||
          ((parts == 2 || parts == 4) && !has_many_short_rows))
        continue;
      offers.push_back({{{results, parts}}});
    }
  }
  if (layout.reads() >= 4096 && suits_clusters(step, layout)) {
    const int results = layout.along_rows ? 1 : 4;
    for (const int threads : {256, 512}) offers.push_back({{{results, threads / results, 8}}});
  }
  return offers;
}

/// Threads that exchange nothing.
Offers<Reduce> thread_for_each_result(const StepContext& /*step*/) {
  return {{.settings = {{64, 1}}}};
}

std::optional<Launches> build_reduce(StepContext& step, const Reduce& settings) {
  return row_tile_launches(step, settings.block, settings.block.parts > 1);
}

}  // namespace

extern const Family rows_family{
    .takes = StepKind::rows,
    .list = listed_by<list_rows>,
    .build = built_by<build_rows>,
    .referee = listed_by<thread_for_each_row>,
};

extern const Family reduce_family{
    .takes = StepKind::reduction,
    .list = listed_by<list_reduce>,
    .build = built_by<build_reduce>,
    .referee = listed_by<thread_for_each_result>,
};

}  // namespace tenon::cuda

// The attention kernels that any GPU can run.
#include <algorithm>
#include <array>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/attention/attention_problem.h"
#include "cuda/candidates/attention/split_attention.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/update.h"
#include "cuda/codegen/emitter.h"
#include "cuda/codegen/epilogue.h"

namespace tenon::cuda {
namespace {

/// How WarpAttention holds a step's heads.
struct HeadTiles {
  /// Of the keys, and of a job's values. They are rounded up to 16.
  int features, values;
  bool uses_tensor_cores;
  /// Those of a head that can be read at a time.
  int bytes;

  bool operator==(const HeadTiles&) const = default;

  /// Nothing if the kernels cannot take the step.
  static std::optional<HeadTiles> of(const StepContext& step) {
    constexpr std::int64_t most_features = 1024, most_values = 256;
    const AttentionShape& shape = attention_shape(step);
    if (step.element() == DType::float64 || step.sizing.count(step.anchor().inputs[1]) == 0 ||
        shape.key_features > most_features)
      return std::nullopt;
    const std::int64_t slices = ceil_divide(shape.value_features, most_values);
    const auto values = static_cast<int>(16 * ceil_divide(shape.value_features, 16 * slices));
    const bool is_voltas =
        step.element() == DType::float16 && step.gpu().architecture.has(Architecture::volta_mma);
    return HeadTiles{std::max(static_cast<int>(16 * ceil_divide(shape.key_features, 16)), values),
                     values, step.has_tensor_cores() || is_voltas,
                     head_width(step) * step.element_bytes()};
  }

  std::string name() const {
    return fmt::format("{}{}{}", features, values != features ? fmt::format("+{}", values) : "",
                       bytes == 16 ? "" : fmt::format(" by {} bytes", bytes));
  }
  int shared_bytes(const StepContext& step, int queries, int keys) const {
    return (queries + keys) * (features * step.element_bytes() + 16) +
           keys * (values * step.element_bytes() + 16);
  }
  std::int64_t jobs(const AttentionShape& shape, int rows) const {
    return shape.batches * shape.shared_heads * ceil_divide(shape.value_features, values) *
           ceil_divide(shape.queries * (shape.heads / shape.shared_heads), rows);
  }
  void write_problem(KernelWriter& writer) const {
    write_attention_problem(writer, epilogue_width(writer.step(), 4));
    writer.line("static constexpr bool uses_tensor_cores = {};", uses_tensor_cores);
    writer.line("static constexpr int head_width = {};", bytes / writer.step().element_bytes());
  }
};

bool fits_in_block(const StepContext& step, int shared_bytes) {
  return shared_bytes + static_shared_bytes <= step.gpu().shared_bytes_per_block;
}

struct Flash {
  /// Each takes 16 queries.
  int warps;
  int keys;
  HeadTiles heads;

  std::string name() const {
    return fmt::format("{} {}x{}x{}", heads.uses_tensor_cores ? "flash" : "fma attention",
                       16 * warps, keys, heads.name());
  }
  int shared_bytes(const StepContext& step, int stages) const {
    return heads.shared_bytes(step, 16 * warps, stages * keys);
  }
};

Offers<Flash> list_flash(const StepContext& step) {
  const std::optional<HeadTiles> heads = HeadTiles::of(step);
  if (!heads) return {};
  using Tiles = std::vector<std::pair<int, int>>;
  // Large heads leave few registers for scores, and plain arithmetic makes long code.
  Tiles tiles = heads->uses_tensor_cores && heads->features <= 160
                    ? Tiles{{4, 64}, {8, 64}, {2, 64}, {4, 32}}
                    : Tiles{{4, 32}, {8, 32}, {2, 32}};
  const std::size_t usual = tiles.size();
  tiles.insert(tiles.end(), {{4, 16}, {2, 16}, {1, 16}});
  // On all but short sequences wgmma wins, and one tiling is enough to check it.
  const bool is_outdone = step.is_hopper() && is_half(step.element()) && heads->bytes == 16 &&
                          heads->features > 32 && attention_shape(step).keys >= 64;
  Offers<Flash> offers;
  for (std::size_t i = 0; i < tiles.size() && (i < usual || offers.size() < 2); ++i) {
    const Flash flash{tiles[i].first, tiles[i].second, *heads};
    if (fits_in_block(step, flash.shared_bytes(step, 1)))
      offers.push_back({flash, is_outdone && !offers.empty()});
  }
  return offers;
}

std::optional<Launches> build_flash(StepContext& step, const Flash& flash) {
  const HeadTiles& heads = flash.heads;
  if (HeadTiles::of(step) != heads) return std::nullopt;
  const int threads = 32 * flash.warps;
  const int stages = fits_in_block(step, flash.shared_bytes(step, 2)) ? 2 : 1;
  const auto generate = [&] {
    KernelWriter writer(step);
    heads.write_problem(writer);
    return writer.finish({"flash_attention.cuh",
                          "flash_attention",
                          {heads.features, heads.values, flash.warps, flash.keys, stages},
                          threads,
                          heads.features * step.element_bytes() <= 128 ? 16 / flash.warps : 1});
  };
  const LaunchShape shape{{heads.jobs(attention_shape(step), 16 * flash.warps), 1},
                          {threads, 1},
                          flash.shared_bytes(step, stages)};
  return with_measured_operands(step, step.launch(flash.name(), generate, shape));
}

struct SplitKeys {
  int warps, stages;
  /// The blocks that share a job. With 0, as many as fill the GPU do, and a second kernel merges
  /// their results.
  int cluster;
  HeadTiles heads;

  bool operator==(const SplitKeys&) const = default;

  std::string name() const {
    return fmt::format("split attention {}x{}/{} {}", warps, stages,
                       cluster == 0 ? "any" : std::to_string(cluster), heads.name());
  }
  int keys(const StepContext& step) const {
    return heads.features * step.element_bytes() <= 128 ? 32 : 16;
  }
  /// If no warp can have a second tile, the room is better left to the next kernels.
  int used_stages(const StepContext& step) const {
    const ir::Size& count = step.graph().shape(step.anchor().inputs[1])[1];
    return count.is_number() && count.number() <= warps * cluster * keys(step) ? 1 : stages;
  }
  int partial_bytes() const { return 16 * (heads.values + 4) * 4; }
  int shared_bytes(const StepContext& step) const {
    return heads.shared_bytes(step, 16, warps * used_stages(step) * keys(step)) +
           (cluster > 1 ? partial_bytes() : 0);
  }

  std::int64_t splits(const StepContext& step) const {
    constexpr std::int64_t most_splits = 64;
    if (cluster > 0) return cluster;
    const AttentionShape& shape = attention_shape(step);
    const std::int64_t per_sm = std::clamp(
        step.gpu().architecture.shared_bytes_per_sm / (shared_bytes(step) + static_shared_bytes), 1,
        2);
    return std::clamp<std::int64_t>(
        per_sm * step.gpu().sm_count / heads.jobs(shape, 16), 1,
        std::min(most_splits, ceil_divide(shape.keys, std::int64_t{warps} * keys(step))));
  }
};

Offers<SplitKeys> list_split(const StepContext& step) {
  const std::optional<HeadTiles> heads = HeadTiles::of(step);
  if (!heads) return {};
  const AttentionShape& shape = attention_shape(step);
  const std::int64_t jobs = heads->jobs(shape, 16), sms = step.gpu().sm_count;
  const bool has_few_rows = shape.queries * (shape.heads / shape.shared_heads) <= 32;
  if (!has_few_rows && (2 * jobs > sms || shape.keys < 256)) return {};
  Offers<SplitKeys> offers;
  // The others are listed too, so that sizes near a tuned one can keep its kernel.
  const auto offer = [&](int warps, int cluster, bool is_likely) {
    if (cluster > 1 && !step.gpu().architecture.has(Architecture::clusters)) return;
    SplitKeys split{warps, 2, cluster, *heads};
    while (split.warps * split.stages > 1 && !fits_in_block(step, split.shared_bytes(step)))
      split.stages > 1 ? --split.stages : split.warps /= 2;
    const auto same = std::ranges::find(offers, split, &Offer<SplitKeys>::settings);
    const bool is_timed = is_likely && shape.keys > 32;
    if (same != offers.end())
      same->last_resort = same->last_resort && !is_timed;
    else if (fits_in_block(step, split.shared_bytes(step)))
      offers.push_back({split, !is_timed});
  };
  const int best_cluster = 4 * jobs <= sms ? 8 : 2 * jobs <= sms ? 4 : jobs <= sms ? 2 : 1;
  for (const int cluster : {8, 4, 2, 1}) {
    offer(4, cluster, cluster == best_cluster);
    if (cluster < 8) offer(8, cluster, cluster == best_cluster / 2 || cluster == 1);
  }
  offer(4, 0, jobs <= sms);
  offer(2, 1, jobs > 2 * sms);
  return offers;
}

/// The node of the step that gives an operand of attention, which is otherwise in memory.
const ir::Node* own_source(const StepContext& step, std::size_t operand) {
  const ir::Value base = step.group.views[operand].base;
  return step.group.computes(base) ? step.graph().producer(base) : nullptr;
}

/// Writes `KeyUpdate`, `ValueUpdate` and `made_queries(p, address)`, as far as the step has them.
void write_own_sources(KernelWriter& writer) {
  const StepContext& step = writer.step();
  const bool updates = own_source(step, 1) != nullptr, makes = own_source(step, 0) != nullptr;
  writer.line("static constexpr bool updates = {}, makes_queries = {};", updates, makes);
  const auto is_input = [&](std::size_t operand) {
    return step.graph().producer(own_source(step, operand)->inputs[0]) == nullptr;
  };
  writer.line("static constexpr bool updates_inputs = {};", updates && is_input(1) && is_input(2));
  for (std::size_t operand = 1; updates && operand <= 2; ++operand) {
    writer.line("struct {} {{", operand == 1 ? "KeyUpdate" : "ValueUpdate");
    write_update_problem(writer, *own_source(step, operand));
    writer.line("}};");
  }
  if (!makes) return;
  const ir::Value queries = step.group.views[0].base;
  const int width = 16 / step.element_bytes();
  writer.open_member("auto", "made_queries", "const Element* address");
  Emitter emitter(writer);
  const Position position =
      emitter.position_at(queries, writer.let("address - " + writer.pointer(queries)), width);
  writer.line("return {};",
              emitter.lanes(step.element(), width, emitter.emit(queries, position) + "[i]"));
  writer.close();
}

/// Whether the keys or the values are all of an updated cache, with its positions as their own.
bool is_whole_cache(const StepContext& step, std::size_t operand) {
  const ir::Node& update = *own_source(step, operand);
  const std::span<const ir::Size> shape = step.sizing.type(update.output()).shape;
  const std::int64_t axis = update.attributes.integer("axis");
  const passes::Strided& view = step.view(operand);
  for (std::size_t i = 0; i < view.shape.size(); ++i) {
    if (view.shape[i] != 1 && view.strides[i].number() <= 0) return false;
  }
  return update_width(step.graph(), update) == 16 / step.element_bytes() &&
         ir::product(view.shape) == ir::product(shape) && view.shape[1] == shape[axis] &&
         view.strides[1] == ir::product(shape.subspan(axis + 1));
}

std::optional<Launches> build_split(StepContext& step, const SplitKeys& split) {
  const HeadTiles& heads = split.heads;
  if (HeadTiles::of(step) != heads) return std::nullopt;
  const AttentionShape& shape = attention_shape(step);
  const std::int64_t jobs = heads.jobs(shape, 16), splits = split.splits(step);
  // A token's attention lasts as long as one warp's instructions do, and divisions by sizes would
  // be many of those. So a single sequence, and a single query, have kernels of their own.
  const bool updates = own_source(step, 1) != nullptr;
  const std::array is_one{updates && shape.batches == 1, updates && shape.queries == 1};
  const std::string variant =
      updates ? fmt::format("{} updating {} {} ", split.name(), is_one[0], is_one[1])
              : split.name();
  const auto launch = [&](const std::string& function, const Dims& settings,
                          const LaunchShape& at) {
    const auto generate = [&] {
      KernelWriter writer(step);
      for (std::size_t axis = 0; axis < is_one.size(); ++axis) {
        const auto symbol = step.graph().shape(step.anchor().inputs[0])[axis].symbol();
        if (symbol && is_one.at(axis)) writer.fix(*symbol);
      }
      heads.write_problem(writer);
      writer.member("int", "splits", writer.size(std::nullopt, [split](const StepContext& sized) {
        return split.splits(sized);
      }));
      write_own_sources(writer);
      return writer.finish({"split_attention.cuh", function, settings, at.block[0]});
    };
    return step.launch(variant + function, generate, at);
  };
  const int cluster = std::max(split.cluster, 1);
  Launches launches{launch("split_attention",
                           {heads.features, heads.values, split.warps, split.keys(step),
                            split.used_stages(step), split.cluster},
                           {{jobs * cluster, splits / cluster},
                            {32 * split.warps, 1},
                            split.shared_bytes(step),
                            cluster})};
  launches[0].looks_ahead = true;
  if (split.cluster > 0) return launches;
  const std::int64_t rows = shape.queries * (shape.heads / shape.shared_heads);
  launches.push_back(
      launch("merge_splits", {heads.values}, {{jobs, std::min<std::int64_t>(rows, 16)}, {64, 1}}));
  launches[0].words.front() = launches[1].words.front() =
      step.scratch(jobs * splits * split.partial_bytes());
  return launches;
}

struct Plain {
  /// Features of the result that a thread holds.
  std::int64_t held;
  /// Features of the queries and keys that it reads at a time.
  int width;

  std::string name() const { return fmt::format("plain {}x{}", held, width); }
};

int plain_width(const StepContext& step) {
  return step.is_vectorizable(0, 4) && step.is_vectorizable(1, 4) ? 4 : 1;
}

Offers<Plain> list_plain(const StepContext& step) {
  const std::int64_t features = step.sizing.dims(step.anchor().output())[3];
  const Plain plain{std::min<std::int64_t>(ceil_divide(features, 32), 4), plain_width(step)};
  return {{.settings = plain, .last_resort = true}};
}

std::optional<Launches> build_plain(StepContext& step, const Plain& plain) {
  constexpr int threads = 128;
  if (plain.width > plain_width(step)) return std::nullopt;
  const Dims result = step.sizing.dims(step.anchor().output());
  const LaunchShape shape{{ceil_divide(result[0] * result[1] * result[2], threads / 32),
                           ceil_divide(result[3], 32 * plain.held)},
                          {threads, 1}};
  return one_kernel(step, plain.name(), shape, [&] {
    KernelWriter writer(step);
    write_attention_problem(writer, 1);
    return writer.finish({"attention.cuh", "plain_attention", {plain.held, plain.width}, threads});
  });
}

}  // namespace

std::optional<Launches> build_updating_attention(StepContext& step, const std::string& name) {
  if (!name.starts_with("split attention")) return std::nullopt;
  const AttentionShape& shape = attention_shape(step);
  const Offers<SplitKeys> offers = list_split(step);
  const auto found = std::ranges::find(
      offers, name, [](const Offer<SplitKeys>& offer) { return offer.settings.name(); });
  if (found == offers.end()) return std::nullopt;
  const SplitKeys& split = found->settings;
  if (split.heads.bytes != 16 ||
      split.heads.jobs(shape, 16) != shape.batches * shape.shared_heads ||
      !is_whole_cache(step, 1) || !is_whole_cache(step, 2))
    return std::nullopt;
  if (const ir::Node* queries = own_source(step, 0)) {
    const ir::Shape& made = step.graph().shape(queries->output());
    if (!made[innermost_axis(made)].is_multiple_of(16 / step.element_bytes())) return std::nullopt;
  }
  return build_split(step, split);
}

extern const Family split_attention_family{
    .takes = StepKind::attention,
    .list = listed_by<list_split>,
    .build = built_by<build_split>,
};

extern const Family flash_family{
    .takes = StepKind::attention,
    .list = listed_by<list_flash>,
    .build = built_by<build_flash>,
};

extern const Family plain_attention_family{
    .takes = StepKind::attention,
    .list = listed_by<list_plain>,
    .build = built_by<build_plain>,
    .referee = listed_by<list_plain>,
};

}  // namespace tenon::cuda

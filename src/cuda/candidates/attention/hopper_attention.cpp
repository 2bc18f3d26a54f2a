#include <algorithm>
#include <array>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/attention/attention_problem.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/hopper/hopper.h"
#include "cuda/codegen/epilogue.h"
#include "cuda/driver/tma_descriptor.h"

namespace tenon::cuda {
namespace {

struct Tiling {
  /// The largest head that it takes.
  int features;
  /// Warpgroups, each with 64 queries.
  int groups;
  int keys;
  int stages;
  /// On one SM.
  int blocks;

  std::string name() const {
    return fmt::format("hopper attention {}x{}x{}", 64 * groups, keys, features);
  }
  int shared_bytes() const { return stages * ((64 * groups + 2 * keys) * features * 2 + 16); }
  std::int64_t jobs(const Dims& q) const {
    return q[0] * q[2] * ceil_divide(q[1], std::int64_t{64} * groups);
  }

  /// The work of the busiest SM, with padding, and with a little for each step.
  std::int64_t cost(const Dims& q, std::int64_t key_count, const Gpu& gpu) const {
    return ceil_divide(jobs(q), gpu.sm_count) * (2 * groups + 1) * ceil_divide(key_count, keys) *
           (keys + 24);
  }
};

/// Keys come in tiles of 64 to 128, so that the cost model can find one that pads a sequence
/// little: 197 keys are two tiles of 112.
constexpr std::array tilings = std::to_array<Tiling>({
    {64, 2, 128, 2, 2},
    {64, 4, 128, 3, 1},
    {64, 3, 128, 3, 1},
    {64, 2, 112, 2, 2},
    {64, 4, 112, 3, 1},
    {64, 2, 80, 3, 2},
    {64, 1, 128, 2, 2},
    {64, 1, 112, 2, 3},
    {64, 1, 64, 2, 4},
    {128, 2, 128, 2, 1},
    {128, 3, 64, 2, 1},
    {128, 1, 64, 2, 2},
});

/// TMA cannot broadcast, and takes no stride of 0 even for an axis of one element.
std::optional<Dims> copy_strides(const StepContext& step, std::size_t operand) {
  const passes::Strided& view = step.view(operand);
  Dims strides;
  for (const std::size_t axis : {2, 1, 0}) {
    strides.push_back((view.shape[axis] == 1 ? view.shape[3] : view.strides[axis]).number());
    if (strides.back() <= 0) return std::nullopt;
  }
  return strides;
}

TmaDescriptor head_descriptor(StepContext& step, std::size_t operand, int positions) {
  const ir::Value value = step.anchor().inputs[operand];
  const Dims shape = step.sizing.dims(value);
  return box_descriptor(step.gpu(), step.view_address(operand), step.graph().dtype(value),
                        {shape[3], shape[2], shape[1], shape[0]},
                        copy_strides(step, operand).value(), {64, 1, positions, 1});
}

bool suits_hopper_attention(const StepContext& step) {
  const AttentionShape& shape = attention_shape(step);
  return step.is_hopper() && is_half(step.element()) && shape.keys > 0 && shape.key_features > 0 &&
         has_head_vectors(step) && !step.needs_wide_indices() && copy_strides(step, 0) &&
         copy_strides(step, 1) && copy_strides(step, 2);
}

/// The head size rounded up to that of a tiling; 0 if the kernel cannot take the step.
std::int64_t padded_features(const StepContext& step) {
  const AttentionShape& shape = attention_shape(step);
  const ir::AttentionForm& form = attention_form(step);
  const std::int64_t features = std::max(shape.key_features, shape.value_features);
  const bool suits =
      suits_hopper_attention(step) && features > 32 && !form.lengths && !form.has_window();
  return suits ? 64 * ceil_divide(features, 64) : 0;
}

Offers<Tiling> list(const StepContext& step) {
  const std::int64_t features = padded_features(step);
  if (features == 0) return {};
  const Dims q = step.sizing.dims(step.anchor().inputs[0]);
  const std::int64_t keys = step.sizing.dims(step.anchor().inputs[1])[1];
  // Times on noise would not show what the pipelined kernel gains by skipping.
  const std::size_t timed = operand_measures(step) > 0 ? 0 : keys > 1024 ? 1 : keys >= 256 ? 3 : 5;
  auto ranked = tilings;
  std::ranges::stable_sort(ranked, {},
                           [&](const Tiling& tiling) { return tiling.cost(q, keys, step.gpu()); });
  Offers<Tiling> offers;
  for (const Tiling& tiling : ranked) {
    if (tiling.features == features) offers.push_back({tiling, offers.size() >= timed});
  }
  return offers;
}

std::optional<Launches> build(StepContext& step, const Tiling& tiling) {
  if (padded_features(step) != tiling.features) return std::nullopt;
  const int threads = 128 * tiling.groups;
  const auto generate = [&] {
    KernelWriter writer(step);
    write_attention_problem(writer, epilogue_width(step, 4));
    write_shared_product(writer, tiling.keys);
    write_register_product(writer, "add_values", tiling.features);
    return writer.finish({"hopper_attention.cuh",
                          "hopper_attention",
                          {tiling.features, tiling.groups, tiling.keys, tiling.stages},
                          threads,
                          tiling.blocks,
                          3});
  };
  const std::int64_t blocks = std::min(tiling.jobs(step.sizing.dims(step.anchor().inputs[0])),
                                       std::int64_t{step.gpu().sm_count} * tiling.blocks);
  Launch launch =
      step.launch(tiling.name(), generate, {{blocks, 1}, {threads, 1}, tiling.shared_bytes()});
  launch.descriptors = {head_descriptor(step, 0, 64 * tiling.groups),
                        head_descriptor(step, 1, tiling.keys),
                        head_descriptor(step, 2, tiling.keys)};
  return Launches{launch};
}

struct Pipeline {
  /// Warpgroups, each with 64 queries.
  int groups;
  int keys;
  bool takes_turns = true;
  /// Of the keys, and of a job's values. They are rounded up to 16.
  int features = 0, values = 0;

  std::string name() const {
    return fmt::format("hopper pipeline {}x{}{} {}+{}", 64 * groups, keys, takes_turns ? "t" : "f",
                       features, values);
  }

  /// With the step's head sizes.
  Pipeline for_heads(const AttentionShape& shape) const {
    const std::int64_t slices = ceil_divide(shape.value_features, 256);
    return {groups, keys, takes_turns, static_cast<int>(16 * ceil_divide(shape.key_features, 16)),
            static_cast<int>(16 * ceil_divide(shape.value_features, 16 * slices))};
  }
  int shared_bytes(int stages, int query_stages) const {
    const int key_row = 128 * ((features + 63) / 64), value_row = 128 * ((values + 63) / 64);
    return query_stages * 64 * groups * key_row + stages * keys * (key_row + value_row) + 512;
  }
  bool fits(const Gpu& gpu, int stages, int query_stages) const {
    return shared_bytes(stages, query_stages) + static_shared_bytes <= gpu.shared_bytes_per_block;
  }
  std::int64_t lines(const AttentionShape& shape) const {
    return shape.batches * shape.heads * ceil_divide(shape.value_features, values);
  }
  std::int64_t tiles(const AttentionShape& shape) const {
    return ceil_divide(shape.queries, std::int64_t{64} * groups);
  }
  /// Whether blocks take a late tile of queries and an early one together.
  bool pairs_jobs(const StepContext& step) const {
    const AttentionShape& shape = attention_shape(step);
    return (attention_form(step).ahead || operand_measures(step) > 0) &&
           lines(shape) * tiles(shape) > step.gpu().sm_count;
  }
};

/// Scores, weights and sums must fit in the registers together.
std::vector<Pipeline> pipelines_for(const AttentionShape& shape) {
  const std::int64_t features = std::max(shape.key_features, shape.value_features);
  if (features <= 64)
    return {{4, 64}, {3, 128}, {2, 128, false}, {2, 128}, {2, 192}, {1, 128, false}};
  if (features <= 128)
    return {{3, 64}, {2, 128, false}, {3, 80}, {2, 128}, {3, 96}, {2, 176}, {1, 128, false}};
  if (features <= 192) return {{2, 96}, {2, 64}, {2, 96, false}, {1, 96, false}};
  return {{2, 80}, {2, 64}, {1, 64, false}, {1, 48, false}, {1, 32, false}, {1, 16, false}};
}

Offers<Pipeline> list_pipelines(const StepContext& step) {
  const AttentionShape& shape = attention_shape(step);
  if (!suits_hopper_attention(step) || shape.key_features > 1024) return {};
  std::vector<Pipeline> all = pipelines_for(shape);
  for (Pipeline& pipeline : all) pipeline = pipeline.for_heads(shape);
  // The smallest tile is best where the others would leave half of the GPU idle.
  std::ranges::stable_partition(all, [&](const Pipeline& pipeline) {
    return pipeline.groups == 1 &&
           pipeline.lines(shape) * pipeline.tiles(shape) <= step.gpu().sm_count;
  });
  const std::int64_t padded = padded_features(step);
  const bool has_rival = shape.key_features <= 32 || (padded > 0 && padded <= 128);
  const bool may_win = shape.queries > 16 && (shape.keys >= 256 || !has_rival);
  const std::size_t timed = !may_win ? 0 : shape.key_features <= 64 ? 3 : 2;
  Offers<Pipeline> offers;
  for (const Pipeline& pipeline : all) {
    if (pipeline.fits(step.gpu(), 2, 1)) offers.push_back({pipeline, offers.size() >= timed});
  }
  return offers;
}

std::optional<Launches> build_pipeline(StepContext& step, const Pipeline& pipeline) {
  const AttentionShape& shape = attention_shape(step);
  if (!suits_hopper_attention(step) || pipeline.for_heads(shape).name() != pipeline.name())
    return std::nullopt;
  const int threads = 128 * (pipeline.groups + 1);
  const int query_stages = pipeline.fits(step.gpu(), 2, 2) ? 2 : 1;
  const int stages = pipeline.fits(step.gpu(), 3, query_stages) ? 3 : 2;
  const auto generate = [&] {
    KernelWriter writer(step);
    write_attention_problem(writer, epilogue_width(step, 4));
    writer.member("bool", "pairs_jobs",
                  writer.size(std::nullopt, [pipeline](const StepContext& sized) {
                    return pipeline.pairs_jobs(sized) ? 1 : 0;
                  }));
    write_shared_product(writer, pipeline.keys);
    write_register_product(writer, "add_values", pipeline.values);
    return writer.finish({"pipelined_attention.cuh",
                          "pipelined_attention",
                          {pipeline.features, pipeline.values, pipeline.groups, pipeline.keys,
                           stages, query_stages, pipeline.takes_turns ? 1 : 0},
                          threads,
                          1,
                          3});
  };
  const std::int64_t blocks = std::min<std::int64_t>(
      pipeline.lines(shape) * ceil_divide(pipeline.tiles(shape), pipeline.pairs_jobs(step) ? 2 : 1),
      step.gpu().sm_count);
  Launch launch =
      step.launch(pipeline.name(), generate,
                  {{blocks, 1}, {threads, 1}, pipeline.shared_bytes(stages, query_stages)});
  launch.descriptors = {head_descriptor(step, 0, 64 * pipeline.groups),
                        head_descriptor(step, 1, pipeline.keys),
                        head_descriptor(step, 2, pipeline.keys)};
  return with_measured_operands(step, std::move(launch));
}

}  // namespace

extern const Family pipelined_attention_family{
    .takes = StepKind::attention,
    .list = listed_by<list_pipelines>,
    .build = built_by<build_pipeline>,
};

extern const Family hopper_attention_family{
    .takes = StepKind::attention,
    .list = listed_by<list>,
    .build = built_by<build>,
};

}  // namespace tenon::cuda

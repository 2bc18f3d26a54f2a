// Depthwise convolutions whose inputs are staged in shared memory.
#include "cuda/candidates/convolution/depthwise_tile.h"
#include "cuda/candidates/family.h"

namespace tenon::cuda {
namespace {

struct StagedTile : DepthwiseTile {
  std::string name() const { return "staged depthwise " + sizes(); }
};

/// The first-level cache serves a 3x3 filter as well, unless it is dense and the tensor is large.
bool repays_staging(const DepthwiseShape& shape, const Gpu& gpu) {
  const std::int64_t results = shape.images * shape.y.output * shape.x.output * shape.channels;
  return shape.taps() > 9 ||
         (shape.y.stride * shape.x.stride == 1 && results > std::int64_t{gpu.sm_count} * 8192);
}

Offers<StagedTile> list_staged(const StepContext& step) {
  constexpr std::size_t most_timed = 3;
  const std::optional<DepthwiseShape> shape = depthwise_shape(step);
  if (!shape || !repays_staging(*shape, step.gpu())) return {};
  Offers<StagedTile> offers;
  for (const DepthwiseTile& tile : depthwise_tiles(*shape, step.gpu()))
    offers.push_back({{tile}, offers.size() >= most_timed});
  return offers;
}

std::optional<Launches> build_staged(StepContext& step, const StagedTile& tile) {
  const std::optional<DepthwiseShape> shape = depthwise_shape(step);
  if (!shape) return std::nullopt;
  return one_kernel(step, tile.name(), tile.grid(*shape), [&] {
    KernelWriter writer(step);
    writer.has_spare_registers = true;
    write_depthwise_problem(writer, *shape);
    return writer.finish(tile.entry("staged_depthwise", *shape));
  });
}

}  // namespace

extern const Family staged_depthwise_family{
    .takes = StepKind::product,
    .list = listed_by<list_staged>,
    .build = built_by<build_staged>,
};

}  // namespace tenon::cuda

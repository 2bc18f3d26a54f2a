// Depthwise convolutions whose inputs are staged in shared memory.
#include "cuda/candidates/convolution/depthwise_tile.h"
#include "cuda/candidates/family.h"

namespace tenon::cuda {
namespace {

struct StagedTile : DepthwiseTile {
  std::string name() const { return "staged depthwise " + sizes(); }
};

Offers<StagedTile> list_staged(const StepContext& step) {
  const std::size_t most_timed = getenv("DWT") ? atoi(getenv("DWT")) : 2;
  const std::optional<DepthwiseShape> shape = depthwise_shape(step);
  if (!shape) return {};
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

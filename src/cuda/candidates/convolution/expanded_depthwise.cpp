// The joint of a pointwise convolution and the depthwise one after it.
#include "base/elements.h"
#include "cuda/candidates/convolution/depthwise_tile.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/epilogue.h"

namespace tenon::cuda {
namespace {

/// Whether a warp can hold the depth of a strip of pixels in its registers.
bool is_shallow_expansion(const StepContext& step) {
  constexpr std::int64_t most_depth = 384;
  if (step.group.anchor == nullptr ||
      (step.anchor().op != ir::Op::convolution && step.anchor().op != ir::Op::matmul))
    return false;
  const ProductSize size = product_size(step);
  return is_half(step.element()) && step.has_tensor_cores() && size.batches == 1 &&
         size.depth > 0 && size.depth <= most_depth && matrix_strides(step, 0) &&
         has_depth_vectors(step, 8) && stores_in_order(step) && product_width(step, 8) == 8;
}

std::optional<DepthwiseShape> expansion_of(const StepContext& step) {
  if (step.parts.size() != 2 || !is_shallow_expansion(step.parts[0])) return std::nullopt;
  const StepContext &first = step.parts[0], &second = step.parts[1];
  std::optional<DepthwiseShape> shape = depthwise_shape(second);
  const ProductSize product = product_size(first);
  if (!shape || second.anchor().inputs[0] != first.group.output() ||
      second.element() != first.element() || shape->channels != product.columns)
    return std::nullopt;
  shape->expansion_depth = static_cast<int>(product.depth);
  return shape;
}

struct ExpandedTile : DepthwiseTile {
  std::string name() const { return "joint depthwise " + sizes(); }
};

Offers<ExpandedTile> list_expansions(const StepContext& step) {
  constexpr std::size_t most_timed = 3;
  const std::optional<DepthwiseShape> shape = expansion_of(step);
  if (!shape) return {};
  Offers<ExpandedTile> offers;
  for (const DepthwiseTile& tile : depthwise_tiles(*shape, step.gpu()))
    offers.push_back({{tile}, offers.size() >= most_timed});
  return offers;
}

Kernel write_expansion(const StepContext& step, const DepthwiseShape& shape,
                       const ExpandedTile& tile) {
  KernelWriter writer(step);
  writer.has_spare_registers = true;
  writer.line("struct Expansion {{\nstatic constexpr int depth = {};", shape.expansion_depth);
  writer.in_part(0, [&] { write_product_problem(writer, tile.channels == 32 ? 8 : 4); });
  writer.line("}};");
  writer.in_part(1, [&] { write_depthwise_problem(writer, shape); });
  return writer.finish(tile.entry("expanded_depthwise", shape));
}

std::optional<Launches> build_expansion(StepContext& step, const ExpandedTile& tile) {
  const std::optional<DepthwiseShape> shape = expansion_of(step);
  if (!shape) return std::nullopt;
  return one_kernel(step, tile.name(), tile.grid(*shape),
                    [&] { return write_expansion(step, *shape, tile); });
}

}  // namespace

extern const Family expanded_depthwise_family{
    .takes = StepKind::joint,
    .list = listed_by<list_expansions>,
    .build = built_by<build_expansion>,
};

}  // namespace tenon::cuda

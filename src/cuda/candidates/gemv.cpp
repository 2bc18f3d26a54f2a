// Products of few rows, whose time is that of reading their constant weights.
#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/packed.h"
#include "cuda/candidates/product_problem.h"
#include "ir/primitives/packed.h"

namespace tenon::cuda {
namespace {

struct Gemv {
  /// What a block computes. With 8 rows or more it uses tensor cores.
  int rows, columns;
  /// They share the depth.
  int warps;

  std::string name() const { return fmt::format("gemv {}x{}/{}", rows, columns, warps); }
};

/// The weights in 16 bytes.
std::int64_t piece_length(const StepContext& step) {
  return has_packed_weights(step) ? 128 / ir::Packing(step.anchor().attributes).bits
                                  : 16 / step.element_bytes();
}

bool uses_mma(const StepContext& step) {
  return is_half(step.element()) && step.has_tensor_cores();
}

std::optional<ProductSize> gemv_size(const StepContext& step) {
  const ir::Node& node = step.anchor();
  const bool is_packed = has_packed_weights(step);
  if (!is_packed && (node.op != ir::Op::matmul || !step.graph().is_constant(node.inputs[1]) ||
                     (!is_half(step.element()) && step.element() != DType::float32)))
    return std::nullopt;
  const ProductSize size = product_size(step);
  // The other way for packed weights writes them all out first.
  const std::int64_t most_rows = (is_packed ? 4 : 1) * (uses_mma(step) ? 16 : 4);
  const std::int64_t piece = piece_length(step);
  const std::int64_t block = is_packed ? ir::Packing(node.attributes).block : piece;
  if (size.batches != 1 || size.rows > most_rows || size.depth % piece != 0 ||
      (block % piece != 0 && piece % block != 0) ||
      !has_depth_vectors(step, 16 / step.element_bytes()))
    return std::nullopt;
  return size;
}

/// Enough warps to keep the memory busy, and few enough to leave room for the next kernel.
int warps_for(const StepContext& step, const ProductSize& size, int columns) {
  constexpr int wanted_per_sm = 11, most = 16;
  int warps = 2;
  while (warps < most && warps * 4 * piece_length(step) < size.depth &&
         warps * ceil_divide(size.columns, columns) < step.gpu().sm_count * wanted_per_sm)
    warps *= 2;
  return warps;
}

Offers<Gemv> list_gemv(const StepContext& step) {
  constexpr std::int64_t fewest_weights = 1 << 16;
  const std::optional<ProductSize> size = gemv_size(step);
  if (!size || (size->columns * size->depth < fewest_weights && !has_packed_weights(step)))
    return {};
  const int rows = uses_mma(step) ? (size->rows <= 8 ? 8 : 16) : (size->rows == 1 ? 1 : 4);
  // Wider blocks read the input less often.
  const bool may_be_wide = size->columns >= std::int64_t{24} * step.gpu().sm_count &&
                           (size->rows > 4 || has_packed_weights(step));
  return {{{rows, 16, warps_for(step, *size, 16)}},
          {{rows, 32, warps_for(step, *size, 32)}, !may_be_wide}};
}

/// The rounds that a thread keeps on their way, as far as its registers allow.
std::int64_t rounds_ahead(const StepContext& step, const ProductSize& size, const Gemv& gemv) {
  const std::int64_t piece = piece_length(step);
  const std::int64_t weights = gemv.columns / 8 * (has_packed_weights(step) ? 5 : 4);
  const std::int64_t input = gemv.rows < 8 ? 2 * gemv.rows : gemv.rows / 8 * piece / 2;
  const std::int64_t registers = gemv.rows == 16 || gemv.columns > 16 ? 84 : 52;
  const std::int64_t rounds = ceil_divide(size.depth, piece * 4 * gemv.warps);
  const std::int64_t most = std::clamp<std::int64_t>(registers / (weights + input), 1, 4);
  return ceil_divide(rounds, ceil_divide(rounds, most));
}

std::optional<Launches> build_gemv(StepContext& step, const Gemv& gemv) {
  const std::optional<ProductSize> size = gemv_size(step);
  if (!size) return std::nullopt;
  const int block_threads = 32 * gemv.warps;
  const LaunchShape shape{
      {ceil_divide(size->rows, gemv.rows) * ceil_divide(size->columns, gemv.columns), 1},
      {block_threads, 1},
      gemv.warps * gemv.rows * (gemv.columns + 4) * 4};
  return one_kernel(step, gemv.name(), shape, [&] {
    KernelWriter writer(step);
    write_product_problem(writer, product_width(step, 4), false);
    write_streamed_weights(writer);
    return writer.finish(
        {"gemv.cuh",
         "gemv",
         {gemv.rows, gemv.columns / 16, gemv.warps, rounds_ahead(step, *size, gemv)},
         block_threads,
         16 / gemv.warps});
  });
}

}  // namespace

extern const Family gemv_family{
    .takes = StepKind::product,
    .list = listed_by<list_gemv>,
    .build = built_by<build_gemv>,
};

}  // namespace tenon::cuda

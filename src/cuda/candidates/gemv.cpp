// Products of few rows, whose time is that of reading their constant weights.
#include "cuda/candidates/gemv.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/packed/packed.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/emitter.h"
#include "cuda/codegen/epilogue.h"
#include "ir/primitives/packed.h"

namespace tenon::cuda {
namespace {

struct Gemv {
  /// What a block computes.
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

/// The quads of lanes that share a column. See MmaSums.
int stretches_of(const StepContext& step, int rows) {
  return uses_mma(step) && rows < 8 ? 8 / rows : 1;
}

/// The depth that a warp takes in one round.
std::int64_t warp_depth(const StepContext& step, int rows) {
  return 4 * stretches_of(step, rows) * piece_length(step);
}

/// Enough warps to keep the memory busy, and few enough to leave room for the next kernel.
Gemv with_warps(const StepContext& step, const ProductSize& size, int rows, int columns) {
  constexpr int most = 16;
  const int wanted_per_sm = rows == 2 ? 20 : 11;
  int warps = 2;
  while (warps < most &&
         warps * ceil_divide(size.columns, columns) < step.gpu().sm_count * wanted_per_sm)
    warps *= 2;
  const std::int64_t useful = ceil_divide(size.depth, warp_depth(step, rows));
  return {rows, columns, static_cast<int>(std::min<std::int64_t>(warps, useful))};
}

Offers<Gemv> list_gemv(const StepContext& step) {
  constexpr std::int64_t fewest_weights = 1 << 16;
  const std::optional<ProductSize> size = gemv_size(step);
  if (!size || (size->columns * size->depth < fewest_weights && !has_packed_weights(step)))
    return {};
  const bool has_many_columns = size->columns >= std::int64_t{24} * step.gpu().sm_count;
  if (uses_mma(step) && size->rows <= 2) {
    // Narrow blocks spread a small matrix over more SMs.
    const bool is_narrow = !has_many_columns && size->depth / piece_length(step) * 16 <= 4096 &&
                           step.sizing.bytes(step.anchor().inputs[1]) < 8 << 20;
    return {{with_warps(step, *size, 2, is_narrow ? 8 : 16)}};
  }
  const int rows = uses_mma(step) ? (size->rows <= 8 ? 8 : 16) : (size->rows == 1 ? 1 : 4);
  // Wider blocks read the input less often.
  const bool may_be_wide = has_many_columns && (size->rows > 4 || has_packed_weights(step));
  return {{with_warps(step, *size, rows, 16)}, {with_warps(step, *size, rows, 32), !may_be_wide}};
}

/// The rounds that a thread keeps on their way, as far as its registers allow.
std::int64_t rounds_ahead(const StepContext& step, const ProductSize& size, const Gemv& gemv) {
  const int columns = gemv.columns * stretches_of(step, gemv.rows);
  const std::int64_t weights = columns / 8 * (has_packed_weights(step) ? 5 : 4);
  const std::int64_t input =
      uses_mma(step) ? ceil_divide(gemv.rows, 8) * piece_length(step) / 2 : 2 * gemv.rows;
  const std::int64_t registers = gemv.rows == 16 || columns > 16 ? 84 : 52;
  const std::int64_t rounds = ceil_divide(size.depth, gemv.warps * warp_depth(step, gemv.rows));
  const std::int64_t most = std::clamp<std::int64_t>(registers / (weights + input), 1, 4);
  return ceil_divide(rounds, ceil_divide(rounds, most));
}

/// A constant with an element for each of the depth, which the normalized rows meet.
std::optional<ir::Value> find_gains(const StepContext& step, const ir::Node& normalization) {
  const ir::Size& depth = step.graph().shape(normalization.output()).back();
  for (auto next = std::ranges::find(step.group.nodes, &normalization) + 1;
       *next != step.group.anchor; ++next) {
    for (const ir::Value input : (*next)->inputs) {
      const ir::Type& type = step.graph().type(input);
      if (is_elementwise((*next)->op) && type.value && type.count() == depth &&
          type.shape.back() == depth && is_float(type.dtype) &&
          size_of(type.dtype) >= size_of(step.element()) && size_of(type.dtype) <= 4)
        return input;
    }
  }
  return std::nullopt;
}

/// Writes `unscaled(p, position)`, which is what is normalized; `scaled(p, position, lanes,
/// gains)`, which takes the normalized elements to the product; `epsilon(p)`; and `gains(p)`.
void write_normalization(KernelWriter& writer, const ir::Node& node) {
  const StepContext& step = writer.step();
  const int width = 16 / step.element_bytes();
  const std::optional<ir::Value> gains = find_gains(step, node);
  writer.line("using Gain = {};", gains ? storage_type(step.graph().dtype(*gains)) : "float");
  writer.line("static constexpr bool has_gains = {};", gains.has_value());
  if (gains) writer.member("auto", "gains", writer.pointer(*gains));
  writer.member(
      "float", "epsilon",
      literal(make_tensor<double>(DType::float32, {}, {node.attributes.real("epsilon")})));
  const auto write_value = [&](Emitter emitter, ir::Value value) {
    const std::string lanes = emitter.emit(value, emitter.position_at(value, "position", width));
    writer.line("return {};", emitter.lanes(DType::float32, width, lanes + "[i]"));
    writer.close();
  };
  writer.open_member("auto", "unscaled", "Index position");
  write_value(Emitter(writer), node.inputs[0]);
  writer.open_member(
      "auto", "scaled",
      fmt::format("Index position, const Lanes<float, {}>& normalized, const Gain* gains", width));
  Emitter emitter(writer);
  emitter.hold(node.output(), "normalized");
  if (gains) {
    writer.line("const auto gain = load<{}>(gains);", width);
    emitter.hold(*gains, "gain");
  }
  write_value(emitter, step.anchor().inputs[0]);
}

/// Writes `residual(p, row, column)`, and a `finish` that takes it, if each thread needs only one.
void write_residual(KernelWriter& writer, const Gemv& gemv, int width) {
  const std::optional<ir::Value> residual = gemv.rows * gemv.columns <= 32 * gemv.warps * width
                                                ? find_residual(writer.step())
                                                : std::nullopt;
  writer.line("static constexpr bool has_residual = {};", residual.has_value());
  if (!residual) return;
  writer.open_member("auto", "residual", "Index row, Index column");
  Emitter emitter(writer);
  writer.line("return {};",
              emitter.emit(*residual, emitter.position_at(*residual, "row", "column", width)));
  writer.close();
  write_finish(writer, width, residual);
}

Kernel write_gemv(const StepContext& step, const ProductSize& size, const Gemv& gemv,
                  const ir::Node* normalization) {
  KernelWriter writer(step);
  const int width = product_width(step, 4), threads = 32 * gemv.warps;
  write_product_problem(writer, width, false);
  write_streamed_weights(writer);
  write_residual(writer, gemv, width);
  writer.line("static constexpr bool uses_tensor_cores = {}, normalizes = {};", uses_mma(step),
              normalization != nullptr);
  if (normalization != nullptr) write_normalization(writer, *normalization);
  return writer.finish({"gemv.cuh",
                        "gemv",
                        {gemv.rows, gemv.columns, gemv.warps, rounds_ahead(step, size, gemv)},
                        threads,
                        16 / gemv.warps});
}

std::optional<Launches> launch_gemv(StepContext& step, const ProductSize& size, const Gemv& gemv,
                                    const ir::Node* normalization) {
  std::int64_t shared_bytes = std::int64_t{gemv.warps} * gemv.rows * (gemv.columns + 4) * 4;
  if (normalization != nullptr) {
    shared_bytes += size.rows * size.depth * step.element_bytes();
    if (const std::optional<ir::Value> gains = find_gains(step, *normalization))
      shared_bytes += static_cast<std::int64_t>(step.sizing.bytes(*gains));
  }
  const LaunchShape shape{
      {ceil_divide(size.rows, gemv.rows) * ceil_divide(size.columns, gemv.columns), 1},
      {32 * gemv.warps, 1},
      static_cast<int>(shared_bytes)};
  std::optional<Launches> launches =
      one_kernel(step, gemv.name() + (normalization != nullptr ? " normalizing" : ""), shape,
                 [&] { return write_gemv(step, size, gemv, normalization); });
  if (launches) launches->front().looks_ahead = true;
  return launches;
}

std::optional<Launches> build_gemv(StepContext& step, const Gemv& gemv) {
  const std::optional<ProductSize> size = gemv_size(step);
  return size ? launch_gemv(step, *size, gemv, nullptr) : std::nullopt;
}

}  // namespace

std::optional<Launches> build_normalizing_gemv(StepContext& step, const std::string& name) {
  constexpr std::int64_t most_rows = 2, most_bytes = 16 << 10, most_blocks_per_sm = 3;
  const std::optional<ProductSize> size = name.starts_with("gemv") ? gemv_size(step) : std::nullopt;
  if (!size || size->rows > most_rows ||
      size->rows * size->depth * step.element_bytes() > most_bytes)
    return std::nullopt;
  for (const Offer<Gemv>& offer : list_gemv(step)) {
    const Gemv& gemv = offer.settings;
    if (gemv.name() == name &&
        size->columns <= gemv.columns * most_blocks_per_sm * step.gpu().sm_count)
      return launch_gemv(step, *size, gemv,
                         *std::ranges::find(step.group.nodes, ir::Op::normalize, &ir::Node::op));
  }
  return std::nullopt;
}

extern const Family gemv_family{
    .takes = StepKind::product,
    .list = listed_by<list_gemv>,
    .build = built_by<build_gemv>,
};

}  // namespace tenon::cuda

// Products of few rows, whose time is that of reading their constant weights.
#include "cuda/candidates/gemv.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/packed.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/emitter.h"
#include "ir/primitives/packed.h"
#include "passes/fusion/moves.h"
#include "runtime/kernel_filter.h"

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

/// A trial repeats one step, and so finds its weights in the cache, where a run of a larger model
/// does not. It would prefer a kernel that waits for them, so here no other is tried.
Offers<Gemv> list_uncached_gemv(const StepContext& step) {
  constexpr std::size_t cache_bytes = 40 << 20;
  constexpr std::int64_t most_rows = 4;
  Offers<Gemv> offers = list_gemv(step);
  if (offers.empty() || has_packed_weights(step) || product_size(step).rows > most_rows ||
      step.sizing.bytes(step.anchor().inputs[1]) > cache_bytes ||
      runtime::KernelFilter().excludes(offers.front().settings.name()))
    return {};
  std::size_t bytes = 0;
  for (std::uint32_t id = 0; id < step.graph().value_count() && bytes <= 2 * cache_bytes; ++id) {
    if (const std::optional<Tensor>& constant = step.graph().type({id}).value)
      bytes += constant->bytes();
  }
  return bytes > 2 * cache_bytes ? offers : Offers<Gemv>();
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

/// Writes `unscaled(p, position)`, which is what is normalized; `scaled(p, position, lanes)`, which
/// takes the normalized elements to the product; `epsilon()`; and `prefetch_gains(p, depth)`.
void write_normalization(KernelWriter& writer, const ir::Node& node) {
  const StepContext& step = writer.step();
  const int width = 16 / step.element_bytes();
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
  writer.open_member("auto", "scaled",
                     fmt::format("Index position, const Lanes<float, {}>& normalized", width));
  Emitter emitter(writer);
  emitter.hold(node.output(), "normalized");
  write_value(emitter, step.anchor().inputs[0]);
  writer.open_member("void", "prefetch_gains", "Index depth");
  for (auto next = std::ranges::find(step.group.nodes, &node); *next != step.group.anchor; ++next) {
    for (const ir::Value input : (*next)->inputs) {
      const ir::Type& type = step.graph().type(input);
      if (type.value && type.count() == step.graph().shape(node.output()).back())
        writer.line("prefetch({} + depth);", writer.pointer(input));
    }
  }
  writer.close();
}

std::optional<Launches> launch_gemv(StepContext& step, const ProductSize& size, const Gemv& gemv,
                                    const ir::Node* normalization) {
  const int block_threads = 32 * gemv.warps;
  const std::int64_t input_bytes =
      normalization != nullptr ? size.rows * size.depth * step.element_bytes() : 0;
  const LaunchShape shape{
      {ceil_divide(size.rows, gemv.rows) * ceil_divide(size.columns, gemv.columns), 1},
      {block_threads, 1},
      gemv.warps * gemv.rows * (gemv.columns + 4) * 4 + static_cast<int>(input_bytes)};
  return one_kernel(
      step, gemv.name() + (normalization != nullptr ? " normalizing" : ""), shape, [&] {
        KernelWriter writer(step);
        write_product_problem(writer, product_width(step, 4), false);
        write_streamed_weights(writer);
        writer.line("static constexpr bool normalizes = {};", normalization != nullptr);
        if (normalization != nullptr) write_normalization(writer, *normalization);
        return writer.finish(
            {"gemv.cuh",
             "gemv",
             {gemv.rows, gemv.columns / 16, gemv.warps, rounds_ahead(step, size, gemv)},
             block_threads,
             16 / gemv.warps});
      });
}

std::optional<Launches> build_gemv(StepContext& step, const Gemv& gemv) {
  const std::optional<ProductSize> size = gemv_size(step);
  return size ? launch_gemv(step, *size, gemv, nullptr) : std::nullopt;
}

}  // namespace

std::optional<passes::Group> with_normalization(const ir::Graph& graph,
                                                const std::vector<int>& uses,
                                                const passes::Group& normalization,
                                                const passes::Group& product) {
  const ir::Node* first = normalization.anchor;
  const ir::Node* second = product.anchor;
  const ir::Value between = normalization.output();
  if (first == nullptr || first->op != ir::Op::normalize || first->attributes.flag("centered") ||
      first->attributes.has("axes") || graph.dtype(first->inputs[0]) == DType::float64 ||
      second == nullptr || (second->op != ir::Op::matmul && second->op != ir::Op::packed_matmul) ||
      !graph.is_constant(second->inputs[1]) || second->inputs[0] != between ||
      product.views[0].base != between || uses[between.id] != 1)
    return std::nullopt;
  const auto stays_in_place = [&](const ir::Node* node) {
    return is_elementwise(node->op) && graph.shape(node->output()) == graph.shape(first->output());
  };
  if (!std::ranges::all_of(passes::after_anchor(normalization), stays_in_place))
    return std::nullopt;
  passes::Group both = product;
  both.nodes.insert(both.nodes.begin(), normalization.nodes.begin(), normalization.nodes.end());
  std::erase(both.inputs, between);
  for (const ir::Value input : normalization.inputs) {
    if (std::ranges::count(both.inputs, input) == 0) both.inputs.push_back(input);
  }
  return both;
}

std::optional<Launches> build_normalizing_gemv(StepContext& step, const std::string& name) {
  constexpr std::int64_t most_rows = 2, most_bytes = 16 << 10, most_blocks_per_sm = 16;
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

extern const Family uncached_gemv_family{
    .takes = StepKind::product,
    .list = listed_by<list_uncached_gemv>,
    .build = built_by<build_gemv>,
    .is_exclusive = true,
};

extern const Family gemv_family{
    .takes = StepKind::product,
    .list = listed_by<list_gemv>,
    .build = built_by<build_gemv>,
};

}  // namespace tenon::cuda

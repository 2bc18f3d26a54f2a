// Products and convolutions without tensor cores.
#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/convolution/image.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/split_depth.h"
#include "cuda/codegen/epilogue.h"

namespace tenon::cuda {
namespace {

constexpr int threads = 128;

struct Tiled {
  static constexpr int depth = 16;

  int rows, columns;
  /// Elements of the depth that are read at a time.
  int width;
  /// Whether several blocks share the depth of a tile.
  bool is_split = false;

  std::string name() const {
    return fmt::format("tiled {}{}x{}x{}", is_split ? "split " : "", rows, columns, width);
  }
  std::int64_t blocks(const ProductSize& size) const {
    return size.batches * ceil_divide(size.rows, rows) * ceil_divide(size.columns, columns);
  }
  std::int64_t parts(const ProductSize& size, const Gpu& gpu) const {
    return is_split ? depth_parts(blocks(size), ceil_divide(size.depth, depth), 2 * gpu.sm_count)
                    : 1;
  }
};

Offers<Tiled> list_tiled(const StepContext& step) {
  if (!is_half(step.element()) && step.element() != DType::float32) return {};
  const ProductSize size = product_size(step);
  const Gpu& gpu = step.gpu();
  const int width = has_depth_vectors(step, 4) ? 4 : 1;
  Offers<Tiled> offers;
  for (const Tiled& tile : {Tiled{64, 64, width}, Tiled{128, 64, width}, Tiled{128, 128, width}}) {
    const bool is_underused = tile.blocks(size) < gpu.sm_count || size.columns <= tile.columns / 2;
    offers.push_back({tile, tile.rows > 64 && is_underused});
  }
  const Tiled split{64, 64, width, true};
  if (split.parts(size, gpu) >= 4) offers.push_back({split});
  // Tensor cores win even if they need copies of the operands, unless those are thin.
  const bool is_thick =
      step.anchor().op == ir::Op::matmul && std::min({size.rows, size.columns, size.depth}) >= 64;
  const bool is_image =
      is_image_convolution(step.graph(), step.anchor()) && step.has_tensor_cores();
  if (!has_mma(step) ||
      (!is_thick && !is_image && !has_depth_vectors(step, 16 / step.element_bytes())))
    return offers;
  // Against tensor cores, only the likeliest is timed, and only where a card may not have them.
  const auto likeliest =
      std::ranges::find(offers.rbegin(), offers.rend(), false, &Offer<Tiled>::last_resort);
  for (Offer<Tiled>& offer : offers)
    offer.last_resort = &offer != &*likeliest || !gpu.architecture.has(Architecture::emulated_mma);
  return offers;
}

std::optional<Launches> build_tiled(StepContext& step, const Tiled& tile) {
  constexpr int tile_threads = 256;
  if (!has_depth_vectors(step, tile.width)) return std::nullopt;
  const ProductSize size = product_size(step);
  const LaunchShape shape{{tile.blocks(size), tile.parts(size, step.gpu())},
                          {tile_threads, 1},
                          Tiled::depth * (tile.rows + tile.columns + 8) * 4};
  const int width = product_width(step, 4);
  const auto generate = [&] {
    KernelWriter writer(step);
    write_split(writer, tile.is_split);
    write_product_problem(writer, width);
    return writer.finish({"tiled_product.cuh",
                          "tiled_product",
                          {tile.rows, tile.columns, tile.width},
                          tile_threads,
                          tile.width == 4 ? 2 : 1});
  };
  Launches launches{step.launch(tile.name(), generate, shape)};
  if (tile.is_split) add_partial_sums(step, width, launches);
  return launches;
}

struct Dot {
  /// Threads that share a result.
  int sharing;
  /// Elements of the depth that each reads at a time.
  int width;

  std::string name() const { return fmt::format("dot {}x{}", sharing, width); }
};

Offers<Dot> list_dot(const StepContext& step) {
  constexpr double few_products = 1 << 23;
  const ProductSize size = product_size(step);
  int width = std::min(8, 16 / step.element_bytes());
  while (width > 1 && !has_depth_vectors(step, width)) width /= 2;
  const std::int64_t vectors = size.depth / width;
  const int sharing = vectors >= 32 ? 32 : vectors >= 8 ? 4 : 1;
  const double products = static_cast<double>(size.results()) * static_cast<double>(size.depth);
  return {{{sharing, width}, size.rows > 2 && products > few_products}};
}

/// A warp for each of billions of results would be more blocks than a grid can have.
Offers<Dot> dot_for_any_size(const StepContext& step) {
  Offers<Dot> offers = list_dot(step);
  if (product_size(step).results() > std::int64_t{1} << 32) offers.front().settings.sharing = 1;
  return offers;
}

std::optional<Launches> build_dot(StepContext& step, const Dot& dot) {
  if (!has_depth_vectors(step, dot.width)) return std::nullopt;
  const std::int64_t blocks =
      ceil_divide(product_size(step).results() / least_width(step), threads / dot.sharing);
  return one_kernel(step, dot.name(), {{blocks, 1}, {threads, 1}}, [&] {
    KernelWriter writer(step);
    write_product_problem(writer, least_width(step));
    return writer.finish({"dot_product.cuh", "dot_product", {dot.sharing, dot.width}, threads});
  });
}

}  // namespace

extern const Family tiled_family{
    .takes = StepKind::product,
    .list = listed_by<list_tiled>,
    .build = built_by<build_tiled>,
};

extern const Family dot_family{
    .takes = StepKind::product,
    .list = listed_by<list_dot>,
    .build = built_by<build_dot>,
    .referee = listed_by<dot_for_any_size>,
};

}  // namespace tenon::cuda

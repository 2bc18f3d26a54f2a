// Products and convolutions without tensor cores.
#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "base/strided.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/product_problem.h"
#include "cuda/codegen/epilogue.h"
#include "ir/primitives/window.h"

namespace tenon::cuda {
namespace {

constexpr int threads = 128;

/// From [channels, taps...] to [taps..., channels].
Tensor channels_last(const Tensor& filter) {
  const std::int64_t channels = filter.shape()[0];
  Tensor result(filter.dtype(), {filter.size() / channels, channels});
  gather_strided(filter.data(), {1, filter.size() / channels}, result);
  return result;
}

struct Depthwise {
  /// What a thread computes: neighbouring pixels, and channels of each.
  int pixels, width;

  std::string name() const { return fmt::format("depthwise {}x{}", pixels, width); }
};

/// The windows' last axis, if the kernel can take the step.
std::optional<ir::WindowAxis> depthwise_axis(const StepContext& step) {
  constexpr std::int64_t most_taps = 125;
  constexpr std::int64_t most_reach = 32;
  const ir::Node& node = step.anchor();
  const ProductSize size = product_size(step);
  if (node.op != ir::Op::convolution || !step.graph().is_constant(node.inputs[1]) ||
      size.batches == 1 || size.columns != 1)
    return std::nullopt;
  ir::WindowAxis x = ir::window_axes(step.sizing.call(node)).back();
  if (step.sizing.dims(node.inputs[1]).back() != 1 || size.depth > most_taps ||
      std::max(x.taps.number() * x.dilation, x.stride) > most_reach)
    return std::nullopt;
  return x;
}

Offers<Depthwise> list_depthwise(const StepContext& step) {
  if (!depthwise_axis(step)) return {};
  const int most = is_half(step.element()) ? 8 : 4;
  const int wide = epilogue_width(step, most);
  const int narrow = epilogue_width(step, most / 2);
  const ProductSize size = product_size(step);
  const bool is_large = size.rows * size.batches > std::int64_t{step.gpu().sm_count} * 8192;
  return {{{4, wide}, !is_large},  {{7, narrow}, !is_large}, {{2, wide}, !is_large},
          {{1, narrow}, is_large}, {{2, narrow}, is_large},  {{1, wide}, is_large}};
}

std::optional<Launches> build_depthwise(StepContext& step, const Depthwise& settings) {
  const std::optional<ir::WindowAxis> x = depthwise_axis(step);
  if (!x) return std::nullopt;
  const ProductSize size = product_size(step);
  const std::int64_t count = size.rows / x->output.number() *
                             ceil_divide(x->output.number(), settings.pixels) *
                             (size.batches / settings.width);
  return one_kernel(step, settings.name(), {{ceil_divide(count, threads), 1}, {threads, 1}}, [&] {
    KernelWriter writer(step);
    write_product_problem(writer, settings.width, false);
    writer.member("auto", "filter", writer.pointer("Element", [](StepContext& actual) {
      return actual.weights(actual.anchor().inputs[1], "channels last", channels_last);
    }));
    return writer.finish({"depthwise.cuh",
                          "depthwise",
                          {settings.pixels, x->taps.number(), x->stride, x->dilation},
                          threads});
  });
}

struct Tiled {
  int rows, columns;
  /// Elements of the depth that are read at a time.
  int width;

  std::string name() const { return fmt::format("tiled {}x{}x{}", rows, columns, width); }
  std::int64_t blocks(const ProductSize& size) const {
    return size.batches * ceil_divide(size.rows, rows) * ceil_divide(size.columns, columns);
  }
};

Offers<Tiled> list_tiled(const StepContext& step) {
  if (!is_half(step.element()) && step.element() != DType::float32) return {};
  const ProductSize size = product_size(step);
  const int width = has_depth_vectors(step, 4) ? 4 : 1;
  Offers<Tiled> offers;
  for (const Tiled& tile : {Tiled{64, 64, width}, Tiled{128, 64, width}, Tiled{128, 128, width}}) {
    const bool is_underused =
        tile.blocks(size) < step.gpu().sm_count || size.columns <= tile.columns / 2;
    offers.push_back({tile, tile.rows > 64 && is_underused});
  }
  return offers;
}

std::optional<Launches> build_tiled(StepContext& step, const Tiled& tile) {
  constexpr int tile_threads = 256;
  if (!has_depth_vectors(step, tile.width)) return std::nullopt;
  const LaunchShape shape{{tile.blocks(product_size(step)), 1},
                          {tile_threads, 1},
                          16 * (tile.rows + tile.columns + 8) * 4};
  return one_kernel(step, tile.name(), shape, [&] {
    KernelWriter writer(step);
    write_product_problem(writer, product_width(step, 4));
    return writer.finish({"tiled_product.cuh",
                          "tiled_product",
                          {tile.rows, tile.columns, tile.width},
                          tile_threads,
                          tile.width == 4 ? 2 : 1});
  });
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

extern const Family depthwise_family{
    .takes = StepKind::product,
    .list = listed_by<list_depthwise>,
    .build = built_by<build_depthwise>,
    .is_exclusive = true,
};

extern const Family tiled_family{
    .takes = StepKind::product,
    .list = listed_by<list_tiled>,
    .build = built_by<build_tiled>,
    .timed_behind_others = 0,
};

extern const Family dot_family{
    .takes = StepKind::product,
    .list = listed_by<list_dot>,
    .build = built_by<build_dot>,
    .referee = listed_by<dot_for_any_size>,
};

}  // namespace tenon::cuda

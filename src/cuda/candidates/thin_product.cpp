// Products with at most 8 rows or columns, which would leave most of any tile empty.
#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/split_depth.h"
#include "cuda/codegen/epilogue.h"

namespace tenon::cuda {
namespace {

struct Thin {
  static constexpr int block_threads = 256;

  /// The results of a group of threads, and its size.
  int rows, columns, sharing;
  /// Elements of the depth that a thread reads at a time, and whether each operand has them as a
  /// vector.
  int width;
  std::array<bool, 2> has_vectors;
  /// Whether several blocks share the depth.
  bool is_split = false;

  std::string name() const {
    return fmt::format("thin {}{}x{}/{} {}+{}", is_split ? "split " : "", rows, columns, sharing,
                       has_vectors[0] ? width : 1, has_vectors[1] ? width : 1);
  }
  std::int64_t blocks(const ProductSize& size) const {
    return ceil_divide(
        size.batches * ceil_divide(size.rows, rows) * ceil_divide(size.columns, columns),
        block_threads / sharing);
  }
  std::int64_t parts(const ProductSize& size, const Gpu& gpu) const {
    constexpr std::int64_t loads_of_step = 4;
    return is_split ? depth_parts(blocks(size), size.depth / (loads_of_step * sharing * width),
                                  4 * std::int64_t{gpu.sm_count})
                    : 1;
  }
};

int widest_vector(const StepContext& step, std::size_t operand) {
  int width = 16 / step.element_bytes();
  while (width > 1 && !step.is_vectorizable(operand, width)) width /= 2;
  return width;
}

Offers<Thin> list_thin(const StepContext& step) {
  constexpr std::int64_t most = 8, line_bytes = 128;
  constexpr double fewest_products = 1 << 20;
  const ProductSize size = product_size(step);
  const std::int64_t few = std::min(size.rows, size.columns);
  if ((!is_half(step.element()) && step.element() != DType::float32) || few > most ||
      static_cast<double>(size.results()) * static_cast<double>(size.depth) < fewest_products)
    return {};
  // Tensor cores are faster on windows, which overlap.
  if (step.anchor().op == ir::Op::convolution && has_mma(step) && !matrix_strides(step, 0))
    return {};
  const std::size_t longer = size.columns == few ? 0 : 1;
  const std::array widths{widest_vector(step, 0), widest_vector(step, 1)};
  const bool is_contiguous = step.view(longer).strides.back() == 1;
  const bool shares = is_contiguous && size.depth * step.element_bytes() > line_bytes;
  // Threads that share no depth read the thin operand at one address, so its width hardly matters.
  const int width = shares ? std::min(widths[0], widths[1]) : widths.at(longer);
  const auto span = static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(few)));
  Thin thin{longer == 0 ? 1 : span,
            longer == 0 ? span : least_width(step),
            shares ? (size.depth / width >= 64 ? 32 : 8) : 1,
            width,
            {widths[0] >= width, widths[1] >= width}};
  Offers<Thin> offers{{thin}};
  thin.is_split = true;
  offers.push_back({thin, thin.parts(size, step.gpu()) < 2});
  return offers;
}

std::optional<Launches> build_thin(StepContext& step, const Thin& thin) {
  for (const std::size_t operand : {0, 1}) {
    if (thin.has_vectors.at(operand) && !step.is_vectorizable(operand, thin.width))
      return std::nullopt;
  }
  const ProductSize size = product_size(step);
  const int width = product_width(step, std::min(thin.columns, 4));
  const auto generate = [&] {
    KernelWriter writer(step);
    write_split(writer, thin.is_split);
    write_product_problem(writer, width);
    return writer.finish({"thin_product.cuh",
                          "thin_product",
                          {thin.rows, thin.columns, thin.sharing, thin.width,
                           thin.has_vectors[0] ? 1 : 0, thin.has_vectors[1] ? 1 : 0},
                          Thin::block_threads});
  };
  Launches launches{
      step.launch(thin.name(), generate,
                  {{thin.blocks(size), thin.parts(size, step.gpu())}, {Thin::block_threads, 1}})};
  if (thin.is_split) add_partial_sums(step, width, launches);
  return launches;
}

}  // namespace

extern const Family thin_family{
    .takes = StepKind::product,
    .list = listed_by<list_thin>,
    .build = built_by<build_thin>,
};

}  // namespace tenon::cuda

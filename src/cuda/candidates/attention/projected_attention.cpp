// The joint of attention over short sequences and the product that gives its operands.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/attention/attention_problem.h"
#include "cuda/candidates/family.h"
#include "cuda/candidates/hopper/hopper.h"
#include "cuda/candidates/hopper/hopper_tiling.h"
#include "cuda/codegen/epilogue.h"
#include "cuda/driver/tma_descriptor.h"

namespace tenon::cuda {
namespace {

constexpr int projected_features = 64;
constexpr int projected_columns = 3 * projected_features;

/// Where the queries, keys and values lie in the product's result.
struct HeadLayout {
  std::int64_t heads, features;
  /// For each of the three, its first column and the columns from one head to the next.
  std::array<std::int64_t, 3> first, pitch;
  /// The rows from one sequence to the next, and from one position.
  std::array<std::int64_t, 2> rows;

  /// The product's column that the kernel computes as its `number`th.
  std::int64_t column(std::int64_t number) const {
    const std::int64_t operand = number / projected_features % 3;
    const std::int64_t feature =
        number / projected_columns * projected_features + number % projected_features;
    return first.at(operand) + feature / features * pitch.at(operand) + feature % features;
  }
};

bool can_project(const StepContext& product, const StepContext& attention) {
  if (product.group.anchor == nullptr || product.anchor().op != ir::Op::matmul ||
      attention.group.anchor == nullptr || attention.anchor().op != ir::Op::attention)
    return false;
  const AttentionShape& shape = attention_shape(attention);
  return is_half(attention.element()) && product.element() == attention.element() &&
         hopper_shape(product) && stores_in_order(product) && product_width(product, 2) == 2 &&
         !attention_form(attention).lengths && shape.queries == shape.keys &&
         shape.heads == shape.shared_heads && shape.key_features == shape.value_features &&
         (shape.key_features == 32 || shape.key_features == 64) &&
         shape.heads * shape.key_features % projected_features == 0;
}

/// 1 for an axis of one element, and 0 if its stride is not a number of rows.
std::int64_t rows_along(const passes::Strided& view, std::size_t axis, std::int64_t columns) {
  const std::int64_t stride = view.strides[axis].number();
  return view.shape[axis] == 1 ? 1 : stride > 0 && stride % columns == 0 ? stride / columns : 0;
}

std::optional<HeadLayout> head_layout(const StepContext& step) {
  if (step.parts.size() != 2 || !can_project(step.parts[0], step.parts[1]) ||
      step.needs_wide_indices())
    return std::nullopt;
  const StepContext& attention = step.parts[1];
  const std::int64_t columns = product_size(step.parts[0]).columns;
  const auto rows_of = [&](std::size_t operand) {
    return std::array{rows_along(attention.view(operand), 0, columns),
                      rows_along(attention.view(operand), 1, columns)};
  };
  const AttentionShape& shape = attention_shape(attention);
  HeadLayout layout{shape.heads, shape.key_features, {}, {}, rows_of(0)};
  for (std::size_t operand = 0; operand < 3; ++operand) {
    const passes::Strided& view = attention.symbolic_view(operand);
    if (!view.offset.is_number() || !view.strides[2].is_number() || !view.shape[2].is_number() ||
        !view.shape[3].is_number() || !attention.is_vectorizable(operand, 2) ||
        rows_of(operand) != layout.rows)
      return std::nullopt;
    const std::int64_t first = layout.first.at(operand) = view.offset.number();
    const std::int64_t pitch = layout.pitch.at(operand) = view.strides[2].number();
    if (pitch < 0 || first + (layout.heads - 1) * pitch + layout.features > columns)
      return std::nullopt;
  }
  return std::ranges::count(layout.rows, 0) == 0 ? std::optional(layout) : std::nullopt;
}

Tensor in_head_order(const Tensor& weights, const HeadLayout& layout) {
  const std::int64_t depth = weights.shape().back();
  const std::size_t row_bytes = depth * size_of(weights.dtype());
  Tensor result(weights.dtype(), {3 * layout.heads * layout.features, depth});
  for (std::int64_t row = 0; row < result.shape()[0]; ++row)
    std::memcpy(result.data<char>() + row * row_bytes,
                weights.data<char>() + layout.column(row) * row_bytes, row_bytes);
  return result;
}

struct Projecting {
  /// The rows that each sequence takes in a tile.
  int keys;
  bool takes_turns;
  /// 2 if two blocks share their weights.
  int pair;

  std::string name() const {
    return fmt::format("joint attention {}*{}{}", keys, pair, takes_turns ? " turns" : "");
  }
  std::int64_t tiles(const AttentionShape& shape) const {
    return pair * ceil_divide(shape.batches * keys, std::int64_t{pair} * projected_rows) *
           (shape.heads * shape.key_features / projected_features);
  }
  int operand_bytes() const { return (takes_turns ? 2 : 1) * 2 * projected_rows * 128; }
};

Offers<Projecting> list_projections(const StepContext& step) {
  if (!head_layout(step)) return {};
  const AttentionShape& shape = attention_shape(step.parts[1]);
  if (shape.keys > projected_rows) return {};
  Offers<Projecting> offers;
  for (const bool takes_turns : {false, true}) {
    for (const int pair : {1, 2}) {
      const Projecting settings{shape.keys <= 64 ? 64 : 128, takes_turns, pair};
      // A pair and turns pay only where a block gets several tiles.
      const int sms = step.gpu().sm_count;
      const int least_tiles = takes_turns || pair > 1 ? sms + 1 : sms / 3;
      offers.push_back({settings, settings.tiles(shape) < least_tiles});
    }
  }
  return offers;
}

void write_layout(KernelWriter& writer, const HeadLayout& layout) {
  writer.open("TENON_INLINE static Index column(int operand, Index head)");
  for (std::size_t operand = 0; operand < 2; ++operand)
    writer.line("if (operand == {}) return {} + head * {};", operand, layout.first.at(operand),
                layout.pitch.at(operand));
  writer.line("return {} + head * {};", layout.first[2], layout.pitch[2]);
  writer.close();
  writer.member("Index", "row",
                "over(batch * q(p).stride[0] + position * q(p).stride[1], Projection::columns(p))",
                "Index batch, Index position");
}

Kernel write_projected(const StepContext& step, const HeadLayout& layout,
                       const Projecting& settings, int depth, int stages) {
  KernelWriter writer(step);
  writer.line("struct Projection {{");
  writer.in_part(0, [&] { write_hopper_problem(writer, projected_columns, 2); });
  writer.line("}};");
  writer.in_part(1, [&] {
    write_attention_problem(writer, epilogue_width(writer.step(), 4));
    write_register_product(writer, "add_scores", settings.keys, false);
    write_register_product(writer, "add_values", static_cast<int>(layout.features));
    write_layout(writer, layout);
  });
  return writer.finish(
      {"projected_attention.cuh",
       "projected_attention",
       {settings.keys, layout.features, depth, stages, settings.pair, settings.takes_turns},
       384,
       1,
       2});
}

std::vector<TmaDescriptor> describe_projection(StepContext& step, const HeadLayout& layout,
                                               const Projecting& settings, int depth) {
  StepContext& product = step.parts[0];
  const AttentionShape& shape = attention_shape(step.parts[1]);
  const ProductSize size = product_size(product);
  const std::int64_t pitch = size.rows == 1 ? size.depth : matrix_strides(product, 0).value().row;
  const std::string form = fmt::format("{} heads of {} at {} by {}", layout.heads, layout.features,
                                       layout.first, layout.pitch);
  const Word weights = product.weights(product.anchor().inputs[1], form, [&](const Tensor& all) {
    return in_head_order(all, layout);
  });
  return {box_descriptor(step.gpu(), product.view_address(0), product.element(),
                         {size.depth, shape.keys, shape.batches},
                         {layout.rows[1] * pitch, layout.rows[0] * pitch},
                         {depth, settings.keys, projected_rows / settings.keys}),
          box_descriptor(step.gpu(), weights, product.element(),
                         {size.depth, 1, 3 * layout.heads * layout.features},
                         {size.depth, size.depth}, {depth, 1, projected_columns / settings.pair})};
}

std::optional<Launches> build_projection(StepContext& step, const Projecting& settings) {
  const std::optional<HeadLayout> layout = head_layout(step);
  if (!layout) return std::nullopt;
  const AttentionShape& shape = attention_shape(step.parts[1]);
  if (shape.keys > settings.keys) return std::nullopt;
  const Gpu& gpu = step.gpu();
  const int depth = depth_for(step.parts[0]);
  const int stage_bytes = (projected_rows + projected_columns) * 2 * depth + 16;
  const int stages =
      (gpu.shared_bytes_per_block - static_shared_bytes - settings.operand_bytes()) / stage_bytes;
  const std::int64_t blocks =
      std::min<std::int64_t>(settings.tiles(shape), gpu.sm_count / settings.pair * settings.pair);
  Launch launch = step.launch(
      settings.name(), [&] { return write_projected(step, *layout, settings, depth, stages); },
      {{blocks, 1}, {384, 1}, stages * stage_bytes + settings.operand_bytes(), settings.pair});
  launch.descriptors = describe_projection(step, *layout, settings, depth);
  return Launches{launch};
}

}  // namespace

extern const Family projected_attention_family{
    .takes = StepKind::joint,
    .list = listed_by<list_projections>,
    .build = built_by<build_projection>,
};

}  // namespace tenon::cuda

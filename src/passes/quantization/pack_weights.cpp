// Weights that a model dequantizes by blocks or by channels stay packed, where a matrix product
// reads them in floats or rows are gathered from them.
#include "passes/quantization/pack_weights.h"

#include <algorithm>
#include <cstring>

#include "base/elements.h"
#include "base/strided.h"
#include "ir/primitives/packed.h"
#include "passes/quantization/dequantized.h"

namespace tenon::passes {
namespace {

/// Smaller matrices cost little as floats.
constexpr std::int64_t fewest_packed_weights = 1 << 16;

/// Scales or zero points as float32 [rows or 1, blocks].
struct BlockTable {
  Tensor numbers;
  std::int64_t block;
};

/// Operands 1 to 3 of a packed_matmul.
struct PackedMatrix {
  Values operands;
  std::int64_t bits, block;
};

Tensor with_depth_last(const Tensor& matrix, std::int64_t depth_axis) {
  if (depth_axis == 1) return matrix;
  Tensor result(matrix.dtype(), {matrix.shape()[1], matrix.shape()[0]});
  gather_strided(matrix.data(), {1, matrix.shape()[1]}, result);
  return result;
}

Value before_casts(const Rewriter& rewriter, Value x) {
  const Node* cast = rewriter.peek(x, Op::cast);
  const bool widens = cast != nullptr && rewriter.dtype(x) == DType::float32 &&
                      size_of(rewriter.dtype(cast->inputs[0])) < 4;
  return widens ? before_casts(rewriter, cast->inputs[0]) : x;
}

/// The block, if the indices are 0, 1, 2 and so on, each that many times.
std::optional<std::int64_t> repetitions(const std::optional<Tensor>& indices) {
  if (!indices || indices->shape().size() != 1) return std::nullopt;
  const Dims list = elements_of<std::int64_t>(*indices);
  const std::int64_t block = std::ranges::count(list, 0);
  for (std::int64_t i = 0; i < std::ssize(list); ++i) {
    if (block == 0 || list[i] != i / block) return std::nullopt;
  }
  return block;
}

std::optional<BlockTable> match_table(const Rewriter& rewriter, Value x, std::int64_t depth_axis,
                                      std::int64_t depth) {
  x = before_casts(rewriter, x);
  std::optional<std::int64_t> block = depth;
  if (const Node* spread = rewriter.peek(x, Op::gather)) {
    if (spread->attributes.integer("axis") != depth_axis || rewriter.rank(x) != 2 ||
        rewriter.shape(x)[depth_axis] != depth)
      return std::nullopt;
    block = repetitions(rewriter.type(spread->inputs[1]).value);
    x = spread->inputs[0];
  }
  if (!block || !rewriter.is_constant(x) || rewriter.rank(x) > 2) return std::nullopt;
  Dims shape = rewriter.type(x).dims();
  shape.insert(shape.begin(), 2 - shape.size(), 1);
  if (*block % ir::packed_unit != 0 || shape[depth_axis] * *block != depth) return std::nullopt;
  const Tensor numbers = rewriter.type(x).value->cast(DType::float32).reshaped(shape);
  return BlockTable{with_depth_last(numbers, depth_axis), *block};
}

/// Signed steps are raised by half their range, which flips their top bit.
Tensor packed_steps(const Tensor& steps, std::int64_t bits, bool is_signed) {
  const unsigned flip = is_signed ? 1U << (bits - 1) : 0;
  Tensor bytes(DType::uint8, {steps.shape()[0], steps.shape()[1] * bits / 8});
  const auto* from = steps.data<std::uint8_t>();
  auto* to = bytes.data<std::uint8_t>();
  for (std::int64_t i = 0, count = bytes.size(); i < count; ++i) {
    to[i] = bits == 8 ? from[i] ^ flip
                      : ((from[2 * i] ^ flip) & 15U) | ((from[2 * i + 1] ^ flip) & 15U) << 4U;
  }
  return bytes;
}

bool fits_float16(const Tensor& numbers) {
  const Tensor rounded = numbers.cast(DType::float16).cast(DType::float32);
  return std::memcmp(rounded.data(), numbers.data(), numbers.bytes()) == 0;
}

PackedMatrix pack_matrix(Rewriter& rewriter, const Tensor& steps, const BlockTable& scales,
                         const std::optional<BlockTable>& zeros) {
  const std::int64_t bits = is_compact(steps.dtype()) ? 4 : 8;
  const bool is_signed = steps.dtype() == DType::int4 || steps.dtype() == DType::int8;
  const Dims shape{steps.shape()[0], scales.numbers.shape()[1]};
  std::vector<Tensor> tables{broadcast_to(scales.numbers, shape)};
  const float middle = bits == 4 ? 8 : 128;
  std::vector<float> raised = zeros ? elements_of<float>(broadcast_to(zeros->numbers, shape))
                                    : std::vector<float>(tables[0].size());
  for (float& zero : raised) zero += is_signed ? middle : 0;
  if (std::ranges::count(raised, middle) < std::ssize(raised))
    tables.push_back(make_tensor(DType::float32, shape, raised));
  const DType dtype = std::ranges::all_of(tables, fits_float16) ? DType::float16 : DType::float32;
  PackedMatrix packed{
      {rewriter.constant(packed_steps(steps, bits, is_signed))}, bits, scales.block};
  for (const Tensor& table : tables)
    packed.operands.push_back(rewriter.constant(table.cast(dtype)));
  return packed;
}

/// (steps - zero points) x scales, which is a matrix.
struct Dequantization {
  Tensor steps;
  std::int64_t depth_axis;
  BlockTable scales;
  std::optional<BlockTable> zeros;

  bool is_plain_8_bits() const {
    return !is_compact(steps.dtype()) && scales.numbers.shape()[1] == 1;
  }
  PackedMatrix pack(Rewriter& rewriter) const {
    return pack_matrix(rewriter, with_depth_last(steps, depth_axis), scales, zeros);
  }
};

std::optional<Dequantization> match_matrix(const Rewriter& rewriter, Value x) {
  if (rewriter.rank(x) != 2 || (rewriter.dtype(x) != DType::float32 && !is_half(rewriter.dtype(x))))
    return std::nullopt;
  std::int64_t depth_axis = 1;
  const Node* node = rewriter.graph().producer(x);
  for (; node != nullptr && node->op != Op::multiply;
       node = rewriter.graph().producer(node->inputs[0])) {
    if (node->op == Op::transpose)
      depth_axis = node->attributes.integers("permutation")[depth_axis];
    else if (node->op != Op::cast || !is_float(rewriter.dtype(node->inputs[0])))
      return std::nullopt;
  }
  if (node == nullptr) return std::nullopt;
  const Node* shift = rewriter.peek(node->inputs[0], Op::subtract);
  const Node* cast = rewriter.peek((shift != nullptr ? shift : node)->inputs[0], Op::cast);
  if (cast == nullptr || !cast->attributes.has("unfolded")) return std::nullopt;
  const ir::Type& steps = rewriter.type(cast->inputs[0]);
  if (!steps.value || steps.shape != rewriter.shape(node->output()) ||
      steps.dtype == DType::float8_e4m3fn || steps.value->size() < fewest_packed_weights)
    return std::nullopt;
  const std::int64_t depth = steps.dims()[depth_axis];
  const auto scales = match_table(rewriter, node->inputs[1], depth_axis, depth);
  const auto zeros =
      shift != nullptr ? match_table(rewriter, shift->inputs[1], depth_axis, depth) : std::nullopt;
  if (!scales || (shift != nullptr && !zeros) ||
      (zeros && zeros->block != scales->block && zeros->block != depth))
    return std::nullopt;
  return Dequantization{*steps.value, depth_axis, *scales, zeros};
}

std::optional<Value> pack_product(Rewriter& rewriter, const Node& node) {
  const std::optional<Dequantization> weights = match_matrix(rewriter, node.inputs[1]);
  // An 8-bit product is faster still.
  if (!weights || (weights->is_plain_8_bits() && match_dequantized(rewriter, node.inputs[0])))
    return std::nullopt;
  PackedMatrix packed = weights->pack(rewriter);
  packed.operands.insert(packed.operands.begin(), node.inputs[0]);
  return rewriter.add(Op::packed_matmul, packed.operands,
                      node.attributes.with("bits", packed.bits).with("block", packed.block));
}

std::optional<Value> pack_table(Rewriter& rewriter, const Node& node) {
  if (node.attributes.integer("axis") != 0) return std::nullopt;
  const std::optional<Dequantization> table = match_matrix(rewriter, node.inputs[0]);
  if (!table || table->is_plain_8_bits()) return std::nullopt;
  const PackedMatrix packed = table->pack(rewriter);
  const auto rows_of = [&](std::size_t operand) {
    const Value rows = rewriter.repeat(node, {packed.operands[operand], node.inputs[1]});
    Shape shape = rewriter.shape(rows);
    shape.emplace_back(1);
    return rewriter.reshape(rows, shape);
  };
  Value steps = rows_of(0);
  if (packed.bits == 4) {
    const Value shifts = rewriter.constant(make_tensor<std::int64_t>(DType::uint8, {2}, {0, 4}));
    steps =
        rewriter.with_number(Op::bitwise_and, rewriter.add(Op::shift_right, {steps, shifts}), 15);
  }
  const Value scales = rewriter.cast(rows_of(1), DType::float32);
  Shape blocks = rewriter.shape(scales);
  blocks.back() = packed.block;
  const Value zeros = packed.operands.size() > 2
                          ? rewriter.cast(rows_of(2), DType::float32)
                          : rewriter.scalar(1 << (packed.bits - 1), DType::float32);
  const Value centered = rewriter.add(
      Op::subtract, {rewriter.cast(rewriter.reshape(steps, blocks), DType::float32), zeros});
  const Value rows = rewriter.add(Op::multiply, {centered, scales});
  return rewriter.cast(rewriter.reshape(rows, rewriter.shape(node.output())),
                       rewriter.dtype(node.output()));
}

}  // namespace

Graph pack_weights(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node) -> std::optional<Value> {
    if (node.op == Op::gather) return pack_table(rewriter, node);
    return node.op == Op::matmul ? pack_product(rewriter, node) : std::nullopt;
  });
}

}  // namespace tenon::passes

// ONNX Runtime's operators whose weights alone are quantized, in blocks with a scale each.
#include <array>

#include "base/elements.h"
#include "ir/primitives/packed.h"
#include "onnx/body_builder.h"
#include "onnx/operators/contrib/microsoft.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

constexpr std::string_view packed_for_cuda =
    "the weights are in the layout of ONNX Runtime's CUDA kernels; use the file that was built for "
    "its CPU provider";

/// Splits each byte of a matrix's rows into fields of `bits`, lowest first.
Array unpack_fields(Array bytes, const Size& rows, std::int64_t bits) {
  const Array shifts = (iota(bytes.builder(), 8 / bits) * Size(bits)).cast(DType::uint8);
  const Array fields = bytes.flat()
                           .insert_axis(1)
                           .combine(Op::shift_right, shifts)
                           .combine(Op::bitwise_and, shifts.like((1 << bits) - 1));
  return fields.reshape({rows, floor_divide(fields.count(), rows)});
}

/// Zero points of `bits` each, or floats, as [columns, blocks].
Array zero_points_of(Array given, const Size& columns, const Size& blocks, std::int64_t bits) {
  return (given.dtype() == DType::uint8 ? unpack_fields(given, columns, bits).slice(1, 0, blocks)
                                        : given)
      .reshape({columns, blocks});
}

/// Likewise, for constants, of which folding would keep each step.
Array constant_zero_points(Array given, const Size& columns, const Size& blocks, std::int64_t bits,
                           DType dtype) {
  Builder apart;
  const Array zeros =
      zero_points_of({apart, apart.constant(given.type().value.value())}, columns, blocks, bits);
  return {given.builder(), given.builder().constant(zeros.cast(dtype).type().value.value())};
}

/// MatMulNBits as one primitive, if its weights are constants that the primitive can hold.
std::optional<Array> packed_product(const Context& node, std::int64_t bits, std::int64_t block) {
  const Array a = node.input(0);
  const Size columns = node.integer("N"), depth = node.integer("K");
  const auto is_known = [&](std::size_t index) {
    return !node.has_input(index) ||
           (node.input(index).type().value && node.input(index).count() != 0);
  };
  if (bits == 2 || block % ir::packed_unit != 0 || node.has_input(4) || a.rank() == 0 ||
      !is_known(1) || !is_known(2) || !is_known(3))
    return std::nullopt;
  require(may_equal(a.size(-1), depth), "K is {}, but the input has the shape {}",
          depth.to_string(), to_string(a.shape()));
  const Size blocks = ceil_divide(depth, block);
  Shape shape = a.shape();
  shape.back() = depth;
  const Array rows = a.rank() == 1 ? a.reshape({1, depth}) : a.reshape(shape);
  Shape amounts(2 * rows.rank(), 0);
  amounts.back() = blocks * block - depth;
  const Array scales = node.input(2).reshape({columns, blocks});
  Values operands{a.builder().pad(rows, amounts),
                  node.input(1).reshape({columns, blocks * (block / 8) * bits}), scales};
  if (node.has_input(3))
    operands.push_back(constant_zero_points(node.input(3), columns, blocks, bits, scales.dtype()));
  shape.back() = columns;
  return Array(a.builder(),
               a.builder().add(Op::packed_matmul, operands, {{"bits", bits}, {"block", block}}))
      .reshape(shape);
}

Values block_quantized_product(Builder& builder, const Context& node) {
  require(!node.flag("weight_prepacked"), "weight_prepacked is set: {}", packed_for_cuda);
  node.dismiss({"accuracy_level"});  // It allows less accuracy.
  const Array a = node.input(0);
  const std::int64_t bits = node.integer("bits", 4);
  const std::int64_t block = node.integer("block_size");
  require((bits == 2 || bits == 4 || bits == 8) && block > 0,
          "bits must be 2, 4 or 8, and block_size positive");
  if (const std::optional<Array> product = packed_product(node, bits, block))
    return {plus_input(*product, node, 5)};
  const Size columns = node.integer("N");
  const Shape blocks{columns, ceil_divide(Size(node.integer("K")), block), 1};
  Array zero_points = filled(builder, {}, 1 << (bits - 1), a.dtype());
  if (const std::optional<Array> given = node.optional_input(3))
    zero_points = zero_points_of(*given, columns, blocks[1], bits).reshape(blocks).cast(a.dtype());
  const Array steps = unpack_fields(node.input(1), columns, bits)
                          .reshape({columns, blocks[1], block})
                          .cast(a.dtype());
  // A feature belongs to the block in which it is stored, unless g_idx names another.
  const auto of_block = [&](Array x) {
    if (!node.has_input(4) || x.rank() == 0) return x;
    const Array owners = node.input(4).flat();
    const Array padded(builder, builder.pad(owners, {0, blocks[1] * block - owners.count()}));
    return x.gather(padded, 1).reshape(steps.shape());
  };
  const Array weights = ((steps - of_block(zero_points)) * of_block(node.input(2).reshape(blocks)))
                            .reshape({columns, blocks[1] * block})
                            .slice(1, 0, node.integer("K"));
  return {plus_input(matrix_product(a, weights.transpose({1, 0})), node, 5)};
}

/// `steps` times `scales`, which have one element along `axis` for each `block` of the steps'.
Array scaled_by_block(Array steps, Array scales, std::optional<Array> zero_points,
                      std::int64_t axis, const Size& block) {
  require(!block.is_number() || block.number() > 0, "block_size must be positive");
  // Whole blocks become an axis. Nothing then grows, so constant weights are scaled only once.
  const bool are_whole = steps.size(axis) == scales.size(axis) * block;
  Shape shape = steps.shape();
  if (are_whole) {
    shape[axis] = block;
    shape.insert(shape.begin() + axis, scales.size(axis));
  }
  const auto spread = [&](Array x) {
    x = x.cast(DType::float32);
    if (x.rank() == 0) return x;
    return are_whole ? x.slice(axis, 0, scales.size(axis)).insert_axis(axis + 1)
                     : x.gather(iota(steps.builder(), steps.size(axis)) / block, axis);
  };
  const Array wide = steps.cast(DType::float32).reshape(shape);
  return ((zero_points ? wide - spread(*zero_points) : wide) * spread(scales))
      .reshape(steps.shape());
}

/// Only the rows that are asked for are dequantized. An index out of range gives zeros.
Values gather_blocks(Builder& /*builder*/, const Context& node) {
  const Array data = node.input(0);
  const Array scales = node.input(2).of_rank(data.rank(), "the scales");
  const std::int64_t axis = from_front(node.integer("gather_axis", 0), data.rank());
  const std::int64_t blocked = from_front(node.integer("quantize_axis", 1), data.rank());
  const std::int64_t bits = node.integer("bits", 4);
  const std::int64_t given = node.integer("block_size", 128);
  const Size block = given != 0 ? Size(given) : maximum(data.size(blocked), 1);
  const bool is_packed = data.dtype() == DType::uint8;
  const Size& count = data.size(axis);
  const Array indices = node.input(1).cast(DType::int64).flat();
  const Array rows = select(indices < 0, indices + count, indices).at_least(0).at_most(count - 1);
  const auto pick = [&](Array x, Array at) {
    const Array picked = x.gather(at.at_most(x.size(axis) - 1), axis);
    return x.dtype() == DType::uint8 ? unpack_last_axis(picked, bits) : picked;
  };
  const Array owners = axis == blocked ? rows / block : rows;
  const Array steps = pick(data, rows);
  std::optional<Array> zero_points;
  if (is_packed) zero_points = steps.like(1 << (bits - 1));
  if (node.has_input(3)) zero_points = pick(node.input(3), owners);
  const Array y = scaled_by_block(steps, pick(scales, owners), zero_points, blocked,
                                  axis == blocked ? 1 : block);
  Shape shape = y.shape();
  shape.insert(shape.erase(shape.begin() + axis), node.input(1).shape().begin(),
               node.input(1).shape().end());
  const Array is_inside = (indices < count) & (indices + count >= 0);
  return {where(is_inside.along(axis, y.rank()), y, 0).cast(scales.dtype()).reshape(shape)};
}

Array look_up(const std::vector<float>& table, Array codes) {
  Builder& builder = codes.builder();
  return Array(builder, builder.constant(make_tensor(DType::float32, {std::ssize(table)}, table)))
      .gather(codes.cast(DType::int32));
}

/// The formats FP4 and NF4 of bitsandbytes, which put the first of two codes in the high bits.
Values bitsandbytes_product(Builder& /*builder*/, const Context& node) {
  static const std::array<std::vector<float>, 2> tables{{
      {0, 1 / 192.F, 2 / 3.F, 1, 1 / 3.F, 0.5F, 1 / 6.F, 0.25F, -0.F, -1 / 192.F, -2 / 3.F, -1,
       -1 / 3.F, -0.5F, -1 / 6.F, -0.25F},
      {-1, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0,
       0.07958030F, 0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F,
       1},
  }};
  node.dismiss({"training_mode"});  // It is about gradients.
  const std::int64_t format = node.integer("quant_type");
  require(format == 0 || format == 1, "quant_type must be 0 or 1, not {}", format);
  const Shape shape{node.integer("N"), node.integer("K")};
  const Array codes = unpack_last_axis(node.input(1).flat().insert_axis(1), 4)
                          .slice(1, -1, INT64_MIN, -1)
                          .flat()
                          .slice(0, 0, ir::product(shape));
  const Array weights = scaled_by_block(look_up(tables.at(format), codes), node.input(2).flat(), {},
                                        0, node.integer("block_size"))
                            .reshape(shape)
                            .cast(node.input(0).dtype());
  return {matrix_product(node.input(0),
                         node.flag("transB", true) ? weights.transpose({1, 0}) : weights)};
}

Values fp8_weight_product(Builder& /*builder*/, const Context& node) {
  Array a = node.input(0);
  if (const std::optional<Array> scale = node.optional_input(3)) {
    const Array narrow =
        node.emit("QuantizeLinear", {a, scale},
                  {{"output_dtype", static_cast<std::int64_t>(DType::float8_e4m3fn)}});
    a = node.emit("DequantizeLinear", {narrow, scale}).cast(a.dtype());
  }
  const Array weights = scaled_by_block(node.input(1).of_rank(2, "B"), node.input(2), {}, 1,
                                        node.integer("block_size", 128));
  return {plus_input(matrix_product(a, weights.cast(a.dtype()).transpose({1, 0})), node, 4)};
}

Values fp4_weight_product(Builder& /*builder*/, const Context& node) {
  node.dismiss_input(4);  // The activations' scale, which the operator defines as unused.
  const Array a = node.input(0);
  const Array steps =
      look_up({0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.F, -0.5F, -1, -1.5F, -2, -3, -4, -6},
              unpack_last_axis(node.input(1).of_rank(2, "B"), 4));
  const Array scales = node.input(2).apply(Op::bitcast, {{"dtype", "float8_e4m3fn"}});
  const Array weights = scaled_by_block(steps, scales.cast(DType::float32) * node.input(3).scalar(),
                                        {}, 1, node.integer("block_size", 16));
  return {plus_input(matrix_product(a, weights.cast(a.dtype()).transpose({1, 0})), node, 5)};
}

/// An expert's weights are dequantized when a token is sent to it.
Values quantized_experts(Builder& /*builder*/, const Context& node) {
  node.dismiss({"accuracy_level"});  // It allows less accuracy.
  node.choice("quant_type", {"int"});
  const Array x = node.input(0);
  const Array last = node.input(5).of_rank(3, "the experts' weights");
  require(node.integer("weights_prepacked", -1) != 1 && may_equal(last.size(1), x.size(-1)), "{}",
          packed_for_cuda);
  const std::int64_t usual_bits = node.integer("expert_weight_bits", 4);
  const std::int64_t block = node.integer("block_size", 0);
  const auto weights = [&](std::size_t layer, Array expert) -> std::optional<Array> {
    if (!node.has_input(2 + 3 * layer)) return std::nullopt;
    const std::int64_t bits =
        node.integer(fmt::format("fc{}_expert_weight_bits", layer + 1), usual_bits);
    const auto own = [&](std::size_t index) {
      return seen_from(expert.builder(), node.input(index)).tensor().gather(expert);
    };
    const Array steps =
        unpack_last_axis(own(2 + 3 * layer).of_rank(2, "an expert's weights"), bits);
    // Without blocks, each row has one scale and one zero point.
    const auto by_row = [](Array list) { return list.rank() == 1 ? list.insert_axis(1) : list; };
    const Array scales = by_row(own(3 + 3 * layer));
    const Array zero_points =
        node.has_input(11 + layer)
            ? by_row(unpack_last_axis(own(11 + layer), bits)).slice(0, 0, steps.size(0))
            : steps.like(1 << (bits - 1));
    return scaled_by_block(steps, scales, zero_points, 1,
                           block > 0 && scales.size(1) != 1 ? Size(block) : steps.size(1))
        .cast(x.dtype());
  };
  // ONNX Runtime's CPU kernel always normalizes the shares that it computes itself.
  const bool normalizes = node.flag("normalize_routing_weights") || !node.has_input(14);
  return {mix_experts(node, weights, {4, 7, 10}, node.optional_input(14), normalizes)};
}

}  // namespace

Array unpack_last_axis(Array bytes, std::int64_t bits) {
  require(bytes.dtype() == DType::uint8 && (bits == 2 || bits == 4 || bits == 8),
          "packed weights must be uint8 with fields of 2, 4 or 8 bits, not {} with {}",
          name_of(bytes.dtype()), bits);
  Shape shape = bytes.shape();
  shape[from_front(-1, bytes.rank())] = bytes.size(-1) * (8 / bits);
  return unpack_fields(bytes, 1, bits).reshape(shape);
}

Operators microsoft_weight_operators() {
  return {
      {"com.microsoft.GatherBlockQuantized", gather_blocks},
      {"com.microsoft.MatMulBlockQuantizedFp4Weight", fp4_weight_product},
      {"com.microsoft.MatMulBlockQuantizedFp8Weight", fp8_weight_product},
      {"com.microsoft.MatMulBnb4", bitsandbytes_product},
      {"com.microsoft.MatMulNBits", block_quantized_product},
      {"com.microsoft.QMoE", quantized_experts},
  };
}

}  // namespace tenon::onnx

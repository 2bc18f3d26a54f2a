// Quantized operators, as arithmetic on the numbers that the integers stand for. A product gets its
// 8-bit operands back from passes::fuse_quantized.
#include "base/elements.h"
#include "ir/quantized.h"
#include "onnx/file/tensor_reader.h"
#include "onnx/operators/families.h"

namespace tenon::onnx {
namespace {

/// A scale or zero point, for the whole tensor, for each position of "axis", or for each block of
/// it.
Array laid_against(Array parameter, Array x, const Context& node) {
  if (parameter.count() == 1 && parameter.rank() <= 1) {
    node.dismiss({"axis", "block_size"});
    return parameter.scalar();
  }
  const std::int64_t axis = node.axis(x, 1);
  const std::int64_t block = node.integer("block_size", 0);
  if (block <= 0) return parameter.of_rank(1, "a scale or zero point").along(axis, x.rank());
  return parameter.of_rank(x.rank(), "a blocked scale or zero point")
      .gather(iota(x.builder(), x.size(axis)) / Size(block), axis);
}

bool is_zero(const std::optional<Array>& zero_point) {
  if (!zero_point) return true;
  const std::optional<Tensor>& value = zero_point->type().value;
  return value && largest_magnitude(value->cast(DType::float32)) == 0;
}

/// `steps` is the real number over the scale.
Array round_to_integers(Array steps, const std::optional<Array>& zero_point, DType to) {
  const bool has_instruction = to == DType::int8 && steps.dtype() == DType::float32;
  if (has_instruction && is_zero(zero_point)) return steps.apply(Op::cast, ir::quantizing_to(to));
  Array shifted = steps.apply(Op::round);
  if (!is_zero(zero_point)) shifted = shifted + zero_point->cast(steps.dtype());
  if (has_instruction) return shifted.apply(Op::cast, ir::quantizing_to(to));
  if (!is_compact(to)) return shifted.cast(to);  // That saturates.
  return shifted.at_least(compact_format(to).lowest())
      .at_most(compact_format(to).highest())
      .cast(to);
}

Array round_to(DType to, Array steps, const std::optional<Array>& zero_point, const Context& node) {
  if (is_integer(to) || (is_compact(to) && compact_format(to).is_integer()))
    return round_to_integers(steps, zero_point, to);
  if (ir::is_quantized_type(to) && steps.dtype() == DType::float32 && is_zero(zero_point) &&
      node.flag("saturate", true))
    return steps.apply(Op::cast, ir::quantizing_to(to));
  return convert(zero_point ? steps + zero_point->cast(steps.dtype()) : steps, to, node);
}

/// `steps` - `zero_point` in `dtype`. If they `stay`, constant steps keep their bits for now.
Array centered(Array steps, const std::optional<Array>& zero_point, DType dtype, bool stay) {
  const Array wide =
      stay ? steps.apply(Op::cast, {{"dtype", std::string(name_of(dtype))}, {"unfolded", 1}})
           : steps.cast(dtype);
  return is_zero(zero_point) ? wide : wide - zero_point->cast(dtype);
}

/// Whether a product may be able to take `x` as it is.
bool may_be_quantized_weights(Array x) {
  constexpr std::int64_t fewest_weights = 16;
  const bool has_4_bits = x.dtype() == DType::int4 || x.dtype() == DType::uint4;
  return (ir::is_quantized_type(x.dtype()) || x.dtype() == DType::uint8 || has_4_bits) &&
         x.type().value && x.rank() >= 2 && x.type().value->size() >= fewest_weights;
}

Array dequantized(Array steps, Array scale, const std::optional<Array>& zero_point) {
  return centered(steps, zero_point, DType::float32, may_be_quantized_weights(steps)) *
         scale.cast(DType::float32);
}

std::optional<Array> laid_zero_point(const Context& node) {
  if (!node.has_input(2)) return std::nullopt;
  return laid_against(node.input(2), node.input(0), node);
}

/// Input `index`, laid along `axis` of `x` if it is a list.
Array parameter(const Context& node, std::size_t index, Array x, std::int64_t axis) {
  const Array given = node.input(index);
  if (given.count() == 1) return given.scalar();
  return given.rank() == 1 ? given.along(axis, x.rank()) : given;
}

std::optional<Array> optional_parameter(const Context& node, std::size_t index, Array x,
                                        std::int64_t axis) {
  return node.has_input(index) ? std::optional(parameter(node, index, x, axis)) : std::nullopt;
}

DType type_named(const Context& node, std::string_view name, DType otherwise) {
  return node.integer(name, 0) != 0 ? element_type(node.integer(name)) : otherwise;
}

Values quantize(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0);
  const DType to =
      type_named(node, "output_dtype", node.has_input(2) ? node.input(2).dtype() : DType::uint8);
  require(!node.has_input(2) || node.input(2).dtype() == to,
          "output_dtype is not the zero point's type");
  node.dismiss({"saturate"});  // Integers always do.
  const DType precision = type_named(
      node, "precision", is_float(node.input(1).dtype()) ? node.input(1).dtype() : DType::float32);
  const Array scale = laid_against(node.input(1), x, node).cast(precision).widened();
  const Array steps = (x.cast(precision).widened() / scale).cast(precision).widened();
  return {round_to(to, steps, laid_zero_point(node), node)};
}

Values dequantize(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0);
  const DType scale_type = is_float(node.input(1).dtype()) ? node.input(1).dtype() : DType::float32;
  const bool is_symmetric = !node.has_input(2) || is_zero(node.input(2));
  return {dequantized(x, laid_against(node.input(1), x, node),
                      is_symmetric ? std::nullopt : laid_zero_point(node))
              .cast(type_named(node, "output_dtype", scale_type))};
}

Values quantize_dynamically(Builder& /*builder*/, const Context& node) {
  const Array x = node.input(0);
  // Flattening it would keep a transposition before it from moving on.
  const Dims axes = ir::all_axes(x.rank());
  const Array low = x.reduce("minimum", axes).at_most(0);
  const Array range = x.reduce("maximum", axes).at_least(0) - low;
  const Array scale = where(range > 0, range, 1) / 255;
  const Array zero_point = (-low / scale).apply(Op::round).cast(DType::uint8);
  return {round_to_integers(x / scale, zero_point, DType::uint8), scale, zero_point};
}

/// The QLinear operators take each tensor with its scale and its zero point after it.
Array real_operand(const Context& node, std::size_t index, std::int64_t axis) {
  const Array x = node.input(index);
  return dequantized(x, parameter(node, index + 1, x, axis),
                     optional_parameter(node, index + 2, x, axis));
}

Array requantized(const Context& node, Array y) {
  const Array steps = y / parameter(node, 6, y, -2).cast(y.dtype());
  return round_to(node.input(7).dtype(), steps, optional_parameter(node, 7, y, -2), node);
}

/// Operand `index` of MatMulInteger or ConvInteger, less its zero point.
Array integer_operand(const Context& node, std::size_t index, std::int64_t axis, DType dtype) {
  const Array x = node.input(index);
  return centered(x, optional_parameter(node, index + 2, x, axis), dtype, true);
}

Values integer_product(Builder& /*builder*/, const Context& node) {
  return {matrix_product(integer_operand(node, 0, -2, DType::int32),
                         integer_operand(node, 1, -1, DType::int32))};
}

/// Doubles hold every sum exactly, and no lower precision narrows them.
Values integer_convolution(Builder& /*builder*/, const Context& node) {
  return {convolve(node, integer_operand(node, 0, 1, DType::float64),
                   integer_operand(node, 1, 0, DType::float64))
              .cast(DType::int32)
              .move_axis(-1, 1)};
}

Values quantized_product(Builder& /*builder*/, const Context& node) {
  return {requantized(node, matrix_product(real_operand(node, 0, -2), real_operand(node, 3, -1)))};
}

Values quantized_convolution(Builder& /*builder*/, const Context& node) {
  Array y = convolve(node, real_operand(node, 0, 1), real_operand(node, 3, 0));
  if (node.has_input(8)) {
    const auto real = [&](std::size_t index) {
      return parameter(node, index, y, -1).cast(DType::float32);
    };
    y = y + real(8) * (real(1) * real(4));
  }
  return {requantized(node, y.move_axis(-1, 1))};
}

}  // namespace

Operators quantization_operators() {
  return {
      {"ConvInteger", integer_convolution},
      {"DequantizeLinear", dequantize},
      {"DynamicQuantizeLinear", quantize_dynamically},
      {"MatMulInteger", integer_product},
      {"QLinearConv", quantized_convolution},
      {"QLinearMatMul", quantized_product},
      {"QuantizeLinear", quantize},
  };
}

}  // namespace tenon::onnx

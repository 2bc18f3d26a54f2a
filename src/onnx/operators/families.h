#pragma once

#include "onnx/context.h"

namespace tenon::onnx {

Operators arithmetic_operators();
Operators activation_operators();
Operators constant_operators();
Operators layout_operators();
Operators indexing_operators();
Operators scatter_operators();
Operators selection_operators();
Operators reduction_operators();
Operators normalization_operators();
Operators convolution_operators();
Operators resize_operators();
Operators sampling_operators();
Operators product_operators();
Operators einsum_operators();
Operators attention_operators();
Operators recurrent_operators();
Operators quantization_operators();
Operators signal_operators();
Operators loss_operators();
Operators random_operators();
Operators control_operators();
Operators sequence_operators();
Operators text_operators();
Operators feature_operators();
Operators microsoft_operators();
Operators microsoft_attention_operators();
Operators microsoft_recurrent_operators();
Operators microsoft_quantized_operators();
Operators microsoft_weight_operators();
/// Those that ONNX had on trial until opset 9.
const Operators& experimental_operators();

/// Each list of operators, with its title in the documentation.
const std::vector<std::pair<std::string, Operators>>& operator_families();
const Operators& all_operators();
/// The entry of all_operators(), unless the node's opset is before 7 and gave it another form.
const Operators::mapped_type& lowering_of(const std::string& name, const Context& node);

inline Values values_of(const Arrays& arrays) { return {arrays.begin(), arrays.end()}; }

/// An operator that is another under a different name.
inline Lowering alias_of(const std::string& name) {
  return [name](Builder& /*builder*/, const Context& node) {
    return values_of(node.emit_all(name, node.inputs(node.input_count()), node.other_attributes(),
                                   node.output_count()));
  };
}

/// An operator that is one primitive on the same operands.
inline Lowering same_as(Op op) {
  return [op](Builder& builder, const Context& node) -> Values {
    return {builder.add(op, node.all_inputs())};
  };
}

/// 0, 1, ... along `axis` of `x`, shaped to broadcast against `x`.
Value positions_along(Builder& builder, Value x, std::int64_t axis);

/// A list of per-channel values, shaped to broadcast against the channels-first tensor `x`.
Value per_channel(Builder& builder, Value list, Value x);

/// `x` in float32 if it is a 16-bit float, for sums and squares that would overflow it.
Value widened(Builder& builder, Value x);

/// Indices into an axis of size `size`, counted from the front. One out of range is an error.
Array checked_indices(Array indices, const Size& size);

/// A list with an entry for each of `rank` axes: `values` at `axes`, and `fill` elsewhere.
Array spread_over_axes(Array values, Array axes, std::int64_t rank, Array fill);
/// Whether each of `rank` axes is one of `axes`.
Array axis_mask(Array axes, std::int64_t rank);
/// The sizes at which `mask` does not hold. It holds `dropped` times.
Array sizes_without(Array sizes, Array mask, const Size& dropped);
/// `x` without the axes at which `mask` holds. Only a run can tell how many are left.
Item without_axes(Array x, Array mask, std::int64_t least_rank, std::int64_t most_rank);
/// As Unsqueeze, for any number of axes.
Item with_new_axes(Array x, Array axes);
/// `x` as [all axes before, the axis, all axes after], where `axis` may be given at run time.
Array around_axis(Array x, Array axis);

/// The offsets at which a tensor of bools holds, in order. It may be known to hold at `most` so
/// many.
Array true_positions(Array mask, const std::optional<Size>& most = {});

/// For each row of a matrix, the position of the first that equals it.
Array first_equal_rows(Array matrix);

/// `x` with size 1 along the axes over which it has only been repeated.
Array unrepeated(Array x);

/// Each of the first `lengths` steps along axis 0 reversed, for the batch along axis 1.
Array reverse_steps(Array x, Array lengths);

/// The attribute "auto_pad".
std::string automatic_padding(const Context& node);
/// Throws unless the weights fit `x`, and the node's "kernel_shape".
void check_filter(const Context& node, Array x, Array weights);
/// Conv with the node's attributes. The result is channels-last.
Array convolve(const Context& node, Array x, Array weights);
/// As MatMul.
Array matrix_product(Array a, Array b);

/// The attribute "p" of the pools, which in opset 1 is a float.
double norm_order(const Context& node);

/// Along the last axis.
Value log_softmax(Builder& builder, Value input);

/// Rounds to a type as Cast does, following the node's "saturate" and "round_mode".
Array convert(Array x, DType to, const Context& node);

/// Float32 numbers from 0 to 1, not inclusive, that differ from run to run. The node may give a
/// "seed".
Array uniform_noise(Builder& builder, const Context& node, const Shape& shape);

/// The results of the primitive `text`.
Arrays text(const std::string& function, const Arrays& operands,
            const ir::Attributes& attributes = {});
Array string_constant(Builder& builder, const Strings& strings);
inline Array string_list(Builder& builder, const std::vector<std::string>& list) {
  return string_constant(builder, {{std::ssize(list)}, list});
}

/// [product of the sizes before `axis`, product of the rest]
Shape flattened(const Shape& shape, std::int64_t axis);

}  // namespace tenon::onnx

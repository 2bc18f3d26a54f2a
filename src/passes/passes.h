// Device-independent rewrites. Each takes a graph and returns one with the same inputs and outputs.
#pragma once

#include <array>
#include <map>
#include <set>

#include "ir/graph.h"
#include "tenon/log.h"

namespace tenon::passes {

/// How float32 weights and activations are to be kept.
struct Storage {
  DType dtype = DType::float32;
  /// The names of the origins whose nodes stay in float32 nevertheless.
  std::set<std::string> exempt = {};
  /// The 8-bit type of products whose inputs have a range, if there is one.
  DType quantized = DType::int8;
  /// By the name of an origin, the ranges of its first two operands; 0 where there is none.
  std::map<std::string, std::array<float, 2>> operand_ranges = {};

  bool exempts(const ir::Node& node) const;
};

/// Runs every pass in order and verifies the graph after each.
ir::Graph optimize(ir::Graph graph, const Storage& storage, const Progress& progress = {});
/// Also optimizes `twin`, a graph of the same model, so that the two go on sharing their weights.
/// It is dropped if a pass fails on it.
ir::Graph optimize(ir::Graph graph, std::optional<ir::Graph>& twin, const Storage& storage,
                   const Progress& progress);

/// Removes operations that change nothing, and joins chains of reshapes and transpositions.
ir::Graph simplify(const ir::Graph& graph);
/// Whether fuse_quantized() has anything to do.
bool has_dequantized_weights(const ir::Graph& graph);
/// Gives a convolution or matrix product the 8-bit operands that its own were dequantized from.
ir::Graph fuse_quantized(const ir::Graph& graph);
/// Finds GELU, exact or by tanh, however its factors are grouped.
ir::Graph recognize_gelu(const ir::Graph& graph);
/// Finds normalization, over any axes, written out in means and square roots.
ir::Graph recognize_normalization(const ir::Graph& graph);
/// Finds scaled dot-product attention with its masks.
ir::Graph recognize_attention(const ir::Graph& graph);
/// Lets a normalization or softmax name its axes in place of the reshapes or transpositions around
/// it, so that it takes any layout.
ir::Graph name_row_axes(const ir::Graph& graph);
/// Finds scatters that replace a box of a tensor, and makes concatenations of them.
ir::Graph recognize_slice_assignment(const ir::Graph& graph);
/// Moves transpositions to where they cancel or move the fewest elements.
ir::Graph sink_transposes(const ir::Graph& graph);
/// Folds constant scales and shifts, batch normalization among them, into weights and biases.
ir::Graph fold_scales(const ir::Graph& graph);
/// Makes one product of those that project one tensor, and pairs the columns of gated ones.
ir::Graph merge_projections(const ir::Graph& graph);
/// Concatenates tensors once, where all of their columns are concatenated slice by slice.
ir::Graph concat_before_split(const ir::Graph& graph);
/// Turns transpositions that move only axes of size 1 into reshapes, which are free.
ir::Graph relax_transposes(const ir::Graph& graph);
/// Makes 8-bit products of those whose inputs have ranges.
ir::Graph quantize_products(const ir::Graph& graph, const Storage& storage);
/// Quantizes as early as it can, and folds the scale into those that an epilogue has already.
ir::Graph hoist_quantizing(const ir::Graph& graph);
/// Keeps weights and activations in a 16-bit type wherever that is safe.
ir::Graph narrow(const ir::Graph& graph, const Storage& storage);

}  // namespace tenon::passes

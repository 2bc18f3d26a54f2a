#include "cuda/prepare.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/convolution/image.h"
#include "ir/primitives/reduction.h"
#include "ir/primitives/scatter.h"
#include "passes/fill_vectors.h"
#include "passes/layout/convolve_before_resize.h"
#include "passes/passes.h"
#include "passes/quantized.h"
#include "passes/row_axes.h"
#include "passes/summarize_masks.h"
#include "passes/widen_channels.h"

namespace tenon::cuda {
namespace {

using ir::Op;
using ir::Value;
using passes::Rewriter;

std::optional<Value> split_concat(Rewriter& rewriter, const ir::Node& node) {
  constexpr std::size_t most_parts = 48;
  ir::Values parts = node.inputs;
  while (parts.size() > most_parts) {
    ir::Values joined;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto last = first + std::min<std::ptrdiff_t>(most_parts, parts.end() - first);
      joined.push_back(rewriter.concat({first, last}, node.attributes.integer("axis")));
      first = last;
    }
    parts = joined;
  }
  return rewriter.repeat(node, parts);
}

/// Updates are combined in the order of their rows. Scatters to the same rows share the sort.
Value with_sorted_rows(Rewriter& rewriter, const ir::Node& scatter) {
  const ir::Size& height = rewriter.shape(scatter.output())[0];
  Value keys = scatter.inputs[1];
  if (height.is_number() && height.number() <= UINT32_MAX)
    keys = rewriter.cast(keys, DType::uint32);
  const Value order = rewriter.add(Op::sort, {keys, rewriter.sizes({height})}, {{"descending", 0}});
  return rewriter.repeat(scatter, {scatter.inputs[0], scatter.inputs[1], scatter.inputs[2], order});
}

/// The largest of a long row needs no selection. Both take the first NaN, or the first of equals.
std::optional<Value> as_argmax(Rewriter& rewriter, const ir::Node& top_k) {
  constexpr std::int64_t longest_in_a_warp = 512;
  const Value x = top_k.inputs[0];
  const ir::Size& length = rewriter.shape(x).back();
  if (rewriter.shape(top_k.output()).back() != 1 || !top_k.attributes.flag("descending") ||
      !is_float(rewriter.dtype(x)) || !length.is_number() || length.number() <= longest_in_a_warp)
    return std::nullopt;
  return rewriter.reduce(x, "argmax", {rewriter.rank(x) - 1});
}

/// A gather of a few elements from each row would fetch most of the tensor again. The selection
/// still has them in its cache, and hands them on beside their positions.
std::optional<Value> select_with_elements(Rewriter& rewriter, const ir::Node& top_k) {
  constexpr std::int64_t most_kept = 2048, least_share = 4;
  const Value x = top_k.inputs[0];
  const ir::Size length = rewriter.shape(x).back(), kept = rewriter.shape(top_k.output()).back();
  if (rewriter.has_one_use(x) || top_k.attributes.flag("with_elements") ||
      !(is_half(rewriter.dtype(x)) || rewriter.dtype(x) == DType::float32) || !length.is_number() ||
      !kept.is_number() || kept.number() > std::min(most_kept, length.number() / least_share))
    return std::nullopt;
  const Value both =
      rewriter.add(Op::top_k, top_k.inputs, top_k.attributes.with("with_elements", 1));
  return rewriter.add(Op::shift_right, {both, rewriter.scalar(32, DType::int64)});
}

std::optional<Value> take_selected(Rewriter& rewriter, const ir::Node& gather) {
  const Value x = gather.inputs[0];
  const ir::Node* shift = rewriter.peek(gather.inputs[1], Op::shift_right);
  const ir::Node* top_k = shift != nullptr ? rewriter.peek(shift->inputs[0], Op::top_k) : nullptr;
  if (top_k == nullptr || top_k->inputs[0] != x || !top_k->attributes.flag("with_elements") ||
      gather.attributes.integer("axis") != rewriter.rank(x) - 1)
    return std::nullopt;
  const DType dtype = rewriter.dtype(x);
  const Value bits = rewriter.cast(top_k->output(), is_half(dtype) ? DType::uint16 : DType::uint32);
  return rewriter.add(Op::bitcast, {bits}, {{"dtype", std::string(name_of(dtype))}});
}

/// A scan rounds its own result.
std::optional<Value> round_in_scan(Rewriter& rewriter, const ir::Node& cast) {
  const DType dtype = rewriter.dtype(cast.output());
  Value sums = cast.inputs[0];
  const ir::Node* reshape = rewriter.peek(sums, Op::reshape);
  if (reshape != nullptr && rewriter.has_one_use(sums)) sums = reshape->inputs[0];
  if (!is_half(dtype) || rewriter.dtype(sums) != DType::float32 || !rewriter.has_one_use(sums))
    return std::nullopt;
  const ir::Node* scan = rewriter.match(sums, Op::scan);
  if (scan == nullptr) return std::nullopt;
  const Value rounded = rewriter.add(Op::scan, scan->inputs,
                                     scan->attributes.with("dtype", std::string(name_of(dtype))));
  return rewriter.reshape(rounded, rewriter.shape(cast.output()));
}

/// Rows of one element need no kernel that is made for long ones, and their neighbours can fuse.
std::optional<Value> without_reducing(Rewriter& rewriter, const ir::Node& reduce) {
  const Value x = reduce.inputs[0];
  if (ir::gives_position(ir::reduction_of(reduce.attributes)) ||
      rewriter.shape(x) != rewriter.shape(reduce.output()))
    return std::nullopt;
  return rewriter.cast(x, rewriter.dtype(reduce.output()));
}

/// A widened tensor with several readers would be stored, though each can widen it as it reads.
std::optional<Value> read_narrow(Rewriter& rewriter, const ir::Node& node) {
  ir::Values inputs = node.inputs;
  for (Value& input : inputs) {
    const ir::Node* cast = rewriter.peek(input, Op::cast);
    if (cast != nullptr && rewriter.dtype(input) == DType::float32 &&
        is_half(rewriter.dtype(cast->inputs[0])) && !rewriter.has_one_use(input))
      input = cast->inputs[0];
  }
  if (inputs == node.inputs || rewriter.dtype(node.output()) != DType::float32) return std::nullopt;
  return rewriter.add(node.op, inputs, node.attributes.with("dtype", "float32"));
}

/// For many rows, packed weights are written out into working memory. A decoder's last matrix would
/// take as much of that as all its weights do, so it is multiplied a part at a time.
std::optional<Value> split_packed(Rewriter& rewriter, const ir::Node& node) {
  constexpr std::int64_t most_bytes = 256 << 20, whole_tile = 256;
  const Tensor& steps = rewriter.type(node.inputs[1]).value.value();
  const std::int64_t columns = steps.shape()[0];
  const auto bytes = static_cast<std::int64_t>(size_of(rewriter.dtype(node.inputs[0]))) *
                     steps.size() * (8 / node.attributes.integer("bits"));
  if (bytes <= most_bytes) return std::nullopt;
  const auto width = static_cast<std::int64_t>(
      round_up(ceil_divide(columns, ceil_divide(bytes, most_bytes / 2)), whole_tile));
  ir::Values parts;
  for (std::int64_t first = 0; first < columns; first += width) {
    ir::Values inputs = node.inputs;
    for (Value& input : std::span(inputs).subspan(1)) {
      const auto whole = std::make_shared<const Tensor>(rewriter.type(input).value.value());
      input = rewriter.constant({whole->dtype(),
                                 {std::min(width, columns - first), whole->shape()[1]},
                                 whole->data<char>() + whole->bytes() / columns * first,
                                 whole});
    }
    parts.push_back(rewriter.repeat(node, inputs));
  }
  return rewriter.concat(parts, rewriter.rank(node.output()) - 1);
}

bool suits_tensor_cores(const Rewriter& rewriter, const ir::Node& product,
                        const DeviceContext& context) {
  const int compiler = 100 * context.compiler.major_version() + context.compiler.minor_version();
  const ir::Type& weights = rewriter.type(product.inputs[1]);
  const Architecture& architecture = context.gpu.architecture;
  const bool has_instruction = weights.dtype == DType::int8
                                   ? architecture.has(Architecture::int8_mma)
                                   : architecture.has(Architecture::float8_mma) && compiler >= 1204;
  return has_instruction && weights.shape.back().is_multiple_of(16);
}

/// The `halo` kernels read groups of any size where they are. Wide ones are worth padding for
/// `mma`.
bool reads_odd_groups(const Rewriter& rewriter, const ir::Node& convolution,
                      const DeviceContext& context) {
  constexpr std::int64_t wide_group = 64;
  const ir::Type& weights = rewriter.type(convolution.inputs[1]);
  const unsigned instruction =
      weights.dtype == DType::float16 ? Architecture::float16_mma : Architecture::bfloat16_mma;
  return convolution.attributes.integer("groups") > 1 && weights.value && is_half(weights.dtype) &&
         weights.shape.back().number() < wide_group && context.gpu.architecture.has(instruction);
}

/// wgmma is twice as fast as `mma`, but its kernels take no groups. So deep and large ones become
/// convolutions of their own, which repays a pass over the result to join them.
std::optional<Value> split_groups(Rewriter& rewriter, const ir::Node& node) {
  constexpr std::int64_t most_groups = 32, least_depth = 1024, least_outputs = 64;
  constexpr double least_products = 1e9;
  const std::int64_t groups = node.attributes.integer("groups");
  const ir::Type& weights = rewriter.type(node.inputs[1]);
  const ir::Size results = rewriter.type(node.output()).count();
  if (groups == 1 || groups > most_groups || !weights.value || !is_half(weights.dtype) ||
      !results.is_number() || results == 0)
    return std::nullopt;
  const std::int64_t inputs = weights.shape.back().number(),
                     outputs = weights.shape[0].number() / groups;
  const std::int64_t depth = weights.value->size() / (groups * outputs);
  if (depth < least_depth || std::min(inputs, outputs) < least_outputs ||
      static_cast<double>(results.number()) * static_cast<double>(depth) <
          least_products * static_cast<double>(groups))
    return std::nullopt;
  const std::int64_t last = rewriter.rank(node.output()) - 1;
  ir::Values parts;
  for (std::int64_t group = 0; group < groups; ++group) {
    const Value part =
        rewriter.add(Op::convolution,
                     {rewriter.slice(node.inputs[0], last, group * inputs, (group + 1) * inputs),
                      rewriter.slice(node.inputs[1], 0, group * outputs, (group + 1) * outputs)},
                     node.attributes.with("groups", std::int64_t{1}));
    const ir::Node* own = rewriter.peek(part, Op::convolution);
    parts.push_back(own != nullptr ? passes::fill_vectors(rewriter, *own).value_or(part) : part);
  }
  return rewriter.concat(parts, last);
}

std::optional<Value> prepare_convolution(Rewriter& rewriter, const ir::Node& node,
                                         const DeviceContext& context, Precision precision) {
  if (reads_image_in_place(rewriter.graph(), node, context.gpu.architecture, precision))
    return std::nullopt;
  if (const auto smaller = passes::convolve_before_resize(rewriter, node)) return smaller;
  if (reads_odd_groups(rewriter, node, context)) return std::nullopt;
  if (context.gpu.architecture.has(Architecture::hopper)) {
    if (const auto joined = split_groups(rewriter, node)) return joined;
  }
  return passes::fill_vectors(rewriter, node);
}

}  // namespace

ir::Graph prepare(const ir::Graph& graph, const DeviceContext& context, Precision precision) {
  const std::optional<ir::Graph> widened_graph = passes::widen_channels(graph);
  return passes::rewrite(
      widened_graph ? *widened_graph : graph,
      [&](Rewriter& rewriter, const ir::Node& node) -> std::optional<Value> {
        if (ir::is_quantized_product(node) && !suits_tensor_cores(rewriter, node, context)) {
          const Value sums = passes::widened_product(rewriter, node, DType::float16);
          const ir::Node* widened = rewriter.peek(sums, node.op);
          return widened != nullptr ? passes::fill_vectors(rewriter, *widened).value_or(sums)
                                    : sums;
        }
        if (node.op == Op::softmax || node.op == Op::normalize)
          return passes::flatten_rows(rewriter, node);
        if (node.op == Op::convolution)
          return prepare_convolution(rewriter, node, context, precision);
        if (node.op == Op::matmul) return passes::fill_vectors(rewriter, node);
        if (node.op == Op::packed_matmul) return split_packed(rewriter, node);
        if (node.op == Op::attention) return passes::with_mask_spans(rewriter, node);
        if (node.op == Op::scatter && ir::scatter_combiner(node.attributes))
          return with_sorted_rows(rewriter, node);
        if (node.op == Op::top_k) {
          const std::optional<Value> largest = as_argmax(rewriter, node);
          return largest ? largest : select_with_elements(rewriter, node);
        }
        if (node.op == Op::gather_elements) return take_selected(rewriter, node);
        if (node.op == Op::cast) return round_in_scan(rewriter, node);
        if (node.op == Op::reduce) {
          if (const auto same = without_reducing(rewriter, node)) return same;
        }
        if (node.op == Op::reduce || (is_elementwise(node.op) && node.op != Op::bitcast))
          return read_narrow(rewriter, node);
        return node.op == Op::concat ? split_concat(rewriter, node) : std::nullopt;
      });
}

}  // namespace tenon::cuda

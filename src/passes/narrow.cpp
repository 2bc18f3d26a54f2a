// A 16-bit type here is only a way to store a tensor: kernels compute in float32 throughout.
//
// Products and convolutions read and write the narrow type, and it spreads to what is computed from
// their results. It does not spread to squares, exponentials and sums, which overflow easily, nor
// to what the analyses in narrowing/ find to need float32's digits or range. Nodes that the user
// exempts read and write float32. The sums of an 8-bit product, and 8-bit elements that are read as
// floats, are float32 until they are scaled.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/elements.h"
#include "ir/primitives/recurrent.h"
#include "ir/primitives/reduction.h"
#include "ir/primitives/signal/sampling.h"
#include "ir/quantized.h"
#include "passes/narrowing/magnitudes.h"
#include "passes/narrowing/positions.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tenon::passes {
namespace {

/// Smaller constants stay in float32: they cost no bandwidth, and rounding them costs accuracy.
constexpr std::int64_t large_constant = 1 << 14;

ir::Attributes stored_as(const Node& node, DType dtype) {
  return node.attributes.with("dtype", std::string(name_of(dtype)));
}

/// Whether the node's first operand may be out of float16's range although its result is not: it is
/// scaled or shifted by a constant that is, or it is a product that its own operator has yet to
/// scale down.
bool brings_into_range(const Rewriter& rewriter, const Node& node, const Node& source) {
  const ir::Type& operand = rewriter.type(node.inputs[1]);
  const bool scales = node.op != Op::add;
  const bool scales_up = node.op == Op::multiply && std::fabs(operand.scalar().value_or(0)) >= 1;
  if (scales && !scales_up && operand.count() == 1 && source.op == Op::matmul &&
      share_an_origin(node, source))
    return true;
  if (!operand.value || (operand.count() != 1 && operand.count() != operand.shape.back()))
    return false;
  const Magnitude magnitude = magnitude_of(largest_magnitude(*operand.value), DType::float16);
  return magnitude == Magnitude::huge || (scales && magnitude == Magnitude::tiny);
}

/// States that such an operand is float32, also in a model that has 16-bit types of its own.
std::optional<Value> widen_partial_result(Rewriter& rewriter, const Node& node, DType storage) {
  if (node.op != Op::add && node.op != Op::multiply && node.op != Op::divide) return std::nullopt;
  const Node* source = rewriter.graph().producer(node.inputs[0]);
  const DType dtype = rewriter.dtype(node.inputs[0]);
  if ((dtype == DType::float32 ? storage : dtype) != DType::float16 || source == nullptr ||
      (source->op != Op::convolution && source->op != Op::matmul && source->op != Op::multiply) ||
      ir::is_quantized_product(*source) || !rewriter.has_one_use(node.inputs[0]) ||
      !brings_into_range(rewriter, node, *source))
    return std::nullopt;
  rewriter.origins = source->origins;
  const Value wide = rewriter.add(source->op, source->inputs, stored_as(*source, DType::float32));
  rewriter.origins = node.origins;
  return rewriter.add(
      node.op, {wide, node.inputs[1]},
      dtype == DType::float32 ? node.attributes : stored_as(node, rewriter.dtype(node.output())));
}

Graph widen_partial_results(const Graph& graph, DType storage) {
  const auto widen = [&](Rewriter& rewriter, const Node& node) {
    return widen_partial_result(rewriter, node, storage);
  };
  // Bodies have been through this as float32, which leaves only float16 with more to do.
  if (storage != DType::float16) return rewrite(graph, widen);
  const auto widen_body = [&](const Graph& body) { return widen_partial_results(body, storage); };
  return rewrite(replace_bodies(graph, widen_body), widen);
}

/// What the analyses find in a graph and its bodies.
struct Needs {
  Needs(const Graph& graph, DType storage)
      : flow(graph), positions(find_positions(flow)), ranges(find_range_needs(flow, storage)) {}

  Dataflow flow;
  std::vector<bool> positions;
  std::vector<RangeNeed> ranges;
};

class Narrower {
 public:
  Narrower(const Graph& old, const Storage& storage, const Needs& needs, bool is_body)
      : old_(old),
        storage_(storage),
        needs_(needs),
        is_body_(is_body),
        is_output_(old.value_count()),
        is_unscaled_(old.value_count()) {
    for (const ir::Port& port : old.outputs()) is_output_[port.value.id] = true;
    for (const Node& node : old.nodes()) is_unscaled_[node.output().id] = gives_unscaled(node);
  }

  Values operator()(Rewriter& rewriter, const Node& node, Values inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (ir::use_of(node.op, i) == ir::Use::host)
        inputs[i] = rewriter.cast(inputs[i], old_.dtype(node.inputs[i]));
    }
    if (old_.dtype(node.output()) != DType::float32 || is_unscaled(node.output()))
      return rewriter.add_node(node.op, inputs, node.attributes);
    if (storage_.exempts(node) || extends_state(node))
      return with_operands(rewriter, node, inputs, false);
    if (is_product(node.op)) return translate_product(rewriter, node, inputs);
    if (node.op == Op::recurrent) return translate_recurrent(rewriter, node, inputs);
    const bool narrow = !is_stated_wide(&node) && !is_position(node.output()) &&
                        range_need(node.output()) == RangeNeed::none &&
                        (narrow_operands(rewriter, node, inputs) || node.op == Op::normalize);
    const ir::Category category = category_of(node.op);
    if (category == ir::Category::elementwise || category == ir::Category::reduction ||
        category == ir::Category::window)
      return with_result(rewriter, node, inputs, narrow && !overflows_easily(node));
    return with_operands(rewriter, node, inputs, narrow);
  }

 private:
  static bool overflows_easily(const Node& node) {
    if (node.op == Op::reduce)
      return ir::combiner_of(ir::reduction_of(node.attributes)) == Op::multiply ||
             ir::reduction_of(node.attributes) == ir::Reduction::sum;
    return node.op == Op::exp || node.op == Op::expm1 || node.op == Op::power ||
           (node.op == Op::multiply && node.inputs[0] == node.inputs[1]);
  }

  static bool is_stated_wide(const Node* node) {
    return node != nullptr && node->op != Op::cast && node->attributes.has("dtype");
  }

  /// A loop appends to its state in place, which casts of the whole state would prevent.
  bool extends_state(const Node& node) const {
    if (!is_body_ || node.op != Op::concat || !is_output_[node.output().id]) return false;
    const Node* source = old_.producer(node.inputs[0]);
    if (source != nullptr && source->op == Op::reshape) source = old_.producer(source->inputs[0]);
    return source == nullptr;
  }

  bool is_position(Value old) const { return needs_.positions[needs_.flow.id(old_, old)]; }
  RangeNeed range_need(Value old) const { return needs_.ranges[needs_.flow.id(old_, old)]; }

  bool is_unscaled(Value old) const { return is_unscaled_[old.id]; }

  /// Zero points are taken away before the scale is applied.
  bool gives_unscaled(const Node& node) const {
    if (node.op == Op::add || node.op == Op::subtract) return is_unscaled(node.inputs[0]);
    return ir::is_quantized_product(node) ||
           (node.op == Op::cast && ir::is_quantized_type(old_.dtype(node.inputs[0])));
  }

  Value narrowed(Rewriter& rewriter, Value x) {
    if (rewriter.dtype(x) != DType::float32) return x;
    if (!rewriter.is_constant(x)) return rewriter.cast(x, storage_.dtype);
    if (!weights_.contains(x.id))
      weights_[x.id] = rewriter.constant(rewriter.type(x).value->cast(storage_.dtype));
    return weights_[x.id];
  }

  /// Narrows the large constants, and says whether the narrow type spreads to the node.
  bool narrow_operands(Rewriter& rewriter, const Node& node, Values& inputs) {
    bool spreads = (node.op == Op::multiply && is_unscaled(node.inputs[0])) ||
                   (!inputs.empty() && is_stated_wide(old_.producer(node.inputs[0])));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (ir::is_sampling(node.op) && i > 0) break;
      // One tiny element of a divisor would make an infinity.
      if (rewriter.is_constant(inputs[i]) && !(node.op == Op::divide && i == 1) &&
          rewriter.type(inputs[i]).count().number() >= large_constant &&
          range_need(node.inputs[i]) == RangeNeed::none)
        inputs[i] = narrowed(rewriter, inputs[i]);
      spreads = spreads || (rewriter.dtype(inputs[i]) == storage_.dtype &&
                            old_.dtype(node.inputs[i]) == DType::float32);
    }
    return spreads;
  }

  Values with_result(Rewriter& rewriter, const Node& node, const Values& inputs,
                     bool narrow) const {
    const DType dtype = narrow && !is_output_[node.output().id] && !is_stated_wide(&node)
                            ? storage_.dtype
                            : DType::float32;
    const bool natural =
        rewriter.dtype(inputs[node.op == Op::select ? 1 : 0]) == dtype && node.op != Op::cast;
    return rewriter.add_node(node.op, inputs, natural ? node.attributes : stored_as(node, dtype));
  }

  /// With all its operands in one type, as a primitive that copies elements needs them.
  Values with_operands(Rewriter& rewriter, const Node& node, Values inputs, bool narrow) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (ir::use_of(node.op, i) != ir::Use::data || old_.dtype(node.inputs[i]) != DType::float32)
        continue;
      inputs[i] = narrow ? narrowed(rewriter, inputs[i]) : rewriter.cast(inputs[i], DType::float32);
    }
    return rewriter.add_node(node.op, inputs, node.attributes);
  }

  Values translate_product(Rewriter& rewriter, const Node& node, Values inputs) {
    const RangeNeed need = range_need(node.output());
    if (need == RangeNeed::float32 ||
        (is_position(node.output()) && is_shallow_product(old_, node)))
      return with_operands(rewriter, node, inputs, false);
    if (need == RangeNeed::scaled_rows) return {with_scaled_rows(rewriter, node, inputs)};
    // Attention's masks, and the scales of packed weights, are read in whatever type they have.
    for (Value& input : std::span(inputs).first(node.op == Op::attention ? 3 : 2))
      input = narrowed(rewriter, input);
    return with_result(rewriter, node, inputs, true);
  }

  /// States that the caller carries from run to run are not rounded on the way.
  Values translate_recurrent(Rewriter& rewriter, const Node& node, Values inputs) {
    using ir::Recurrence;
    const auto is_extreme = [&](Value old) { return range_need(old) == RangeNeed::float32; };
    if (is_extreme(node.output()) || is_extreme(node.inputs[Recurrence::inputs]))
      return with_operands(rewriter, node, inputs, false);
    for (const auto operand : {Recurrence::inputs, Recurrence::weights})
      inputs[operand] = narrowed(rewriter, inputs[operand]);
    for (const auto operand : {Recurrence::extras, Recurrence::initial})
      inputs[operand] = rewriter.cast(inputs[operand], DType::float32);
    return with_result(rewriter, node, inputs,
                       is_made_of_constants(node.inputs[Recurrence::initial]));
  }

  bool is_made_of_constants(Value old) const {
    const Node* source = old_.producer(old);
    if (source == nullptr) return old_.is_constant(old);
    if (source->op == Op::concat)
      return std::ranges::all_of(source->inputs, [&](Value x) { return is_made_of_constants(x); });
    return (source->op == Op::cast || category_of(source->op) == ir::Category::movement) &&
           is_made_of_constants(source->inputs[0]);
  }

  /// Brings each row of weights to about 1 by a power of two, which is exact, and undoes that in
  /// the sums.
  Value with_scaled_rows(Rewriter& rewriter, const Node& node, const Values& inputs) {
    const Tensor& weights = rewriter.type(inputs[1]).value.value();
    std::vector<double> scales = largest_in_rows(weights, node.op);
    for (double& scale : scales)
      scale = magnitude_of(scale, storage_.dtype) == Magnitude::tiny
                  ? std::ldexp(1, std::max(std::ilogb(scale), -126))
                  : 1;
    Dims by_row = weights.shape();
    std::fill(node.op == Op::matmul ? by_row.end() - 1 : by_row.begin() + 1, by_row.end(), 1);
    Dims by_column{std::ssize(scales)};
    if (node.op == Op::matmul && by_row.size() > 2) {
      by_column = by_row;
      std::swap(by_column.back(), by_column[by_row.size() - 2]);
    }
    const Tensor factors = make_tensor(DType::float32, by_row, scales);
    const Value scaled = rewriter.add(Op::divide, {inputs[1], rewriter.constant(factors)});
    const Value sums =
        rewriter.add(node.op, {narrowed(rewriter, inputs[0]), narrowed(rewriter, scaled)},
                     stored_as(node, DType::float32));
    return rewriter.add(Op::multiply, {sums, rewriter.constant(factors.reshaped(by_column))});
  }

  const Graph& old_;
  const Storage& storage_;
  const Needs& needs_;
  bool is_body_;
  std::vector<bool> is_output_, is_unscaled_;
  /// The narrow copies of the new graph's constants.
  std::unordered_map<std::uint32_t, Value> weights_;
};

Graph narrow_with(const Graph& graph, const Storage& storage, const Needs& needs, bool is_body) {
  // The translation keeps the very bodies that were analysed.
  return replace_bodies(translate(graph, Narrower(graph, storage, needs, is_body)),
                        [&](const Graph& body) { return narrow_with(body, storage, needs, true); });
}

}  // namespace

Graph narrow(const Graph& graph, const Storage& storage) {
  Graph prepared = widen_partial_results(graph, storage.dtype);
  if (storage.dtype == DType::float32) return prepared;
  return narrow_with(prepared, storage, Needs(prepared, storage.dtype), false);
}

}  // namespace tenon::passes

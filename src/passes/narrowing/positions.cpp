#include "passes/narrowing/positions.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/elements.h"
#include "ir/primitives/reduction.h"
#include "ir/quantized.h"

namespace tenon::passes {
namespace {

using ir::Op;
using Id = Dataflow::Id;
using Step = Dataflow::Step;

/// Where a tensor's digits come from, in rising order of what rounding them would lose.
enum class Source {
  layer,      ///< It is only as exact as a 16-bit result.
  parameter,  ///< A number, or one for each channel.
  given,      ///< An input or a table, which may or may not hold positions.
  count,      ///< Integers, so it does.
};

bool is_layer(const Step& step) {
  return step.is_any_of({Op::softmax, Op::normalize, Op::recurrent}) ||
         (step.is(ir::Category::product) && !is_shallow_product(*step.graph, *step.node));
}

/// The corners or centres of pixels, as a folded range has them.
bool is_grid(const Tensor& constant) {
  constexpr std::int64_t fewest_elements = 8;
  constexpr double least_extent = 16;
  return constant.dtype() == DType::float32 && constant.size() >= fewest_elements &&
         std::ranges::all_of(std::span(constant.data<float>(), constant.size()),
                             [](float x) { return 2 * x == std::floor(2 * x); }) &&
         largest_magnitude(constant) >= least_extent;
}

Source source_of(const Tensor& constant) {
  if (is_grid(constant)) return Source::count;
  const auto axes = std::ranges::count_if(constant.shape(), [](auto size) { return size > 1; });
  return axes > 1 ? Source::given : Source::parameter;
}

Source source_of(const Dataflow& flow, const Step& step, const std::vector<Source>& sources) {
  if (step.is_any_of({Op::range, Op::scan})) return Source::count;
  // Whatever their operands were, these give activations of about 1.
  if (is_layer(step) || step.is_any_of({Op::sin, Op::cos, Op::tanh, Op::sigmoid, Op::erf}))
    return Source::layer;
  const std::vector<Id> operands = flow.float_operands(step);
  // Narrower integers are pixels, masks or quantized numbers.
  if (step.is(Op::cast) && operands.empty())
    return size_of(flow.type(step.operands[0]).dtype) >= 4 ? Source::count : Source::given;
  if (operands.empty() || step.is(Op::custom)) return Source::given;
  if (step.is_any_of({Op::grid_sample, Op::roi_align})) return sources[operands[0]];
  // A position plus an activation is a position, but a position times an activation is not.
  const bool multiplies = step.is_any_of({Op::multiply, Op::divide, Op::matmul, Op::convolution});
  Source joined = Source::parameter;
  for (const Id operand : operands) {
    const Source source = sources[operand];
    if (source != Source::parameter &&
        (joined == Source::parameter || (multiplies ? source < joined : source > joined)))
      joined = source;
  }
  return joined;
}

std::vector<Source> find_sources(const Dataflow& flow) {
  std::vector<Source> sources(flow.size(), Source::given);
  for (Id id = 0; id < flow.size(); ++id) {
    if (const auto& constant = flow.type(id).value) sources[id] = source_of(*constant);
  }
  for (const Step& step : flow.steps()) sources[step.result] = Source::layer;
  flow.spread_forward(sources, [&](const Step& step) { return source_of(flow, step, sources); });
  return sources;
}

/// Whether the step turns a small error of that operand into a large one, whatever it holds.
bool is_sensitive(const Dataflow& flow, const Step& step, std::size_t operand) {
  if (step.node == nullptr) return false;
  if (step.is(Op::cast))
    return is_integer(flow.type(step.result).dtype) && !ir::is_quantizing(*step.node);
  return step.is_any_of({Op::sin, Op::cos, Op::tan, Op::floor, Op::ceil, Op::round, Op::modulo,
                         Op::remainder, Op::suppress}) ||
         (step.is_any_of({Op::resize, Op::grid_sample, Op::roi_align}) && operand > 0) ||
         ir::use_of(step.node->op, operand) == ir::Use::host;
}

/// Whether only differences of that operand count, so that an offset in it would take their digits.
bool takes_differences(const Dataflow& flow, const Step& step, std::size_t operand) {
  if (step.is_any_of({Op::less, Op::less_or_equal, Op::equal}))
    return flow.type(step.operands[1 - operand]).scalar() != 0.0;  // Rounding keeps a sign.
  if (step.is(Op::reduce)) return ir::gives_position(ir::reduction_of(step.node->attributes));
  return step.is(Op::softmax) || (step.is(Op::attention) && operand >= 3);
}

/// An activation needs no more digits than its layer gave it. It is kept wide only where it serves
/// nothing but positions, so that a residual stream is not widened for the sake of one sine.
bool is_needed_exactly(const Dataflow& flow, Id id, Source source,
                       const std::vector<bool>& needed) {
  if (!is_float(flow.type(id).dtype)) return false;
  bool serves_positions = false;
  bool serves_others = false;
  for (const auto& [step, operand] : flow.reads(id)) {
    if (is_sensitive(flow, *step, operand)) return true;
    if (source >= Source::given && takes_differences(flow, *step, operand)) return true;
    if (needed[step->result] && !is_layer(*step))
      serves_positions = true;
    else if (flow.type(step->result).dtype != DType::boolean)
      serves_others = true;
  }
  return serves_positions && (source >= Source::given || !serves_others);
}

}  // namespace

bool is_shallow_product(const ir::Graph& graph, const ir::Node& node) {
  constexpr std::int64_t most_terms = 8;
  if (node.op != Op::matmul && node.op != Op::convolution) return false;
  const std::span<const ir::Size> shape = graph.shape(node.inputs[1]);
  ir::Size terms = node.op == Op::matmul ? shape.back() : ir::product(shape.subspan(1));
  if (node.op == Op::matmul && !terms.is_number()) terms = graph.shape(node.inputs[0]).back();
  return terms.is_number() && terms.number() <= most_terms;
}

std::vector<bool> find_positions(const Dataflow& flow) {
  const std::vector<Source> sources = find_sources(flow);
  std::vector<bool> positions = flow.spread_backward([&](Id id, const std::vector<bool>& needed) {
    return is_needed_exactly(flow, id, sources[id], needed);
  });
  for (const Step& step : flow.steps()) {
    if (sources[step.result] == Source::count) positions[step.result] = true;
  }
  return positions;
}

}  // namespace tenon::passes

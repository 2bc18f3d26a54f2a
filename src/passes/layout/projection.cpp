#include "passes/layout/projection.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/elements.h"
#include "base/strided.h"
#include "base/text.h"
#include "ir/quantized.h"

namespace tenon::passes {
namespace {

bool has_weights_by_column(const Graph& graph, const Node& node) {
  const bool is_plain = node.op == Op::convolution
                            ? node.attributes.integer("groups") == 1
                            : (node.op == Op::matmul || node.op == Op::packed_matmul) &&
                                  graph.rank(node.inputs[1]) == 2;
  return is_plain && is_float(graph.dtype(node.output())) &&
         graph.type(node.inputs[1]).count() != 0 &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](Value operand) { return graph.is_constant(operand); });
}

/// The only reader of `value`, if it joins it by `op` with a constant for each column.
const Node* columnwise(const Graph& graph, const Readers& readers, Value value, Op op) {
  const Node* node = readers[value.id].size() == 1 ? readers[value.id][0] : nullptr;
  if (node == nullptr || node->op != op || !graph.is_constant(node->inputs[1])) return nullptr;
  const ir::Type& constant = graph.type(node->inputs[1]);
  const bool fits = constant.count() == 1 || constant.count() == constant.shape.back();
  return fits && graph.shape(node->output()) == graph.shape(value) &&
                 constant.dtype == graph.dtype(value)
             ? node
             : nullptr;
}

/// Joins constants whose first axis is that of the columns.
Value arranged(Rewriter& rewriter, const Values& parts, const ColumnOrder& order) {
  const Value all = rewriter.concat(parts, 0);
  if (order.shape.empty()) return all;
  const Shape& shape = rewriter.shape(all);
  Shape split = ir::to_shape(order.shape);
  split.push_back(ir::product(std::span(shape).subspan(1)));
  Dims permutation = order.permutation;
  permutation.push_back(std::ssize(order.shape));
  return rewriter.reshape(rewriter.transpose(rewriter.reshape(all, split), permutation), shape);
}

/// `sums` joined by `op` with each projection's own constant, if any of them has one.
Value with_merged(Rewriter& rewriter, Value sums, const Graph& old,
                  const std::vector<Projection>& projections, const Node* Projection::*step,
                  const ColumnOrder& order) {
  const auto any = std::ranges::find_if(
      projections, [&](const Projection& projection) { return projection.*step != nullptr; });
  if (any == projections.end()) return sums;
  const Node& example = *((*any).*step);
  const Tensor neutral =
      make_tensor<double>(old.dtype(example.inputs[1]), {}, {example.op == Op::add ? -0.0 : 1});
  Values parts;
  for (const Projection& projection : projections) {
    const Node* own = projection.*step;
    const Tensor& given = own != nullptr ? old.type(own->inputs[1]).value.value() : neutral;
    const std::int64_t columns = old.shape(projection.result()).back().number();
    parts.push_back(rewriter.constant(broadcast_to(given.reshaped({given.size()}), {columns})));
    if (own != nullptr) merge(rewriter.origins, own->origins);
  }
  return rewriter.repeat(example, {sums, arranged(rewriter, parts, order)});
}

}  // namespace

Readers find_readers(const Graph& graph) {
  Readers readers(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::sizes) continue;
    for (const Value input : node.inputs) readers[input.id].push_back(&node);
  }
  for (const ir::Port& port : graph.outputs()) readers[port.value.id].push_back(nullptr);
  return readers;
}

Value Projection::result() const {
  return (shifting != nullptr ? shifting : scaling != nullptr ? scaling : product)->output();
}

std::optional<Projection> projection_at(const Graph& graph, const Readers& readers,
                                        const Node& node) {
  if (!has_weights_by_column(graph, node)) return std::nullopt;
  Projection projection{&node};
  if (ir::is_quantized_product(node)) {
    projection.scaling = columnwise(graph, readers, node.output(), Op::multiply);
    if (projection.scaling == nullptr) return std::nullopt;
  }
  const Node* shifting = columnwise(graph, readers, projection.result(), Op::add);
  if (shifting != nullptr && shifting->attributes.entries().empty()) projection.shifting = shifting;
  return projection;
}

std::string merging_key(const Graph& graph, const Projection& projection) {
  const Node& product = *projection.product;
  std::string key = fmt::format("{} %{} {}", ir::primitive(product.op).name, product.inputs[0].id,
                                product.attributes.to_string());
  for (const Value operand : std::span(product.inputs).subspan(1)) {
    const Shape& shape = graph.shape(operand);
    key += to_string(ir::Type{graph.dtype(operand), {shape.begin() + 1, shape.end()}});
  }
  return projection.scaling != nullptr ? key + projection.scaling->attributes.to_string() : key;
}

Value ProjectionMerger::add(Rewriter& rewriter, Value x, const std::vector<Projection>& projections,
                            const ColumnOrder& order) {
  const Node& first = *projections[0].product;
  rewriter.origins.clear();
  for (const Projection& projection : projections)
    merge(rewriter.origins, projection.product->origins);
  Values operands{x};
  for (std::size_t operand = 1; operand < first.inputs.size(); ++operand) {
    std::string key = tenon::to_string(order.shape) + tenon::to_string(order.permutation);
    for (const Projection& projection : projections)
      key += fmt::format(" {}", projection.product->inputs[operand].id);
    if (!weights_.contains(key)) {
      Values parts;
      for (const Projection& projection : projections)
        parts.push_back(
            rewriter.constant(old_.type(projection.product->inputs[operand]).value.value()));
      weights_[key] = arranged(rewriter, parts, order);
    }
    operands.push_back(weights_[key]);
  }
  const Value scaled = with_merged(rewriter, rewriter.repeat(first, operands), old_, projections,
                                   &Projection::scaling, order);
  return with_merged(rewriter, scaled, old_, projections, &Projection::shifting, order);
}

}  // namespace tenon::passes

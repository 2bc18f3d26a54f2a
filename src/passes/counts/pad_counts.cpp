#include "passes/counts/pad_counts.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "ir/placement.h"
#include "ir/primitives/control.h"
#include "ir/size_program.h"
#include "passes/counts/empty_guards.h"
#include "passes/counts/padded_graph.h"

namespace tenon::passes {
namespace {

/// The count at which a slice ends, if it is the one that cuts a list of selected positions.
std::optional<Value> selected_count(const Graph& graph, const Node& node) {
  if (node.op != Op::slice || graph.rank(node.inputs[0]) != 1 ||
      graph.type(node.inputs[1]).scalar() != 0.0 || graph.type(node.inputs[3]).scalar() != 1.0)
    return std::nullopt;
  const Node* source = graph.producer(node.inputs[2]);
  while (source != nullptr && source->op == Op::reshape) source = graph.producer(source->inputs[0]);
  if (source == nullptr || !source->attributes.flag("of_data") ||
      graph.dtype(source->output()) != DType::int64)
    return std::nullopt;
  return source->output();
}

/// A size, if all that is not known were large.
double guess(const Size& size) {
  constexpr std::array<double, 1> large{1 << 16};
  const auto apply = [](ir::SizeOp op, double a, double b) {
    switch (op) {
      case ir::SizeOp::add: return a + b;
      case ir::SizeOp::multiply: return a * b;
      case ir::SizeOp::divide: return a / b;
      case ir::SizeOp::minimum: return std::min(a, b);
      default: return std::max(a, b);
    }
  };
  Dims program;
  size.encode([](Size::SymbolId) { return 0; }, program);
  const auto make = [](std::int64_t number) { return static_cast<double>(number); };
  return ir::run_size_program<double>(program, large, make, apply).front();
}

class CountPadder {
 public:
  explicit CountPadder(const Graph& old) : graph_(old), placement_(ir::place(old)) {}

  Graph run() {
    for (const Node& node : graph_.old().nodes()) {
      graph_.origins = node.origins;
      with_context([&] { return describe(node.origins); }, [&] { translate_node(node); });
    }
    add_outputs();
    return std::move(graph_.graph());
  }

 private:
  void translate_node(const Node& node) {
    const auto any_input = [&](const auto& test) {
      return std::ranges::any_of(node.inputs, [&](Value input) { return test(graph_[input]); });
    };
    const bool is_padded = any_input([](const Padded& input) { return input.axis.has_value(); });
    const bool is_counted = any_input([](const Padded& input) { return input.is_counted; });
    if (const auto count = selected_count(graph_.old(), node);
        count && !placement_.planned[count->id]) {
      return graph_.set(node.output(), {graph_[node.inputs[0]].value, 0,
                                        graph_.reshape(graph_[*count].value, {})});
    }
    if (node.op == Op::sizes && is_padded) {
      const Value sizes = graph_.counted_sizes(node);
      const bool has_count =
          std::ranges::any_of(graph_.old().type(node.output()).elements,
                              [&](const auto& size) { return !size || graph_.is_counted(*size); });
      return graph_.set(node.output(), {sizes, {}, {}, has_count});
    }
    const bool has_counted_shape =
        std::ranges::any_of(graph_.old().shape(node.output()),
                            [&](const Size& size) { return graph_.is_counted(size); });
    if (is_padded || (is_counted && has_counted_shape)) {
      if (const std::optional<Padded> result = padded_result(node))
        return graph_.set(node.output(), *result);
    }
    if (is_padded) {
      log(Severity::debug, fmt::format("the host waits for a count before {} of {}",
                                       ir::primitive(node.op).name, describe(node.origins)));
    }
    copy(node, is_padded || is_control(node.op), is_counted && placement_.is_planned(node));
  }

  void copy(const Node& node, bool waits, bool is_counted) {
    Values inputs;
    for (const Value input : node.inputs) {
      const bool is_exact = waits || ir::use_of(node.op, inputs.size()) == ir::Use::host;
      inputs.push_back(is_exact ? graph_.exact(input) : graph_[input].value);
    }
    const Values results = graph_.add_node(node.op, inputs, node.attributes);
    for (std::size_t i = 0; i < results.size(); ++i)
      graph_.set(node.outputs[i], {results[i], {}, {}, is_counted});
  }

  std::optional<Padded> padded_result(const Node& node) {
    if (is_control(node.op) || node.outputs.size() > 1) return std::nullopt;
    try {
      std::optional<Padded> result = pad_node(graph_, node);
      const bool can_be_cut =
          result && (!result->axis ||
                     graph_.old().can_compute(graph_.old().shape(node.output())[*result->axis]));
      return can_be_cut && is_affordable(node, *result) ? result : std::nullopt;
    } catch (const Error&) {
      return std::nullopt;  // The bounds are too large for it, or do not fit each other.
    }
  }

  /// Work on the padding must cost about as little as waiting for the count would.
  bool is_affordable(const Node& node, const Padded& result) {
    constexpr double most_elements = 1 << 24;
    constexpr double most_products = 0x1p34;
    constexpr double narrow_row = 16;
    const ir::Type& type = graph_.type(result.value);
    const double elements = guess(type.count());
    if (is_product(node.op)) {
      const Shape& right = graph_.shape(graph_[node.inputs[1]].value);
      const Size depth =
          node.op == Op::matmul ? right.back() : ir::product(std::span(right).subspan(1));
      if (elements * guess(depth) > most_products) return false;
    }
    const auto is_no_smaller = [&](Value input) {
      return guess(graph_.type(graph_[input].value).count()) >= elements;
    };
    return !result.axis || elements <= most_elements ||
           elements <= narrow_row * guess(type.shape[*result.axis]) ||
           std::ranges::any_of(node.inputs, is_no_smaller);
  }

  /// One node trims all the outputs, so that the host waits once. It copies each run of real
  /// elements by itself, so an output that has many is left to a kernel.
  void add_outputs() {
    constexpr std::int64_t most_runs = 16;
    const std::vector<ir::Port>& ports = graph_.old().outputs();
    Values operands(1);
    Values counts;
    Dims axes;
    std::vector<std::size_t> trimmed;
    Values outputs;
    graph_.origins.clear();
    for (const ir::Port& port : ports) {
      const Padded& output = graph_[port.value];
      const Size runs =
          ir::product(std::span(graph_.shape(output.value)).first(output.axis.value_or(0)));
      const bool trims = output.axis && runs.is_number() && runs.number() <= most_runs;
      if (output.axis) merge(graph_.origins, graph_.old().producer(port.value)->origins);
      if (trims) {
        trimmed.push_back(outputs.size());
        operands.push_back(output.value);
        counts.push_back(graph_.reshape(output.count, {1}));
        axes.push_back(*output.axis);
      }
      outputs.push_back(output.axis && !trims ? graph_.exact(port.value) : output.value);
    }
    if (!trimmed.empty()) {
      operands[0] = graph_.concat(counts, 0);
      const Values results = graph_.add_node(Op::trim, operands, {{"axes", axes}});
      for (std::size_t i = 0; i < results.size(); ++i) outputs[trimmed[i]] = results[i];
    }
    for (std::size_t i = 0; i < ports.size(); ++i)
      graph_.graph().add_output(ports[i].name, outputs[i]);
  }

  PaddedGraph graph_;
  ir::Placement placement_;
};

}  // namespace

bool has_counts(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return selected_count(graph, node) ||
           std::ranges::any_of(ir::bodies_of(node.attributes),
                               [](const auto& body) { return has_counts(*body.second); });
  });
}

Graph pad_counts(const Graph& graph) {
  const Graph outer = replace_bodies(drop_empty_guards(graph), pad_counts);
  // Rewriting drops what was tried and not used.
  return rewrite(CountPadder(outer).run(), [](Rewriter&, const Node&) { return std::nullopt; });
}

}  // namespace tenon::passes

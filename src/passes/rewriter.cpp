#include "passes/rewriter.h"

#include <algorithm>

#include "base/error.h"
#include "ir/primitives/control.h"

namespace tenon::passes {
namespace {

std::vector<bool> live_values(const Graph& graph) {
  std::vector<bool> live(graph.value_count());
  for (const ir::Port& port : graph.outputs()) live[port.value.id] = true;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](Value value) { return live[value.id]; })) continue;
    for (const Value value : node->inputs) live[value.id] = true;
    for (const Value value : node->outputs) live[value.id] = true;
  }
  return live;
}

ir::Attributes own_attributes(const Node& node) { return node.attributes; }

Graph translate_once(
    const Graph& old, const Translation& translation,
    const std::function<ir::Attributes(const Node&)>& attributes_of = own_attributes) {
  Rewriter rewriter;
  const std::vector<bool> live = live_values(old);
  const std::vector<int> uses = count_uses(old);
  std::vector<std::optional<Value>> moved(old.value_count());
  const auto bind = [&](Value from, Value to) {
    moved[from.id] = to;
    rewriter.add_uses(to, uses[from.id]);
  };
  const auto find = [&](Value value) {
    if (!moved[value.id]) bind(value, rewriter.constant(old.type(value).value.value()));
    return moved[value.id].value();
  };
  for (const ir::Port& port : old.inputs())
    bind(port.value,
         rewriter.graph().add_input(port.name, old.dtype(port.value), old.shape(port.value)));
  for (const Node& node : old.nodes()) {
    if (!live[node.output().id]) continue;
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(find(input));
    rewriter.origins = node.origins;
    const Values results =
        with_context([&] { return describe(node.origins); },
                     [&] {
                       if (!has_fixed_types(node.op)) return translation(rewriter, node, inputs);
                       for (std::size_t i = 0; i < inputs.size(); ++i)
                         inputs[i] = rewriter.cast(inputs[i], old.dtype(node.inputs[i]));
                       return rewriter.add_node(node.op, inputs, attributes_of(node));
                     });
    for (std::size_t i = 0; i < results.size(); ++i) bind(node.outputs[i], results[i]);
  }
  rewriter.origins.clear();
  for (const ir::Port& port : old.outputs())
    rewriter.graph().add_output(port.name, rewriter.cast(find(port.value), old.dtype(port.value)));
  return std::move(rewriter.graph());
}

Values copy_node(Rewriter& rewriter, const Node& old, const Values& inputs) {
  return rewriter.add_node(old.op, inputs, old.attributes);
}

}  // namespace

const Node* Rewriter::peek(Value value, Op op) const {
  const Node* node = graph().producer(value);
  return node != nullptr && node->op == op ? node : nullptr;
}

const Node* Rewriter::match(Value value, Op op) {
  const Node* node = peek(value, op);
  if (node != nullptr) {
    ir::Origins all = node->origins;
    merge(all, origins);
    origins = std::move(all);
  }
  return node;
}

void Rewriter::add_uses(Value value, int count) {
  if (value.id >= uses_.size()) uses_.resize(graph().value_count());
  uses_[value.id] += count;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::sizes) continue;
    for (const Value input : node.inputs) ++uses[input.id];
  }
  for (const ir::Port& port : graph.outputs()) ++uses[port.value.id];
  return uses;
}

Graph translate(const Graph& graph, const Translation& translation) {
  // The second copy leaves behind what the first has replaced.
  return translate_once(translate_once(graph, translation), copy_node);
}

Graph replace_bodies(const Graph& graph, const std::function<Graph(const Graph&)>& replace) {
  return translate_once(graph, copy_node, [&](const Node& node) {
    ir::Attributes attributes = node.attributes;
    for (const auto& [name, body] : ir::bodies_of(node.attributes))
      attributes.set(name, std::make_shared<const Graph>(replace(*body)));
    return attributes;
  });
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  return translate(graph, [&](Rewriter& rewriter, const Node& old, const Values& inputs) {
    Values results = copy_node(rewriter, old, inputs);
    const Node* node = rewriter.graph().producer(results.front());
    if (node == nullptr || results.size() != 1) return results;
    return Values{rule(rewriter, *node).value_or(results.front())};
  });
}

}  // namespace tenon::passes

#include "runtime/control/loop_form.h"

#include <algorithm>
#include <map>

#include "base/elements.h"
#include "ir/placement.h"
#include "ir/primitives/control.h"

namespace tenon::runtime {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;

/// Whether reshaping `from` to `to` can succeed only if that changes nothing, or the first axis is
/// empty. That is how Concat is lowered to let an empty state fit a part of any shape.
bool only_fits_placeholder(const ir::Shape& from, const ir::Shape& to, const ir::Shape& part) {
  if (from.size() != to.size() || from[0] != to[0]) return false;
  int free_axes = 0;  // The number of elements checks one.
  for (std::size_t i = 1; i < from.size(); ++i) {
    if (to[i] == part[i] + minimum(from[0], 1) * (from[i] - part[i])) continue;
    if (to[i] != part[i] || ++free_axes > 1) return false;
  }
  return true;
}

struct Appended {
  ir::Values parts;
  bool may_be_placeholder = false;
};

/// What `next` has after `state` along the first axis, if it is made so.
std::optional<Appended> find_appended(const ir::Graph& body, Value state, Value next) {
  const Node* node = body.producer(next);
  if (node == nullptr || node->op != Op::concat || node->attributes.integer("axis") != 0 ||
      node->inputs.size() < 2)
    return std::nullopt;
  const Value first = node->inputs[0];
  const Node* source = body.producer(first);
  const bool is_fitted =
      source != nullptr && source->op == Op::reshape && source->inputs[0] == state &&
      only_fits_placeholder(body.shape(state), body.shape(first), body.shape(node->inputs[1]));
  std::optional<Appended> found =
      first == state || is_fitted ? Appended{{}, is_fitted} : find_appended(body, state, first);
  if (found) found->parts.insert(found->parts.end(), node->inputs.begin() + 1, node->inputs.end());
  return found;
}

bool needs_host(const ir::Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    const auto bodies = ir::bodies_of(node.attributes);
    if (bodies.empty()) return is_control(node.op);
    return std::ranges::any_of(bodies, [](const auto& body) { return needs_host(*body.second); });
  });
}

/// Whether anything depends on an input's elements, or on the size of its first axis.
bool is_seen(const ir::Graph& graph, Value input) {
  const auto sees = [&](const Node& node) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == input &&
          (node.op != Op::sizes || node.attributes.integers("axes").at(i) == 0))
        return true;
    }
    return false;
  };
  return std::ranges::any_of(graph.nodes(), sees) ||
         std::ranges::count(graph.outputs(), input, &ir::Port::value) > 0;
}

/// Whether a size of another input has the symbol of this one's first axis, or that is a number.
bool is_tied(const ir::Graph& graph, Value input) {
  const ir::Size& length = graph.shape(input)[0];
  std::ptrdiff_t uses = 0;
  for (const ir::Port& port : graph.inputs())
    uses += std::ranges::count(graph.shape(port.value), length);
  return length.is_number() || uses > 1;
}

/// Which values the host can work out, if it has the inputs that `has_input` names by position.
/// Integers only, since the device may round a float differently.
std::vector<bool> within_reach(const ir::Graph& body,
                               const std::function<bool(std::size_t, ir::Use)>& has_input) {
  std::vector<bool> known(body.value_count());
  const auto has = [&](const Node& node, std::size_t operand) -> bool {
    const Value value = node.inputs[operand];
    const ir::Use use = ir::use_of(node.op, operand);
    const bool is_table = operand == 0 && (node.op == Op::gather || node.op == Op::slice) &&
                          is_integer(body.dtype(value));
    if (use != ir::Use::shape && !is_table && !body.type(value).can_hold_sizes()) return false;
    if (body.producer(value) != nullptr || body.is_constant(value))
      return known[value.id] || body.is_constant(value);
    return has_input(
        std::ranges::find(body.inputs(), value, &ir::Port::value) - body.inputs().begin(), use);
  };
  for (const Node& node : body.nodes()) {
    bool is_known = !is_control(node.op) && body.type(node.output()).can_hold_sizes();
    for (std::size_t i = 0; i < node.inputs.size(); ++i) is_known = is_known && has(node, i);
    known[node.output().id] = is_known;
  }
  return known;
}

HostGraph whole_on_host(const ir::Graph& body, ir::Values results) {
  return {body, std::move(results), [](const Node&) { return true; }};
}

/// Sets the course, if the condition depends on nothing but small integers.
void find_course(LoopForm& form, std::size_t states) {
  const ir::Graph& body = *form.original;
  const auto before = [&](std::size_t input) { return body.inputs()[input].value; };
  const auto after = [&](std::size_t input) { return body.outputs()[input].value; };
  const auto is_state = [&](std::size_t input) { return input >= 1 && input <= states; };
  const auto is_simple = [&](std::size_t input, ir::Use use) {
    if (use != ir::Use::shape) return body.type(before(input)).can_hold_sizes();
    return !is_state(input) || body.shape(before(input)) == body.shape(after(input));
  };
  const std::vector<bool> known = within_reach(body, is_simple);
  ir::Values results{after(0)};
  std::vector<std::size_t> counters;
  for (std::size_t checked = 0; checked < results.size(); ++checked) {
    const Value value = results[checked];
    if (!body.type(value).can_hold_sizes() || (body.producer(value) != nullptr && !known[value.id]))
      return;
    const HostGraph part = whole_on_host(body, {value});
    for (std::size_t i = 0; i < part.inputs().size(); ++i) {
      const std::size_t input = form.input_number(part.inputs()[i]);
      if (!part.reads(i) || !is_state(input) || std::ranges::count(counters, input - 1) > 0)
        continue;
      counters.push_back(input - 1);
      results.push_back(after(input));
    }
  }
  form.course = whole_on_host(body, std::move(results));
  form.counters = std::move(counters);
}

std::vector<bool> find_live(const ir::Graph& body, const std::vector<ir::Values>& outputs) {
  std::vector<bool> live(body.value_count());
  for (const ir::Values& parts : outputs) {
    for (const Value part : parts) live[part.id] = true;
  }
  for (auto node = body.nodes().rbegin(); node != body.nodes().rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](Value value) { return live[value.id]; })) continue;
    for (const Value input : node->inputs) live[input.id] = true;
  }
  return live;
}

/// The values that a round would have to fetch from the device, but that the host can look up.
ir::Values find_lookups(const ir::Graph& body, std::size_t states, const ir::Placement& placement,
                        const std::vector<bool>& live) {
  const std::vector<bool> known = within_reach(body, [&](std::size_t input, ir::Use) {
    return input == 0 || input > states ||
           body.inputs()[input].value == body.outputs()[input].value;
  });
  ir::Values found;
  for (const Node& node : body.nodes()) {
    const std::uint32_t id = node.output().id;
    if (live[id] && known[id] && placement.needed[id] && !placement.planned[id])
      found.push_back({id});
  }
  return found;
}

/// A copy of the body. Each output is some of its values, joined along the first axis. Where the
/// planner reads a lookup, it reads a new input.
ir::Graph rebuild_body(const ir::Graph& body, const std::vector<ir::Values>& outputs,
                       const ir::Values& lookups, const ir::Placement& placement) {
  ir::Graph graph;
  std::map<std::uint32_t, Value> moved, looked_up;
  const auto add_input = [&](Value like) {
    return graph.add_input(std::to_string(graph.inputs().size()), body.dtype(like),
                           body.shape(like));
  };
  for (const ir::Port& port : body.inputs()) moved[port.value.id] = add_input(port.value);
  for (const Value value : lookups) looked_up[value.id] = add_input(value);
  const auto moved_value = [&](Value value) {
    if (!moved.contains(value.id))
      moved[value.id] = graph.add_constant(body.type(value).value.value());
    return moved.at(value.id);
  };
  const std::vector<bool> live = find_live(body, outputs);
  for (const Node& node : body.nodes()) {
    if (std::ranges::none_of(node.outputs, [&](Value value) { return live[value.id]; })) continue;
    ir::Values inputs;
    for (const Value input : node.inputs) {
      const bool on_host =
          placement.is_planned(node) || ir::use_of(node.op, inputs.size()) == ir::Use::host;
      inputs.push_back(on_host && looked_up.contains(input.id) ? looked_up.at(input.id)
                                                               : moved_value(input));
    }
    const Node& copy = graph.add_node(node.op, node.attributes, inputs, node.origins);
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      moved[node.outputs[i].id] = copy.outputs[i];
  }
  for (ir::Values parts : outputs) {
    std::ranges::transform(parts, parts.begin(), moved_value);
    graph.add_output(std::to_string(graph.outputs().size()),
                     parts.size() == 1
                         ? parts[0]
                         : graph.add_node(Op::concat, {{"axis", 0}}, parts, {}).output());
  }
  return graph;
}

}  // namespace

LoopForm::LoopForm(const Node& loop) : original(loop.attributes.body("body")) {
  const std::size_t states = loop.attributes.integer("states");
  std::vector<ir::Values> outputs, parts;
  for (std::size_t result = 0; result < loop.outputs.size(); ++result) {
    const Value next = original->outputs()[1 + result].value;
    std::optional<Appended> added = Appended{{next}};
    if (result < states) {
      const Value state = original->inputs()[1 + result].value;
      if (next == state) continue;
      added = find_appended(*original, state, next);
      if (added && is_tied(*original, state)) added.reset();
    }
    if (added) {
      growing.push_back({result, result < states, added->may_be_placeholder});
      parts.push_back(std::move(added->parts));
    } else {
      replaced.push_back(result);
      outputs.push_back({next});
    }
  }
  outputs.insert(outputs.end(), parts.begin(), parts.end());
  const Value condition = original->outputs()[0].value;
  if (original->type(condition).scalar() != 1.0) {
    find_course(*this, states);
    asks_device = !course;
    if (asks_device) outputs.push_back({condition});
  }
  const ir::Placement placement = ir::place(*original);
  const ir::Values found =
      find_lookups(*original, states, placement, find_live(*original, outputs));
  if (!found.empty()) lookups = whole_on_host(*original, found);
  body = std::make_shared<const ir::Graph>(rebuild_body(*original, outputs, found, placement));

  for (Growing& each : growing)
    each.is_seen = each.is_state && is_seen(*body, body->inputs()[1 + each.result].value);
  reads_round = is_seen(*body, body->inputs()[0].value);
  is_recordable = !asks_device && !lookups && !needs_host(*body) &&
                  std::ranges::none_of(growing, &Growing::is_seen);
}

std::size_t LoopForm::input_number(Value value) const {
  return std::ranges::find(original->inputs(), value, &ir::Port::value) -
         original->inputs().begin();
}

}  // namespace tenon::runtime

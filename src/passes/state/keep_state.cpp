// With the cache's old length p as a symbol, and a buffer of the capacity in the cache's place,
//
//   present = concat(past, fresh)   becomes   present = slice(update(buffer, fresh, p), 0, p + n)
//
// That is right whatever reads it. An attention then takes the whole buffer and its length in place
// of the slice, and p is left only in the nodes that make masks and positions.
#include "passes/state/keep_state.h"

#include <algorithm>
#include <set>

#include "base/elements.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "ir/state/state_layout.h"
#include "ir/state/update.h"
#include "passes/rewriter.h"
#include "passes/state/whole_caches.h"

namespace tenon::passes {
namespace {

std::optional<std::string> matched_output(const std::string& name, const std::string& input,
                                          const std::string& output) {
  const std::size_t star = input.find('*');
  if (star == std::string::npos) return name == input ? std::optional(output) : std::nullopt;
  if (name.size() + 1 < input.size() || !name.starts_with(input.substr(0, star)) ||
      !name.ends_with(input.substr(star + 1)))
    return std::nullopt;
  return std::string(output).replace(output.find('*'), 1,
                                     name.substr(star, name.size() + 1 - input.size()));
}

Value port_named(const std::vector<ir::Port>& ports, const std::string& name) {
  return std::ranges::find(ports, name, &ir::Port::name)->value;
}

/// A state that is nothing but written to by one concat or update.
struct Cache {
  const Node* write;
  std::int64_t axis;
  /// False for one whose length never changes.
  bool grows;
};

/// A 16-bit mode casts the cache on its way in and out. The buffer then has the narrow type.
bool changes_width(const Graph& graph, const Node* node) {
  return node != nullptr && node->op == Op::cast && is_float(graph.dtype(node->output())) &&
         is_float(graph.dtype(node->inputs[0]));
}

/// A reshape that only says that the other axes have the sizes of the fresh elements'.
bool equates_sizes(const Graph& graph, const Node* node, std::int64_t axis) {
  if (node == nullptr || node->op != Op::reshape) return false;
  const Shape& before = graph.shape(node->inputs[0]);
  const Shape& after = graph.shape(node->output());
  return std::ranges::equal(before, after, ir::may_equal) && before[axis] == after[axis];
}

std::optional<Cache> find_cache(const Graph& graph, const std::vector<int>& uses, Value input,
                                Value output) {
  const Node* write = graph.producer(output);
  if (changes_width(graph, write)) write = graph.producer(write->inputs[0]);
  if (write == nullptr ||
      (write->op != Op::update && (write->op != Op::concat || write->inputs.size() != 2)))
    return std::nullopt;
  const std::int64_t axis = write->attributes.integer("axis");
  Value past = write->inputs[0];
  while (uses[past.id] == 1 && (changes_width(graph, graph.producer(past)) ||
                                equates_sizes(graph, graph.producer(past), axis)))
    past = graph.producer(past)->inputs[0];
  if (past != input || uses[input.id] != 1) return std::nullopt;
  const bool is_fixed = graph.shape(input)[axis].is_number();
  if (write->op == Op::concat && is_fixed) return std::nullopt;
  return Cache{
      write, axis,
      !is_fixed && (write->op == Op::concat || write->inputs.size() > ir::update_size_operand)};
}

/// What becomes of one pair of ports. It is decided on the main graph, and holds for its twin too.
struct StatePlan {
  std::string input, output;
  /// Set if it is updated in place.
  std::optional<std::int64_t> axis = {};
  /// Its size along that, unless it keeps its own.
  std::optional<std::int64_t> size = {};
  /// For one that grows: the first of those that always have the same length.
  std::optional<std::size_t> leader = {};
};

bool has_same_length(const Graph& graph, const Cache& one, const Cache& other) {
  const auto sizes_of = [&](const Cache& cache) {
    return Shape{graph.shape(cache.write->inputs[0])[cache.axis],
                 graph.shape(cache.write->output())[cache.axis]};
  };
  // Lengths that only a run can tell have a symbol each.
  return sizes_of(one) == sizes_of(other) ||
         (sizes_of(one)[0] == sizes_of(other)[0] && one.write->op == Op::update &&
          other.write->op == Op::update && one.write->inputs.back() == other.write->inputs.back());
}

bool is_given_elsewhere(const Graph& graph, const StatePorts& ports, const Size& size) {
  return size.is_number() || std::ranges::any_of(graph.inputs(), [&](const ir::Port& port) {
           return !ports.contains(port.name) &&
                  std::ranges::count(graph.shape(port.value), size) > 0;
         });
}

std::vector<StatePlan> plan_state(const Graph& graph, const StatePorts& ports,
                                  std::int64_t capacity) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<StatePlan> plans;
  std::vector<std::optional<Cache>> caches;
  for (const ir::Port& port : graph.inputs()) {
    if (!ports.contains(port.name)) continue;
    StatePlan& plan = plans.emplace_back(StatePlan{port.name, ports.at(port.name)});
    const std::optional<Cache> cache = caches.emplace_back(
        find_cache(graph, uses, port.value, port_named(graph.outputs(), plan.output)));
    if (!cache || (cache->grows && capacity == 0)) continue;
    plan.axis = cache->axis;
    if (capacity > 0 &&
        (cache->grows || !is_given_elsewhere(graph, ports, graph.shape(port.value)[cache->axis])))
      plan.size = capacity;
    const auto is_alike = [&](const std::optional<Cache>& other) {
      return other && other->grows && has_same_length(graph, *cache, *other);
    };
    if (cache->grows) plan.leader = std::ranges::find_if(caches, is_alike) - caches.begin();
  }
  return plans;
}

std::string length_name(const std::string& cache) { return std::string(ir::length_prefix) + cache; }

/// Copies a graph, with its state as the plans say.
class StateWriter {
 public:
  StateWriter(const Graph& old, const std::vector<StatePlan>& plans)
      : old_(old), plans_(plans), moved_(old.value_count()), states_(plans.size()) {}

  Graph write() {
    add_inputs();
    for (const Node& node : old_.nodes()) {
      builder_.origins = node.origins;
      with_context([&] { return describe(node.origins); }, [&] { add(node); });
    }
    for (const ir::Port& port : old_.outputs()) {
      if (std::ranges::count(plans_, port.name, &StatePlan::output) == 0)
        builder_.graph().add_output(port.name, find(port.value));
    }
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      const std::string& name = plans_[i].output;
      builder_.graph().add_output(
          name, plans_[i].axis ? states_[i].buffer : find(port_named(old_.outputs(), name)));
    }
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      if (plans_[i].leader == i)
        builder_.graph().add_output(length_name(plans_[i].output), states_[i].length.value());
    }
    return rewrite(builder_.graph(), [](Rewriter&, const Node&) { return std::optional<Value>(); });
  }

 private:
  struct State {
    const Node* write = nullptr;
    /// The input, and later its update.
    Value buffer = {};
    Size old_length = {};
    /// The tensor [new length, 0].
    std::optional<Value> length = {};
  };

  Value find(Value value) {
    if (!moved_[value.id]) moved_[value.id] = builder_.constant(old_.type(value).value.value());
    return moved_[value.id].value();
  }

  void add_inputs() {
    Graph& graph = builder_.graph();
    for (const ir::Port& port : old_.inputs()) {
      if (std::ranges::count(plans_, port.name, &StatePlan::input) == 0)
        moved_[port.value.id] =
            graph.add_input(port.name, old_.dtype(port.value), old_.shape(port.value));
    }
    const std::vector<int> uses = count_uses(old_);
    for (std::size_t i = 0; i < plans_.size(); ++i) add_state_input(plans_[i], states_[i], uses);
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      if (plans_[i].leader == i)
        graph.add_input(length_name(plans_[i].input), DType::uint8, {states_[i].old_length, 0});
    }
    // Only shape arithmetic still reads an old cache, so a tensor that is never made stands for it.
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      if (!plans_[i].leader) continue;
      const Value input = port_named(old_.inputs(), plans_[i].input);
      Shape shape = old_.shape(input);
      shape[plans_[i].axis.value()] = states_[*plans_[i].leader].old_length;
      moved_[input.id] = builder_.broadcast(builder_.scalar(0, old_.dtype(input)), shape);
    }
  }

  void add_state_input(const StatePlan& plan, State& state, const std::vector<int>& uses) {
    const Value input = port_named(old_.inputs(), plan.input);
    ir::Type type = old_.type(input);
    if (plan.axis) {
      const auto cache = find_cache(old_, uses, input, port_named(old_.outputs(), plan.output));
      require(cache && cache->axis == plan.axis && cache->grows == plan.leader.has_value(),
              "the cache {} is not only written to", quote(plan.input));
      state.write = cache->write;
      state.old_length = type.shape[*plan.axis];
      type.dtype = old_.dtype(cache->write->output());
      if (plan.size) type.shape[*plan.axis] = *plan.size;
    }
    moved_[input.id] = state.buffer =
        builder_.graph().add_input(plan.input, type.dtype, type.shape);
  }

  void add(const Node& node) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(find(input));
    const auto state = std::ranges::find(states_, &node, &State::write);
    Values results;
    if (state != states_.end())
      results = {add_write(state - states_.begin(), node, inputs)};
    else if (const std::optional<Value> attention = caches_.attend(builder_, node, inputs))
      results = {*attention};
    else
      results = builder_.add_node(node.op, inputs, node.attributes);
    for (std::size_t i = 0; i < results.size(); ++i) moved_[node.outputs[i].id] = results[i];
  }

  /// The tensor [new length, 0] of a cache's group.
  Value new_length(State& leader, const Node& node, const Values& inputs, std::int64_t axis) {
    if (leader.length) return *leader.length;
    const Value length =
        node.op == Op::concat
            ? builder_.sizes({leader.old_length + builder_.shape(inputs[1])[axis]})
            : builder_.add(Op::maximum, {builder_.sizes({leader.old_length}), inputs.back()});
    const Value shape = builder_.concat({length, builder_.sizes({0})}, 0);
    return leader.length.emplace(
        builder_.add(Op::broadcast, {builder_.scalar(0, DType::uint8), shape}));
  }

  Value add_write(std::size_t index, const Node& node, const Values& inputs) {
    const StatePlan& plan = plans_[index];
    Value& buffer = states_[index].buffer;
    if (!plan.leader)
      return buffer = builder_.add(Op::update, {buffer, inputs[1], inputs[2]}, node.attributes);
    State& leader = states_[*plan.leader];
    const std::int64_t axis = plan.axis.value();
    const Size length = builder_.shape(new_length(leader, node, inputs, axis))[0];
    if (node.op == Op::concat) {
      // A twin may not know that all of the group grow alike. This makes a run check it.
      Shape shape = builder_.shape(inputs[1]);
      shape[axis] = length - leader.old_length;
      buffer = builder_.add(
          Op::update,
          {buffer, builder_.reshape(inputs[1], shape), builder_.sizes({leader.old_length})},
          {{"axis", axis}, {"appends", 1}});
    } else {
      buffer = builder_.add(Op::update, {buffer, inputs[1], inputs[2]}, node.attributes);
    }
    return caches_.filled_part(builder_, buffer, axis, length);
  }

  const Graph& old_;
  const std::vector<StatePlan>& plans_;
  ir::Builder builder_;
  std::vector<std::optional<Value>> moved_;
  std::vector<State> states_;
  WholeCaches caches_;
};

void adapt_hints(const std::vector<StatePlan>& plans, ShapeHints& hints) {
  for (std::size_t i = 0; i < plans.size(); ++i) {
    const StatePlan& plan = plans[i];
    if (!plan.size || !hints.contains(plan.input)) continue;
    ShapeRange& range = hints[plan.input];
    const std::int64_t axis = plan.axis.value();
    // The hints of a refitted engine give the capacity, and no longer the length.
    if (plan.leader == i && range.min[axis] != *plan.size) {
      hints[length_name(plan.input)] = {
          {range.min[axis], 0}, {range.opt[axis], 0}, {range.max[axis], 0}};
    }
    range.min[axis] = range.opt[axis] = range.max[axis] = *plan.size;
  }
}

}  // namespace

StatePorts match_state_ports(const Graph& graph, const StatePorts& patterns) {
  const auto names = [](const std::vector<ir::Port>& ports) {
    return join(ports, ", ", [](const ir::Port& port) { return quote(port.name); });
  };
  StatePorts ports;
  std::set<std::string> fed;
  for (const auto& [input, output] : patterns) {
    const auto stars = std::ranges::count(input, '*');
    require(stars <= 1 && stars == std::ranges::count(output, '*'),
            "the state {} = {} must have one * on both sides, or none", quote(input),
            quote(output));
    const std::size_t before = ports.size();
    for (const ir::Port& port : graph.inputs()) {
      const std::optional<std::string> name = matched_output(port.name, input, output);
      if (!name || std::ranges::count(graph.outputs(), *name, &ir::Port::name) == 0) continue;
      require(ports.emplace(port.name, *name).second && fed.insert(*name).second,
              "input {} or output {} is in the state twice", quote(port.name), quote(*name));
    }
    require(ports.size() > before,
            "the state {} = {} matches no pair of an input and an output; the inputs are {}, and "
            "the outputs {}",
            quote(input), quote(output), names(graph.inputs()), names(graph.outputs()));
  }
  return ports;
}

void keep_state(Graph& graph, std::optional<Graph>& twin, StatePorts& ports, std::int64_t capacity,
                ShapeHints& hints) {
  const std::vector<StatePlan> plans = plan_state(graph, ports, capacity);
  graph = StateWriter(graph, plans).write();
  ir::verify(graph);
  try {
    if (twin) ir::verify(*(twin = StateWriter(*twin, plans).write()));
  } catch (const Error& error) {
    log(Severity::info, fmt::format("axes of one name will have to be equal: {}", error.what()));
    twin.reset();
  }
  adapt_hints(plans, hints);
  for (std::size_t i = 0; i < plans.size(); ++i) {
    if (plans[i].leader == i) ports[length_name(plans[i].input)] = length_name(plans[i].output);
  }
}

}  // namespace tenon::passes

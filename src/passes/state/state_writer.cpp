// With the cache's old length p as a symbol, and a buffer of the capacity in the cache's place,
//
//   present = concat(past, fresh)   becomes   present = slice(update(buffer, fresh, p), 0, p + n)
//
// That is right whatever reads it. An attention then takes the whole buffer and its length in place
// of the slice, and p is left only in the nodes that make masks and positions.
#include "passes/state/state_writer.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ir/primitives/control.h"
#include "ir/state/state_layout.h"
#include "passes/rewriter.h"
#include "passes/state/caches.h"
#include "passes/state/whole_caches.h"

namespace tenon::passes {
namespace {

/// `sizes`, which go with the shape `from`, with their axes of size 1 where `to` has its own.
Shape with_ones_moved(const Shape& sizes, const Shape& from, Shape to) {
  std::size_t next = 0;
  for (Size& size : to) {
    if (size == 1) continue;
    while (from.at(next) == 1) ++next;
    size = sizes.at(next++);
  }
  return to;
}

class StateWriter {
 public:
  StateWriter(const Graph& old, const std::vector<StatePlan>& plans, bool is_body)
      : old_(old),
        plans_(plans),
        is_body_(is_body),
        moved_(old.value_count()),
        states_(plans.size()) {}

  Graph write() {
    add_inputs();
    for (const Node& node : old_.nodes()) {
      builder_.origins = node.origins;
      with_context([&] { return describe(node.origins); }, [&] { add(node); });
    }
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      if (states_[i].cache && states_[i].cache->write == nullptr)
        append(i, 0, find(output_of(i).value));
    }
    add_outputs();
    return rewrite(builder_.graph(), [](Rewriter&, const Node&) { return std::optional<Value>(); });
  }

 private:
  struct State {
    std::optional<Cache> cache;
    /// The input, and later its update.
    Value buffer = {};
    /// Of a leader: the tensors [length, 0] before and after.
    std::optional<Value> old_length = {}, new_length = {};
  };

  const ir::Port& input_of(std::size_t plan) const { return old_.inputs()[plans_[plan].input]; }
  const ir::Port& output_of(std::size_t plan) const { return old_.outputs()[plans_[plan].output]; }
  State& leader_of(std::size_t plan) { return states_[plans_[plan].leader.value()]; }
  Size length_in(const std::optional<Value>& tensor) { return builder_.shape(tensor.value())[0]; }

  Value find(Value value) {
    if (!moved_[value.id]) moved_[value.id] = builder_.constant(old_.type(value).value.value());
    return moved_[value.id].value();
  }

  void add_inputs() {
    Graph& graph = builder_.graph();
    for (std::size_t i = 0; i < old_.inputs().size(); ++i) {
      const auto& [name, value] = old_.inputs()[i];
      if (std::ranges::count(plans_, i, &StatePlan::input) == 0)
        moved_[value.id] = graph.add_input(name, old_.dtype(value), old_.shape(value));
    }
    const std::vector<int> uses = count_uses(old_);
    for (std::size_t i = 0; i < plans_.size(); ++i) add_state_input(i, uses);
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      if (plans_[i].leader != i) continue;
      const Size& length = old_.shape(input_of(i).value)[plans_[i].axis.value()];
      states_[i].old_length =
          graph.add_input(length_name(input_of(i).name), DType::uint8, {length, 0});
    }
    // Only shape arithmetic still reads an old cache, so a tensor that is never made stands for it.
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      if (!plans_[i].leader) continue;
      const Value input = input_of(i).value;
      Shape shape = old_.shape(input);
      shape[plans_[i].axis.value()] = length_in(leader_of(i).old_length);
      moved_[input.id] = builder_.broadcast(builder_.scalar(0, old_.dtype(input)), shape);
    }
  }

  void add_state_input(std::size_t index, const std::vector<int>& uses) {
    const StatePlan& plan = plans_[index];
    State& state = states_[index];
    const auto& [name, input] = input_of(index);
    ir::Type type = old_.type(input);
    if (plan.axis) {
      state.cache = is_body_ && uses[input.id] == 0
                        ? Cache{nullptr, *plan.axis, plan.dtype, true}
                        : find_cache(old_, uses, input, output_of(index).value);
      require(state.cache && state.cache->axis == plan.axis &&
                  state.cache->grows == plan.leader.has_value(),
              "the cache {} is not only written to", quote(name));
      type.dtype = plan.dtype;
      if (plan.size) type.shape[*plan.axis] = *plan.size;
    }
    moved_[input.id] = state.buffer = builder_.graph().add_input(name, type.dtype, type.shape);
  }

  void add_outputs() {
    Graph& graph = builder_.graph();
    for (std::size_t i = 0; i < old_.outputs().size(); ++i) {
      if (std::ranges::count(plans_, i, &StatePlan::output) == 0)
        graph.add_output(old_.outputs()[i].name, find(old_.outputs()[i].value));
    }
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      const auto& [name, value] = output_of(i);
      graph.add_output(name, plans_[i].axis ? states_[i].buffer : find(value));
    }
    for (std::size_t i = 0; i < plans_.size(); ++i) {
      if (plans_[i].leader == i)
        graph.add_output(length_name(output_of(i).name), states_[i].new_length.value());
    }
  }

  void add(const Node& node) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(find(input));
    std::vector<std::size_t> written;
    for (std::size_t i = 0; i < states_.size(); ++i) {
      if (states_[i].cache && states_[i].cache->write == &node) written.push_back(i);
    }
    Values results;
    if (!written.empty() && node.op == Op::branch)
      results = add_branch(written, node, inputs);
    else if (!written.empty())
      results = {add_write(written.front(), node, inputs)};
    else if (const std::optional<Value> attention = caches_.attend(builder_, node, inputs))
      results = {*attention};
    else
      results = builder_.add_node(node.op, inputs, node.attributes);
    for (std::size_t i = 0; i < results.size(); ++i) moved_[node.outputs[i].id] = results[i];
  }

  /// The new length of a cache. The first of its group to be written decides it, from this list.
  Size settle_length(std::size_t index, Value length) {
    std::optional<Value>& tensor = leader_of(index).new_length;
    if (!tensor) {
      const Value shape = builder_.concat({length, builder_.sizes({0})}, 0);
      tensor = builder_.add(Op::broadcast, {builder_.scalar(0, DType::uint8), shape});
    }
    return length_in(tensor);
  }

  void update(std::size_t index, Value fresh, Value starts, const ir::Attributes& attributes) {
    Value& buffer = states_[index].buffer;
    const Value stored = builder_.cast(fresh, plans_[index].dtype);
    buffer = builder_.add(Op::update, {buffer, stored, starts}, attributes);
  }

  void append(std::size_t index, const Size& start, Value fresh) {
    const std::int64_t axis = plans_[index].axis.value();
    Shape shape = builder_.shape(fresh);
    // A twin may not know that all of the group grow alike. The reshape makes a run check it.
    shape[axis] = settle_length(index, builder_.sizes({start + shape[axis]})) - start;
    update(index, builder_.reshape(fresh, shape), builder_.sizes({start}),
           {{"axis", axis}, {"appends", 1}});
  }

  /// What the model sees of a cache that has been written.
  Value written_part(std::size_t index, DType dtype) {
    Value part = states_[index].buffer;
    if (plans_[index].leader) {
      part = caches_.filled_part(builder_, part, plans_[index].axis.value(),
                                 length_in(leader_of(index).new_length));
    }
    return builder_.cast(part, dtype);
  }

  Value add_write(std::size_t index, const Node& node, const Values& inputs) {
    if (node.op == Op::concat) {
      const Shape& own = old_.shape(node.inputs[0]);
      const Shape& port = old_.shape(input_of(index).value);
      const Shape fresh = with_ones_moved(builder_.shape(inputs[1]), own, port);
      append(index, length_in(leader_of(index).old_length), builder_.reshape(inputs[1], fresh));
      const Value part = written_part(index, old_.dtype(node.output()));
      return builder_.reshape(part, with_ones_moved(builder_.shape(part), port, own));
    }
    if (plans_[index].leader) {
      const Value before = builder_.sizes({length_in(leader_of(index).old_length)});
      settle_length(index, builder_.add(Op::maximum, {before, inputs.back()}));
    }
    update(index, inputs[1], inputs[2], node.attributes);
    return written_part(index, old_.dtype(node.output()));
  }

  /// The plans for the bodies of the branch that writes these caches.
  std::vector<StatePlan> plans_within(const std::vector<std::size_t>& written) const {
    std::vector<StatePlan> plans;
    for (const std::size_t index : written) {
      StatePlan& plan = plans.emplace_back(plans_[index]);
      plan.input = states_[index].cache.value().operand;
      plan.output = states_[index].cache.value().result;
      plan.leader = std::ranges::find(written, plan.leader.value()) - written.begin();
      require(plan.leader < written.size(), "caches of one length are written apart");
    }
    return plans;
  }

  Values add_branch(const std::vector<std::size_t>& written, const Node& node,
                    const Values& inputs) {
    const std::vector<StatePlan> plans = plans_within(written);
    ir::Attributes attributes = node.attributes;
    for (const auto& [name, body] : ir::bodies_of(node.attributes))
      attributes.set(name, std::make_shared<const Graph>(StateWriter(*body, plans, true).write()));
    Values operands{inputs[0]};
    for (std::size_t i = 1; i < inputs.size(); ++i) {
      if (std::ranges::count(plans, i - 1, &StatePlan::input) == 0) operands.push_back(inputs[i]);
    }
    for (const std::size_t index : written) operands.push_back(states_[index].buffer);
    for (const std::size_t index : written) {
      if (plans_[index].leader == index) operands.push_back(states_[index].old_length.value());
    }
    const Values given = builder_.add_node(Op::branch, operands, attributes);
    auto next = given.begin();
    Values results(node.outputs.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (std::ranges::count(plans, i, &StatePlan::output) == 0) results[i] = *next++;
    }
    for (const std::size_t index : written) states_[index].buffer = *next++;
    for (const std::size_t index : written) {
      if (plans_[index].leader == index) states_[index].new_length = *next++;
    }
    for (std::size_t i = 0; i < plans.size(); ++i) {
      const std::size_t result = plans[i].output;
      results[result] = written_part(written[i], old_.dtype(node.outputs[result]));
    }
    return results;
  }

  const Graph& old_;
  const std::vector<StatePlan>& plans_;
  bool is_body_;
  ir::Builder builder_;
  std::vector<std::optional<Value>> moved_;
  std::vector<State> states_;
  WholeCaches caches_;
};

}  // namespace

std::string length_name(const std::string& cache) { return std::string(ir::length_prefix) + cache; }

Graph write_state(const Graph& graph, const std::vector<StatePlan>& plans) {
  Graph written = StateWriter(graph, plans, false).write();
  ir::verify(written);
  return written;
}

}  // namespace tenon::passes

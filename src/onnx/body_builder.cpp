#include "onnx/body_builder.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "ir/primitives/control.h"

namespace tenon::onnx {
namespace {

Arrays widened_parts(const Items& items, const std::vector<Pattern>& patterns) {
  Arrays parts;
  for (std::size_t i = 0; i < items.size(); ++i)
    std::ranges::copy(widen(items[i], patterns[i]).parts, std::back_inserter(parts));
  return parts;
}

/// Parts that no pattern claims are plain tensors.
Items assemble(const Arrays& parts, const std::vector<Pattern>& patterns) {
  Items items;
  auto next = parts.begin();
  for (const Pattern& pattern : patterns) {
    const auto end = next + std::ssize(part_names("", pattern));
    items.push_back(pattern.form == Form::tensor ? Item(*next) : Item(pattern, {next, end}));
    next = end;
  }
  items.insert(items.end(), next, parts.end());
  return items;
}

Arrays add_control(Builder& builder, Op op, const Values& operands,
                   const ir::Attributes& attributes) {
  Arrays results;
  for (const Value value : builder.add_node(op, operands, attributes))
    results.emplace_back(builder, value);
  return results;
}

std::vector<Pattern> patterns_of(const Items& items) {
  std::vector<Pattern> patterns;
  for (const Item& item : items) patterns.push_back(item.pattern);
  return patterns;
}

/// Returns whether any of the patterns had to change to fit the items.
bool loosen(std::vector<Pattern>& patterns, const Items& items) {
  require(items.size() == patterns.size(), "{} values are given where there were {}", items.size(),
          patterns.size());
  const std::vector<Pattern> before = patterns;
  for (std::size_t i = 0; i < items.size(); ++i)
    patterns[i] = common_pattern(patterns[i], items[i].pattern);
  return patterns != before;
}

void import_all(BodyBuilder& inner, Builder& outer, const Values& values) {
  for (const Value value : values) inner.import(Array(outer, value));
}

/// An array as a first part, and those that a concatenation along `axis` puts after it.
Arrays joined_parts(Array array, std::int64_t axis) {
  const ir::Node* node = array.builder().graph().producer(array);
  if (node == nullptr || node->op != Op::concat || node->attributes.integer("axis") != axis)
    return {array};
  Arrays parts = joined_parts(Array(array.builder(), node->inputs[0]), axis);
  for (const Value part : std::span(node->inputs).subspan(1))
    parts.emplace_back(array.builder(), part);
  return parts;
}

/// If both sides give one outer array, with or without more after it, they are made to give only
/// the rest, and that array is returned. A loop around the branch can then append in place.
std::optional<Array> take_common_start(std::array<BodyBuilder, 2>& inners, Array& first,
                                       Array& second) {
  std::array parts{joined_parts(inners[0].import(first), 0),
                   joined_parts(inners[1].import(second), 0)};
  const std::optional<Array> start = inners[0].outside(parts[0][0]);
  const std::optional<Array> other = inners[1].outside(parts[1][0]);
  if (!start || !other || Value(*start) != Value(*other) || start->builder().depth == 0 ||
      parts[0].size() + parts[1].size() == 2)
    return std::nullopt;
  for (Arrays& own : parts) {
    Shape none = own[0].shape();
    none[0] = 0;
    if (own.size() == 1) own.push_back(filled(own[0].builder(), none, 0, own[0].dtype()));
    own.erase(own.begin());
  }
  first = concat(parts[0], 0);
  second = concat(parts[1], 0);
  return start;
}

/// The runtime appends to a loop's state in place along its first axis. This gives the other axis
/// along which the body appends to `before`, if nothing else reads its elements, and otherwise 0.
std::int64_t inner_growing_axis(Array before, Array after) {
  const ir::Graph& body = before.builder().graph();
  const ir::Node* last = &after.builder() == &before.builder() ? body.producer(after) : nullptr;
  if (last == nullptr || last->op != Op::concat || last->inputs[0] != Value(before)) return 0;
  for (const ir::Node& node : body.nodes()) {
    const bool reads = std::ranges::any_of(
        node.inputs, [&](Value input) { return input == Value(before) || input == Value(after); });
    if (reads && &node != last && node.op != Op::sizes) return 0;
  }
  return last->attributes.integer("axis");
}

/// For each part of a loop's states, the axes whose size changes from round to round, and the axis
/// that the loop keeps first.
class Variation {
 public:
  /// Makes inputs of the states, and moves the axes of `initial` to match those.
  Arrays add_states(BodyBuilder& inner, Arrays& initial) {
    varies_.resize(initial.size());
    leading_.resize(initial.size());
    Arrays states;
    for (std::size_t i = 0; i < initial.size(); ++i) {
      varies_[i].resize(initial[i].rank());
      std::vector<bool> varies = varies_[i];
      if (const std::int64_t axis = leading_[i]; axis > 0) {
        initial[i] = initial[i].move_axis(axis, 0);
        std::rotate(varies.begin(), varies.begin() + axis, varies.begin() + axis + 1);
      }
      states.push_back(inner.add_state(initial[i], varies));
    }
    return as_given(states);
  }

  /// Returns whether there was anything new.
  bool learn(const Arrays& before, const Arrays& after) {
    const Variation known = *this;
    for (std::size_t i = 0; i < before.size(); ++i) {
      for (std::int64_t axis = 0; axis < before[i].rank(); ++axis) {
        if (before[i].size(axis) != after[i].size(axis)) varies_[i][axis] = true;
      }
      if (leading_[i] == 0) leading_[i] = inner_growing_axis(before[i], after[i]);
    }
    return varies_ != known.varies_ || leading_ != known.leading_;
  }

  /// The next states, with their axes as the loop keeps them.
  Arrays as_kept(BodyBuilder& inner, const Arrays& before, Arrays after) const {
    for (std::size_t i = 0; i < after.size(); ++i) {
      if (leading_[i] == 0) continue;
      Arrays parts = joined_parts(inner.import(after[i]), leading_[i]);
      for (Array& part : parts) {
        part = Value(part) == Value(before[i]) ? Array(inner, inner.graph().inputs()[1 + i].value)
                                               : part.move_axis(leading_[i], 0);
      }
      after[i] = concat(parts, 0);
    }
    return after;
  }

  /// The reverse. Arrays after the states stay as they are.
  Arrays as_given(Arrays arrays) const {
    for (std::size_t i = 0; i < leading_.size(); ++i) {
      if (leading_[i] > 0) arrays[i] = arrays[i].move_axis(0, leading_[i]);
    }
    return arrays;
  }

 private:
  std::vector<std::vector<bool>> varies_;
  Dims leading_;
};

}  // namespace

BodyBuilder::BodyBuilder(Builder& outer) : outer_(outer) {
  origins = outer.origins;
  depth = outer.depth + 1;
  folding_allowance = outer.folding_allowance;
  if (depth > ir::max_nesting)
    exhausted("branches and loops are nested more than {} deep", ir::max_nesting);
}

Array BodyBuilder::add_state(Array outer, const std::vector<bool>& varies) {
  Shape shape = outer.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Size& size = shape[axis];
    if (axis < varies.size() && varies[axis]) size = Size::fresh();
    if (size.is_number() || size.symbol()) continue;
    const auto found = std::ranges::find(renamed_, size, &std::pair<Size, Size>::first);
    size =
        found != renamed_.end() ? found->second : renamed_.emplace_back(size, Size::fresh()).second;
  }
  return {*this, graph().add_input(std::to_string(graph().inputs().size()), outer.dtype(), shape)};
}

Array BodyBuilder::import(Array array) {
  if (&array.builder() == this) return array;
  const Array outer = seen_from(outer_, array).tensor();
  const Value value = outer;
  if (const auto found = imported_.find(value.id); found != imported_.end())
    return {*this, found->second};
  if (outer.type().value)
    return {*this, imported_[value.id] = shared_constant(*outer.type().value)};
  // Shape arithmetic is done again inside, where it stays symbolic and off the device.
  if (const ir::Node* node = outer_.graph().producer(value);
      node != nullptr && node->op == Op::sizes) {
    Values operands;
    for (const Value input : node->inputs) operands.push_back(import(Array(outer_, input)));
    return {*this, imported_[value.id] = add(Op::sizes, operands, node->attributes)};
  }
  captured_.push_back(value);
  return {*this, imported_[value.id] = add_state(outer, {})};
}

std::optional<Array> BodyBuilder::outside(Array array) const {
  const auto found = std::ranges::find_if(
      captured_, [&](Value outer) { return imported_.at(outer.id) == Value(array); });
  if (&array.builder() != this || found == captured_.end()) return std::nullopt;
  return Array(outer_, *found);
}

Item BodyBuilder::import(const Item& item) {
  if (&item.parts[0].builder() == this) return item;
  Item inner(item.pattern, {});
  for (const Array& part : item.parts) inner.parts.push_back(import(part));
  return inner;
}

ir::Body BodyBuilder::finish(const Arrays& outputs) {
  for (const Array& output : outputs)
    graph().add_output(std::to_string(graph().outputs().size()), import(output));
  return std::make_shared<const ir::Graph>(std::move(graph()));
}

Item seen_from(Builder& builder, const Item& item) {
  if (&item.parts[0].builder() == &builder) return item;
  require(builder.depth > 0, "a value is used outside its branch or loop");
  return static_cast<BodyBuilder&>(builder).import(item);  // Only a BodyBuilder has a depth.
}

Array hoisted(Array array, const std::function<Array(Array)>& work) {
  if (array.builder().depth == 0) return work(array);
  auto& inner = static_cast<BodyBuilder&>(array.builder());
  const std::optional<Array> outer = inner.outside(array);
  return outer ? inner.import(hoisted(*outer, work)) : work(array);
}

Items branch(Array condition, const Side& if_true, const Side& if_false) {
  Builder& outer = condition.builder();
  std::array<BodyBuilder, 2> inners{BodyBuilder(outer), BodyBuilder(outer)};
  std::array<std::optional<Items>, 2> results;
  std::optional<std::vector<Pattern>> patterns;
  ir::Attributes attributes;
  for (std::size_t side = 0; side < 2; ++side) {
    try {
      results.at(side) = (side == 0 ? if_true : if_false)(inners.at(side));
    } catch (const Exhausted&) {
      throw;
    } catch (const Error& error) {
      if (side == 1 && !patterns) throw;
      attributes.set(fmt::format("{}_error", ir::branch_sides.at(side)), error.what());
    }
    // Both sides take the operands of both, in one order.
    import_all(inners.at(1 - side), outer, inners.at(side).captured());
    if (!results.at(side)) continue;
    if (!patterns) patterns = patterns_of(*results.at(side));
    loosen(*patterns, *results.at(side));
  }
  std::array<Arrays, 2> outputs;
  for (std::size_t side = 0; side < 2; ++side) {
    if (results.at(side)) outputs.at(side) = widened_parts(*results.at(side), patterns.value());
  }
  std::vector<std::optional<Array>> starts;
  for (std::size_t i = 0; i < std::min(outputs[0].size(), outputs[1].size()); ++i)
    starts.push_back(take_common_start(inners, outputs[0][i], outputs[1][i]));
  for (std::size_t side = 0; side < 2; ++side) {
    if (results.at(side))
      attributes.set(std::string(ir::branch_sides.at(side)),
                     inners.at(side).finish(outputs.at(side)));
  }
  Values operands = inners[0].captured();
  operands.insert(operands.begin(), condition.scalar());
  Arrays parts = add_control(outer, Op::branch, operands, attributes);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    if (starts[i]) parts[i] = concat({*starts[i], parts[i]}, 0);
  }
  return assemble(parts, patterns.value());
}

Items loop(Array limit, std::optional<Array> condition, const Items& initial,
           const LoopBody& body) {
  Builder& outer = limit.builder();
  const Array rounds = limit.scalar().cast(DType::int64);
  std::vector<Pattern> patterns = patterns_of(initial);
  Variation variation;
  while (true) {
    BodyBuilder inner(outer);
    const Array number = inner.add_state(rounds, {});
    Arrays first = widened_parts(initial, patterns);
    const Arrays before = variation.add_states(inner, first);
    const Round round = body(inner, number, assemble(before, patterns));
    const bool loosened = loosen(patterns, round.states);
    Arrays outputs = widened_parts(round.states, patterns);
    const bool alike = std::ranges::equal(before, outputs, {}, &Array::rank, &Array::rank);
    if (!alike) variation = {};
    if (!alike || variation.learn(before, outputs) || loosened) continue;
    outputs = variation.as_kept(inner, before, outputs);
    outputs.insert(outputs.begin(), round.condition ? round.condition->scalar()
                                                    : filled(inner, {}, 1, DType::boolean));
    outputs.insert(outputs.end(), round.rows.begin(), round.rows.end());
    const ir::Attributes attributes{{"body", inner.finish(outputs)}, {"states", std::ssize(first)}};
    Values operands{rounds, condition ? condition->scalar() : filled(outer, {}, 1, DType::boolean)};
    operands.insert(operands.end(), first.begin(), first.end());
    operands.insert(operands.end(), inner.captured().begin(), inner.captured().end());
    return assemble(variation.as_given(add_control(outer, Op::loop, operands, attributes)),
                    patterns);
  }
}

}  // namespace tenon::onnx

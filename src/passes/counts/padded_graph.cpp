#include "passes/counts/padded_graph.h"

#include <algorithm>

#include "ir/size_program.h"

namespace tenon::passes {

/// A part of a size. Without a count, the capacity is the size itself.
struct PaddedGraph::Term {
  Size capacity;
  std::optional<Value> count = {};
  /// Whether the capacity is an upper bound.
  bool is_bound = true;
};

SizeSources::SizeSources(const Graph& graph, const Size& size) {
  size.encode(
      [&](Size::SymbolId symbol) {
        sources.push_back(graph.source(symbol));
        return std::ssize(sources) - 1;
      },
      program);
}

PaddedGraph::PaddedGraph(const Graph& old) : old_(old), padded_(old.value_count()) {
  for (const ir::Port& port : old.inputs())
    set(port.value, {graph().add_input(port.name, old.dtype(port.value), old.shape(port.value))});
}

const Padded& PaddedGraph::operator[](Value old) {
  std::optional<Padded>& padded = padded_[old.id];
  if (!padded) padded = {constant(old_.type(old).value.value())};
  return *padded;
}

Value PaddedGraph::iota(const Size& size) {
  return reshape(add(Op::range, {integer(0), integer(size), integer(1)}), {size});
}

Value PaddedGraph::masked(const Padded& x, Value fill) {
  if (!x.axis) return x.value;
  Shape along(rank(x.value), 1);
  along[*x.axis] = shape(x.value)[*x.axis];
  const Value is_real = add(Op::less, {reshape(iota(along[*x.axis]), along), x.count});
  return add(Op::select, {is_real, x.value, fill});
}

/// Equal nodes are shared, so each count gets one symbol.
Size PaddedGraph::symbol_for(Value count) {
  // If the host read the scalar, it would compute that too, and all its readers would wait for it.
  const Node* scalar = graph().producer(count);
  const Value sum = scalar != nullptr && scalar->op == Op::reshape ? scalar->inputs[0] : count;
  return shape(add(Op::range, {integer(0), sum, integer(1)}))[0];
}

Size PaddedGraph::exact_size(const Size& old) {
  const SizeSources parts(old_, old);
  Shape operands;
  for (const auto& [value, axis] : parts.sources) {
    const Padded& source = (*this)[value];
    operands.push_back(source.axis == axis ? symbol_for(source.count) : shape(source.value)[axis]);
  }
  return Size::decode(parts.program, operands).front();
}

Value PaddedGraph::exact(Value old) {
  const Padded padded = (*this)[old];
  if (!padded.axis && !padded.is_counted) return padded.value;
  if (const auto found = exact_.find(old.id); found != exact_.end()) return found->second;
  const Node& node = *old_.producer(old);
  if (padded.axis) {
    Shape real = shape(padded.value);
    real[*padded.axis] = exact_size(old_.shape(old)[*padded.axis]);
    return exact_[old.id] = reshape(slice(padded.value, *padded.axis, 0, real[*padded.axis]), real);
  }
  Values inputs;
  for (const Value input : node.inputs) inputs.push_back(exact(input));
  return exact_[old.id] = add(node.op, inputs, node.attributes);
}

PaddedGraph::Term PaddedGraph::term_at(Value old, std::int64_t axis) {
  const Padded& source = (*this)[old];
  return {shape(source.value)[axis],
          source.axis == axis ? std::optional(source.count) : std::nullopt};
}

std::vector<PaddedGraph::Term> PaddedGraph::evaluate(const Dims& program,
                                                     const std::vector<Term>& operands) {
  using ir::SizeOp;
  const auto on_device = [&](SizeOp op, Value a, Value b) {
    switch (op) {
      case SizeOp::add: return add(Op::add, {a, b});
      case SizeOp::multiply: return add(Op::multiply, {a, b});
      case SizeOp::minimum: return add(Op::minimum, {a, b});
      case SizeOp::maximum: return add(Op::maximum, {a, b});
      case SizeOp::divide:
        return add(Op::divide, {add(Op::subtract, {a, add(Op::modulo, {a, b})}), b});
      default: return add(Op::select, {add(Op::equal, {a, integer(1)}), b, a});
    }
  };
  const auto apply = [&](SizeOp op, const Term& a, const Term& b) -> Term {
    const auto on_sizes = [&] {
      const Dims pair{1, 0, 1, 1, static_cast<std::int64_t>(op)};
      return Size::decode(pair, Shape{a.capacity, b.capacity}).front();
    };
    if (!a.count && !b.count) return {on_sizes()};
    // Every program adds to 0 and multiplies by 1.
    if (!a.count && a.capacity == (op == SizeOp::add ? 0 : 1) && op <= SizeOp::multiply) return b;
    const bool scales = op == SizeOp::multiply || op == SizeOp::divide;
    const bool rises = a.is_bound && b.is_bound && op != SizeOp::broadcast &&
                       !(op == SizeOp::divide && (b.count || b.capacity == 0)) &&
                       (!scales || (a.capacity.is_nonnegative() && b.capacity.is_nonnegative()));
    return {rises ? on_sizes() : 0,
            on_device(op, a.count ? *a.count : integer(a.capacity),
                      b.count ? *b.count : integer(b.capacity)),
            rises};
  };
  return ir::run_size_program<Term>(
      program, operands, [](std::int64_t number) { return Term{number}; }, apply);
}

Value PaddedGraph::counted_sizes(const Node& sizes) {
  std::vector<Term> operands;
  for (const std::int64_t axis : sizes.attributes.integers("axes"))
    operands.push_back(term_at(sizes.inputs[operands.size()], axis));
  Values elements;
  for (const Term& term : evaluate(sizes.attributes.integers("program"), operands))
    elements.push_back(reshape(term.count ? *term.count : integer(term.capacity), {1}));
  return reshape(concat(elements, 0), old_.shape(sizes.output()));
}

bool PaddedGraph::is_counted(const Size& old) const {
  return !old_.can_compute(old) ||
         std::ranges::any_of(SizeSources(old_, old).sources, [&](const ir::SymbolSource& source) {
           const std::optional<Padded>& padded = padded_[source.value.id];
           return !padded || padded->axis == source.axis;
         });
}

std::optional<CountedSize> PaddedGraph::extent_of(const Size& old) {
  if (!old_.can_compute(old)) return std::nullopt;
  const SizeSources parts(old_, old);
  std::vector<Term> operands;
  for (const auto& [value, axis] : parts.sources) {
    if (!padded_[value.id]) return std::nullopt;
    operands.push_back(term_at(value, axis));
  }
  const Term term = evaluate(parts.program, operands).front();
  // Where the host knows a size, it checks that it is not negative.
  if (!term.count || !term.is_bound || !old.is_nonnegative()) return std::nullopt;
  return CountedSize{term.capacity, *term.count};
}

}  // namespace tenon::passes

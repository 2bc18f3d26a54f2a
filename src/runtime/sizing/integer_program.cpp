#include "runtime/sizing/integer_program.h"

#include <algorithm>

#include "base/elements.h"
#include "base/error.h"
#include "base/strided.h"
#include "ir/primitives/reduction.h"
#include "ir/primitives/scalar.h"

namespace tenon::runtime {

bool IntegerProgram::suits(ir::Value value) const {
  const ir::Type& type = graph_.type(value);
  return type.dtype == DType::int64 && type.is_small() && type.count() != 0;
}

void IntegerProgram::add_input(ir::Value value) {
  if (!suits(value)) return;
  Dims& own = by_value_[value.id];
  for (std::int64_t i = 0; i < graph_.type(value).count().number(); ++i) {
    own.push_back(std::ssize(registers_));
    registers_.push_back(0);
  }
}

/// Whether the value has registers, which a constant gets now.
bool IntegerProgram::load(ir::Value value) {
  if (by_value_.contains(value.id)) return true;
  if (!graph_.is_constant(value) || !suits(value)) return false;
  add_input(value);
  std::ranges::copy(elements_of<std::int64_t>(graph_.type(value).value.value()),
                    registers_.begin() + registers_of(value).front());
  return true;
}

std::span<const std::int64_t> IntegerProgram::registers_of(ir::Value value) const {
  const auto found = by_value_.find(value.id);
  return found != by_value_.end() ? found->second : std::span<const std::int64_t>();
}

std::int64_t IntegerProgram::emit(ir::Op op, const std::array<std::int64_t, 3>& operands) {
  code_.push_back({op, std::ssize(registers_), operands});
  registers_.push_back(0);
  return code_.back().result;
}

Tensor IntegerProgram::labels_of(ir::Value value) const {
  return make_tensor(DType::int64, graph_.type(value).dims(), by_value_.at(value.id));
}

/// The reference kernel moves the registers' numbers in place of the first `moved` operands.
std::optional<Dims> IntegerProgram::move(const ir::Node& node, std::size_t moved) {
  ir::Call call = graph_.call(node);
  ir::Types labels(moved);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (i < moved ? !load(node.inputs[i]) : !graph_.is_constant(node.inputs[i]))
      return std::nullopt;
    if (i < moved) call.inputs[i] = &(labels[i] = ir::Type::of(labels_of(node.inputs[i])));
  }
  try {
    return elements_of<std::int64_t>(ir::evaluate(call, {graph_.type(node.output())}).front());
  } catch (const Exhausted&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;  // An index is out of range, which is an error only if the node is run.
  }
}

std::optional<Dims> IntegerProgram::combine(const ir::Node& node) {
  const Dims shape = graph_.type(node.output()).dims();
  std::vector<Dims> operands;
  for (const ir::Value input : node.inputs) {
    if (!load(input)) return std::nullopt;
    operands.push_back(elements_of<std::int64_t>(broadcast_to(labels_of(input), shape)));
  }
  operands.resize(3, operands.front());
  Dims results;
  for (std::size_t i = 0; i < operands[0].size(); ++i)
    results.push_back(emit(node.op, {operands[0][i], operands[1][i], operands[2][i]}));
  return results;
}

std::optional<Dims> IntegerProgram::reduce(const ir::Node& node) {
  const ir::Reduction reduction = ir::reduction_of(node.attributes);
  if (gives_position(reduction) || reduction == ir::Reduction::mean ||
      graph_.type(node.output()).count() != 1 || !load(node.inputs[0]))
    return std::nullopt;
  const std::span<const std::int64_t> elements = registers_of(node.inputs[0]);
  std::int64_t total = elements.front();
  for (const std::int64_t next : elements.subspan(1))
    total = emit(combiner_of(reduction), {total, next, next});
  return Dims{total};
}

std::optional<IntegerProgram::Piece> IntegerProgram::add_node(const ir::Node& node) {
  using ir::Op;
  if (node.outputs.size() != 1 || !suits(node.output())) return std::nullopt;
  const std::size_t first = code_.size();
  std::optional<Dims> results;
  switch (node.op) {
    case Op::reshape:
    case Op::transpose:
    case Op::broadcast:
    case Op::slice:
    case Op::gather: results = move(node, 1); break;
    case Op::concat: results = move(node, node.inputs.size()); break;
    case Op::reduce: results = reduce(node); break;
    default:
      if (is_elementwise(node.op)) results = combine(node);
  }
  if (!results) return std::nullopt;
  by_value_[node.output().id] = *std::move(results);
  return Piece{first, code_.size()};
}

void IntegerProgram::run(Piece piece, Dims& registers) const {
  for (const auto& [op, result, from] : std::span(code_).first(piece.end).subspan(piece.first))
    registers[result] =
        ir::apply_scalar(op, registers[from[0]], registers[from[1]], registers[from[2]]);
}

}  // namespace tenon::runtime

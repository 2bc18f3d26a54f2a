#include "ir/primitives/control.h"

#include <algorithm>

#include "base/error.h"
#include "ir/primitives/families.h"

namespace tenon::ir {
namespace {

using Operands = std::vector<const Type*>;

void check_scalar(const Type& type, DType dtype, std::string_view role) {
  if (type.dtype != dtype || type.rank() != 0)
    fail("the {} must be one {}, not {}", role, name_of(dtype), to_string(type));
}

void check_fit(const Type& given, const Type& taken) {
  if (given.dtype != taken.dtype || !std::ranges::equal(given.shape, taken.shape, may_equal))
    fail("a body takes {}, but is given {}", to_string(taken), to_string(given));
}

void check_operands(const Graph& body, const Operands& operands) {
  require(body.inputs().size() == operands.size(), "a body takes {} operands, but is given {}",
          body.inputs().size(), operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i)
    check_fit(*operands[i], body.type(body.inputs()[i].value));
}

/// One of the body's sizes as it is known outside. Null operands are those that change.
Size from_outside(const Size& size, const Graph& body, const Operands& operands) {
  if (size.is_number()) return size;
  Shape known;
  Dims program;
  size.encode(
      [&](Size::SymbolId symbol) {
        known.push_back(Size::fresh());
        for (std::size_t i = 0; i < operands.size(); ++i) {
          const Shape& shape = body.shape(body.inputs()[i].value);
          const auto found = std::ranges::find(shape, symbol, &Size::symbol);
          if (operands[i] != nullptr && found != shape.end())
            known.back() = operands[i]->shape[found - shape.begin()];
        }
        return std::ssize(known) - 1;
      },
      program);
  return Size::decode(program, known).front();
}

Type output_type(const Graph& body, std::size_t index, const Operands& operands) {
  Type type{body.dtype(body.outputs()[index].value), body.shape(body.outputs()[index].value)};
  for (Size& size : type.shape) {
    try {
      size = from_outside(size, body, operands);
    } catch (const Error&) {
      size = Size::fresh();  // The body cannot run with these sizes, but it may never have to.
    }
    if (size.is_number() && size.number() < 0) size = Size::fresh();
  }
  return type;
}

Types infer_branch(const Call& call) {
  check_scalar(call.input(0), DType::boolean, "condition");
  const Operands operands(call.inputs.begin() + 1, call.inputs.end());
  Types results;
  for (const std::string_view side : branch_sides) {
    if (!call.attributes.has(side)) {
      call.attributes.text(std::string(side) + "_error");
      continue;
    }
    const Graph& body = *call.attributes.body(side);
    check_operands(body, operands);
    const bool first = results.empty();
    require(!body.outputs().empty() && (first || body.outputs().size() == results.size()),
            "the branches must give one number of outputs");
    for (std::size_t i = 0; i < body.outputs().size(); ++i) {
      const Type type = output_type(body, i, operands);
      if (first) results.push_back(type);
      if (type.dtype != results[i].dtype || type.rank() != results[i].rank())
        fail("one branch gives {}, and the other {}", to_string(results[i]), to_string(type));
      for (std::int64_t axis = 0; axis < type.rank(); ++axis) {
        if (results[i].shape[axis] != type.shape[axis]) results[i].shape[axis] = Size::fresh();
      }
    }
  }
  require(!results.empty(), "neither branch can run");
  return results;
}

Types infer_loop(const Call& call) {
  check_scalar(call.input(0), DType::int64, "limit");
  check_scalar(call.input(1), DType::boolean, "condition");
  const Graph& body = *call.attributes.body("body");
  Operands operands(call.inputs.begin() + 1, call.inputs.end());
  operands[0] = call.inputs[0];  // The round's number has the limit's type.
  check_operands(body, operands);
  const std::int64_t states = call.attributes.integer("states");
  require(states >= 0 && states < std::ssize(operands) && states < std::ssize(body.outputs()) &&
              body.outputs().size() > 1,
          "the body does not fit {} states", states);
  check_scalar(body.type(body.outputs()[0].value), DType::boolean, "body's condition");
  Types results;
  for (std::int64_t i = 1; i <= states; ++i) {
    const Type& before = body.type(body.inputs()[i].value);
    const Type& after = body.type(body.outputs()[i].value);
    check_fit(after, before);
    Type& result = results.emplace_back(Type{before.dtype, operands[i]->shape});
    for (std::int64_t axis = 0; axis < before.rank(); ++axis) {
      if (after.shape[axis] == before.shape[axis]) continue;
      result.shape[axis] = Size::fresh();
      operands[i] = nullptr;
    }
  }
  const Size rounds = Size::fresh();
  for (std::size_t i = states + 1; i < body.outputs().size(); ++i) {
    Type& rows = results.emplace_back(output_type(body, i, operands));
    rows.shape.insert(rows.shape.begin(), rounds);
  }
  return results;
}

Types infer_draw(const Call& call) {
  if (call.attributes.has("seed")) call.attributes.integer("seed");
  return {{DType::uint64, {}}};
}

Types infer_trim(const Call& call) {
  const Dims& axes = call.attributes.integers("axes");
  require(call.input(0).dtype == DType::int64 && call.input(0).shape == Shape{std::ssize(axes)} &&
              call.inputs.size() == axes.size() + 1,
          "each tensor that is trimmed needs an axis and an int64 count");
  Types results;
  for (const std::int64_t axis : axes) {
    const Type& padded = call.input(results.size() + 1);
    check_axes({axis}, padded.rank());
    results.emplace_back(Type{padded.dtype, padded.shape}).shape[axis] = Size::fresh();
  }
  return results;
}

}  // namespace

std::vector<std::pair<std::string, Body>> bodies_of(const Attributes& attributes) {
  std::vector<std::pair<std::string, Body>> bodies;
  for (const auto& [name, value] : attributes.entries()) {
    if (const Body* body = std::get_if<Body>(&value)) bodies.emplace_back(name, *body);
  }
  return bodies;
}

std::vector<Primitive> control_primitives() {
  return {
      {.op = Op::branch,
       .name = "branch",
       .category = Category::control,
       .operands = {1, any_number},
       .attributes = {"then", "else", "then_error", "else_error"},
       .accepts = any_elements,
       .has_fixed_types = true,
       .infer = infer_branch},
      {.op = Op::loop,
       .name = "loop",
       .category = Category::control,
       .operands = {2, any_number},
       .attributes = {"body", "states"},
       .accepts = any_elements,
       .has_fixed_types = true,
       .infer = infer_loop},
      {.op = Op::draw,
       .name = "draw",
       .category = Category::control,
       .operands = {0, 0},
       .attributes = {"seed", "stream"},
       .accepts = any_elements,
       .has_fixed_types = true,
       .infer = infer_draw},
      {.op = Op::trim,
       .name = "trim",
       .category = Category::control,
       .operands = {2, any_number},
       .attributes = {"axes"},
       .accepts = any_elements,
       .has_fixed_types = true,
       .infer = infer_trim},
  };
}

}  // namespace tenon::ir

#include "ir/graph.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace tenon::ir {

void merge(Origins& origins, const Origins& more) {
  for (const auto& origin : more) {
    if (std::ranges::find(origins, origin) == origins.end()) origins.push_back(origin);
  }
}

std::string describe(const Origins& origins) {
  if (origins.empty()) return "a conversion of an input or output";
  constexpr std::size_t most = 4;
  const auto shown = std::span(origins).first(std::min(origins.size(), most));
  const std::string list = join(shown, ", ", [](const auto& origin) {
    return fmt::format("{} ({})", quote(origin->name), origin->op_type);
  });
  return fmt::format("node{} {}{}", origins.size() > 1 ? "s" : "", list,
                     origins.size() > most ? ", ..." : "");
}

Value Graph::add_value(Type type, const Node* producer) {
  const Value value{static_cast<std::uint32_t>(types_.size())};
  for (std::int64_t axis = 0; axis < type.rank(); ++axis) {
    Size& size = type.shape[axis];
    if (!size.symbol() && !can_compute(size)) size = Size::fresh();
    if (const auto symbol = size.symbol()) sources_.try_emplace(*symbol, SymbolSource{value, axis});
  }
  for (std::optional<Size>& element : type.elements) {
    if (element && !can_compute(*element)) element.reset();
  }
  types_.push_back(std::move(type));
  producers_.push_back(producer);
  return value;
}

Value Graph::add_input(std::string name, DType dtype, Shape shape) {
  const bool plain =
      std::ranges::all_of(shape, [](const Size& size) { return size.is_nonnegative(); });
  if (!plain || shape.size() > max_rank)
    fail("input {} cannot have the shape {}", quote(name), to_string(shape));
  inputs_.push_back({std::move(name), add_value({dtype, std::move(shape)}, nullptr)});
  return inputs_.back().value;
}

Value Graph::add_constant(const Tensor& tensor) {
  require(tensor.shape().size() <= max_rank, "a constant has {} axes; the limit is {}",
          tensor.shape().size(), max_rank);
  return add_value(Type::of(tensor), nullptr);
}

const Node& Graph::add_node(Op op, Attributes attributes, Values inputs, Origins origins) {
  Types results = infer(call(op, attributes, inputs));
  return add_node(op, std::move(attributes), std::move(inputs), std::move(origins),
                  std::move(results));
}

const Node& Graph::add_node(Op op, Attributes attributes, Values inputs, Origins origins,
                            Types results) {
  Node& node = nodes_.emplace_back(
      Node{op, std::move(attributes), std::move(inputs), {}, std::move(origins)});
  for (Type& type : results) node.outputs.push_back(add_value(std::move(type), &node));
  return node;
}

void Graph::add_output(std::string name, Value value) {
  require(value.id < types_.size(), "output {} is the undefined value {}", quote(name), value.id);
  outputs_.push_back({std::move(name), value});
}

Call Graph::call(Op op, const Attributes& attributes, const Values& inputs) const {
  Call call{op, attributes, {}};
  call.inputs.reserve(inputs.size());
  for (const Value input : inputs) {
    require(input.id < types_.size(), "value {} is used before it is defined", input.id);
    call.inputs.push_back(&type(input));
  }
  return call;
}

const SymbolSource& Graph::source(Size::SymbolId symbol) const {
  const auto found = sources_.find(symbol);
  require(found != sources_.end(), "a size is too complicated to compute");
  return found->second;
}

bool Graph::can_compute(const Size& size) const {
  return size.is_number() ||
         size.all_symbols([&](Size::SymbolId symbol) { return sources_.contains(symbol); });
}

}  // namespace tenon::ir

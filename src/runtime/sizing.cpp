#include "runtime/sizing.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace tenon::runtime {
namespace {

/// Passes and kernels rely on the symbolic sizes, so a run in which one is untrue must not start.
class Agreement {
 public:
  void check(const ir::Shape& symbolic, const ir::Shape& actual) {
    if (!std::ranges::equal(symbolic, actual, [&](const ir::Size& size, const ir::Size& number) {
          return agrees(size, number);
        })) {
      fail("the result has shape {}, but the engine was built on its being {}", to_string(actual),
           to_string(symbolic));
    }
  }

 private:
  bool agrees(const ir::Size& size, const ir::Size& number) {
    if (size.is_number()) return size == number;
    if (const auto symbol = size.symbol();
        symbol && positions_.try_emplace(*symbol, std::ssize(numbers_)).second)
      numbers_.push_back(number);
    program_.clear();
    size.encode([&](ir::Size::SymbolId symbol) { return positions_.at(symbol); }, program_);
    return ir::Size::decode(program_, numbers_).front() == number;
  }

  std::unordered_map<ir::Size::SymbolId, std::int64_t> positions_;
  ir::Shape numbers_;
  Dims program_;
};

}  // namespace

Sizing::Sizing(const ir::Graph& graph, const ir::Placement& placement, const ir::Types& inputs,
               std::span<const ir::Value> twins)
    : graph_(graph), types_(std::make_shared<Types>()) {
  std::vector<const ir::Type*>& types = types_->by_value;
  types.reserve(graph.value_count());
  for (std::uint32_t id = 0; id < graph.value_count(); ++id) types.push_back(&graph.type({id}));
  Agreement agreement;
  const auto set = [&](ir::Value value, ir::Type type) {
    agreement.check(graph.shape(value), type.shape);
    types[value.id] = &types_->made.emplace_back(std::move(type));
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) set(graph.inputs()[i].value, inputs[i]);
  for (const ir::Node& node : graph.nodes()) {
    if (!twins.empty() && twins[node.output().id] != node.output()) {
      for (const ir::Value output : node.outputs) types[output.id] = types[twins[output.id].id];
      continue;
    }
    with_context([&] { return describe(node.origins); },
                 [&] {
                   const ir::Call numbers = call(node);
                   ir::Types results = infer(numbers);
                   if (placement.is_planned(node))
                     std::ranges::transform(evaluate(numbers, results), results.begin(),
                                            ir::Type::of);
                   for (std::size_t i = 0; i < results.size(); ++i)
                     set(node.outputs[i], std::move(results[i]));
                 });
  }
}

ir::Call Sizing::call(const ir::Node& node) const {
  ir::Call call{node.op, node.attributes, {}};
  call.inputs.reserve(node.inputs.size());
  for (const ir::Value input : node.inputs) call.inputs.push_back(&type(input));
  return call;
}

}  // namespace tenon::runtime

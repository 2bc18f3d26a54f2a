#include "runtime/sizing.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/error.h"
#include "ir/twins.h"
#include "runtime/sizing/integer_program.h"

namespace tenon::runtime {

/// Passes and kernels rely on the symbolic sizes, so a run in which one is untrue must not start.
class Agreement {
 public:
  /// What one axis must be: a number, or else one of the numbers that a run collects.
  struct Axis {
    std::size_t position = 0;
    /// Whether it is the first to have that size. A lone symbol then takes it, and any other size
    /// is computed by `program`.
    bool is_first = false;
    Dims program = {};
  };

  /// Shapes are to be checked in the order in which they are added.
  std::vector<Axis> add(const ir::Shape& shape) {
    std::vector<Axis> axes;
    for (const ir::Size& size : shape) axes.push_back(size.is_number() ? Axis() : add(size));
    return axes;
  }

  static void check(std::span<const Axis> axes, const ir::Shape& symbolic, const ir::Shape& actual,
                    ir::Shape& numbers) {
    bool agrees = symbolic.size() == actual.size();
    for (std::size_t i = 0; agrees && i < axes.size(); ++i) {
      const auto& [position, is_first, program] = axes[i];
      if (is_first)
        numbers.push_back(program.empty() ? actual[i] : ir::Size::decode(program, numbers).front());
      agrees = actual[i] == (symbolic[i].is_number() ? symbolic[i] : numbers[position]);
    }
    if (!agrees)
      fail("the result has shape {}, but the engine was built on its being {}", to_string(actual),
           to_string(symbolic));
  }

 private:
  Axis add(const ir::Size& size) {
    std::string signature;
    ir::append_signature({size}, signature);
    const auto [entry, is_first] = positions_.try_emplace(signature, positions_.size());
    Axis axis{entry->second, is_first};
    if (const auto symbol = size.symbol())
      symbols_[*symbol] = static_cast<std::int64_t>(axis.position);
    else if (is_first)
      size.encode([&](ir::Size::SymbolId each) { return symbols_.at(each); }, axis.program);
    return axis;
  }

  std::map<std::string, std::size_t> positions_;
  std::unordered_map<ir::Size::SymbolId, std::int64_t> symbols_;
};

namespace {

/// Whether the node's operands are proved to broadcast, so that its rule cannot fail.
bool always_fits(const ir::Graph& graph, const ir::Node& node) {
  const ir::Shape& result = graph.shape(node.output());
  return is_elementwise(node.op) && std::ranges::all_of(node.inputs, [&](ir::Value input) {
           const ir::Shape& shape = graph.shape(input);
           return std::equal(
               shape.rbegin(), shape.rend(), result.rbegin(),
               [](const ir::Size& own, const ir::Size& whole) { return own == 1 || own == whole; });
         });
}

/// Gives a list of sizes its tensor, at the end of `memory`, which must have the capacity.
void fill_value(ir::Type& type, const std::shared_ptr<Dims>& memory) {
  const std::size_t first = memory->size();
  for (const std::optional<ir::Size>& size : type.elements)
    memory->push_back(size.value().number());
  type.value.emplace(DType::int64, type.dims(), memory->data() + first, memory);
}

}  // namespace

/// What is to be done for each sizing, in order.
class Sizer::Script {
 public:
  Script(const ir::Graph& graph, const ir::Placement& placement)
      : graph_(graph), places_(graph.value_count(), Sizing::fixed), integers_(graph) {
    for (const ir::Port& port : graph.inputs())
      inputs_.push_back(add_result(port.value, placement.needed[port.value.id]));
    const ir::Values twins = ir::find_twins(graph, placement);
    for (const ir::Node& node : graph.nodes()) {
      if (placement.is_planned(node)) {
        add_arithmetic(node);
      } else if (twins[node.output().id] == node.output()) {
        add_rule(node);
      } else {
        for (const ir::Value output : node.outputs)
          places_[output.id] = places_[twins[output.id].id];
      }
    }
    for (const ir::Port& port : graph.outputs()) expose(port.value);
  }

  Sizing run(ir::Types inputs) const {
    Run run{{graph_, places_, type_count_}, integers_.registers(), std::make_shared<Dims>()};
    run.elements->reserve(element_count_);
    for (std::size_t i = 0; i < inputs.size(); ++i) take(inputs_.at(i), std::move(inputs[i]), run);
    for (const Task& task : tasks_)
      with_context([&] { return describe(task.node->origins); }, [&] { perform(task, run); });
    return run.sizing;
  }

 private:
  struct Result {
    ir::Value value;
    std::vector<Agreement::Axis> axes;
    /// Takes its elements.
    std::span<const std::int64_t> registers = {};
  };

  struct Task {
    /// `expose` makes a tensor of the registers that hold the node's result. `look_up` takes the
    /// elements from the type rule, which is all that a `sizes` node needs.
    enum class Kind { infer, evaluate, look_up, compute, expose };

    Kind kind;
    const ir::Node* node;
    std::vector<Result> results = {};
    IntegerProgram::Piece piece = {};
  };

  struct Run {
    Sizing sizing;
    Dims registers;
    /// Of the tensors that fill_value() makes.
    std::shared_ptr<Dims> elements;
    ir::Shape numbers = {};
  };

  std::string signature_of(ir::Value value) const {
    std::string signature(name_of(graph_.dtype(value)));
    ir::append_signature(graph_.shape(value), signature);
    return signature;
  }

  Result add_result(ir::Value value, bool has_elements) {
    Result result{value, agreement_.add(graph_.shape(value))};
    if (has_elements) {
      places_[value.id] = type_count_++;
      integers_.add_input(value);
      result.registers = integers_.registers_of(value);
    } else if (!is_static(graph_.shape(value)) || !graph_.type(value).elements.empty()) {
      places_[value.id] = type_count_++;
      by_type_.try_emplace(signature_of(value), places_[value.id]);
    }
    return result;
  }

  /// Called for all that is read outside the integer program.
  void expose(ir::Value value) {
    if (places_[value.id] != Sizing::fixed || graph_.is_constant(value) ||
        integers_.registers_of(value).empty())
      return;
    places_[value.id] = type_count_++;
    element_count_ += graph_.type(value).count().number();
    tasks_.push_back({Task::Kind::expose, graph_.producer(value)});
  }

  void add_task(Task::Kind kind, const ir::Node& node) {
    Task task{kind, &node};
    for (const ir::Value output : node.outputs)
      task.results.push_back(add_result(output, kind != Task::Kind::infer));
    tasks_.push_back(std::move(task));
  }

  void add_arithmetic(const ir::Node& node) {
    if (const std::optional<IntegerProgram::Piece> piece = integers_.add_node(node)) {
      if (piece->end > piece->first) tasks_.push_back({Task::Kind::compute, &node, {}, *piece});
      return;
    }
    for (const ir::Value input : node.inputs) expose(input);
    if (node.op == ir::Op::sizes) element_count_ += graph_.type(node.output()).count().number();
    add_task(node.op == ir::Op::sizes ? Task::Kind::look_up : Task::Kind::evaluate, node);
  }

  void add_rule(const ir::Node& node) {
    for (const ir::Value input : node.inputs) expose(input);
    const auto is_fixed = [&](ir::Value input) { return places_[input.id] == Sizing::fixed; };
    const auto is_plain = [&](ir::Value output) {
      return is_static(graph_.shape(output)) && graph_.type(output).elements.empty();
    };
    if (std::ranges::all_of(node.inputs, is_fixed) && std::ranges::all_of(node.outputs, is_plain))
      return;
    const auto same = by_type_.find(signature_of(node.output()));
    if (same != by_type_.end() && always_fits(graph_, node))
      places_[node.output().id] = same->second;
    else
      add_task(Task::Kind::infer, node);
  }

  void take(const Result& result, ir::Type&& type, Run& run) const {
    Agreement::check(result.axes, graph_.shape(result.value), type.shape, run.numbers);
    for (std::size_t i = 0; i < result.registers.size(); ++i)
      run.registers[result.registers[i]] = type.value.value().data<std::int64_t>()[i];
    // Other values may share the type.
    if (!type.value) type.elements.clear();
    if (const std::uint32_t place = places_[result.value.id]; place != Sizing::fixed)
      (*run.sizing.types_)[place] = std::move(type);
  }

  void perform(const Task& task, Run& run) const {
    if (task.kind == Task::Kind::compute) return integers_.run(task.piece, run.registers);
    if (task.kind == Task::Kind::expose) {
      const ir::Value value = task.node->output();
      ir::Type& type = (*run.sizing.types_)[places_[value.id]];
      type = {DType::int64, graph_.shape(value)};
      const std::span<const std::int64_t> registers = integers_.registers_of(value);
      type.elements.reserve(registers.size());
      for (const std::int64_t index : registers) type.elements.emplace_back(run.registers[index]);
      fill_value(type, run.elements);
      return;
    }
    const ir::Call call = run.sizing.call(*task.node);
    ir::Types types = infer(call);
    if (task.kind == Task::Kind::look_up) fill_value(types.front(), run.elements);
    if (task.kind == Task::Kind::evaluate)
      std::ranges::transform(evaluate(call, types), types.begin(), ir::Type::of);
    for (std::size_t i = 0; i < types.size(); ++i) take(task.results[i], std::move(types[i]), run);
  }

  const ir::Graph& graph_;
  std::vector<std::uint32_t> places_;
  std::uint32_t type_count_ = 0;
  std::size_t element_count_ = 0;
  /// The first place of each type that has no elements.
  std::map<std::string, std::uint32_t> by_type_;
  Agreement agreement_;
  IntegerProgram integers_;
  std::vector<Result> inputs_;
  std::vector<Task> tasks_;
};

Sizer::Sizer(const ir::Graph& graph, const ir::Placement& placement)
    : script_(std::make_unique<const Script>(graph, placement)) {}

Sizer::~Sizer() = default;

Sizing Sizer::size(ir::Types inputs) const { return script_->run(std::move(inputs)); }

ir::Call Sizing::call(const ir::Node& node) const {
  ir::Call call{node.op, node.attributes, {}};
  call.inputs.reserve(node.inputs.size());
  for (const ir::Value input : node.inputs) call.inputs.push_back(&type(input));
  return call;
}

}  // namespace tenon::runtime

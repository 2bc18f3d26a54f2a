#include "runtime/stages.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "ir/placement.h"
#include "runtime/state/prelude.h"

namespace tenon::runtime {
namespace {

using ir::Node;
using ir::Value;

class Splitter {
 public:
  explicit Splitter(const ir::Graph& graph)
      : graph_(graph),
        placement_(ir::place(graph)),
        prelude_(find_prelude(graph, placement_)),
        levels_(graph.value_count()) {
    for (const Node& node : graph.nodes()) assign_level(node);
  }

  std::vector<Stage> split() {
    const std::size_t levels = levels_.empty() ? 1 : *std::ranges::max_element(levels_) + 1;
    std::vector<std::set<std::uint32_t>> results(levels);
    for (const ir::Port& port : graph_.outputs())
      results[levels_[port.value.id]].insert(port.value.id);
    std::vector<Stage> stages;
    const auto add = [&](Stage stage) {
      for (const Value input : stage.inputs) {
        if (graph_.producer(input) != nullptr) results[levels_[input.id]].insert(input.id);
      }
      stages.push_back(std::move(stage));
    };
    std::ranges::stable_sort(controls_, {},
                             [&](const Node* node) { return levels_[node->output().id]; });
    for (std::size_t level = levels; level-- > 0;) {
      if (level % 2 == 0 && !results[level].empty()) add(extract(level, results[level]));
      for (; !controls_.empty() && levels_[controls_.back()->output().id] == level;
           controls_.pop_back())
        add(control_stage(*controls_.back()));
    }
    std::ranges::reverse(stages);
    return stages;
  }

 private:
  /// Control flow takes the odd levels, and all else the even ones.
  void assign_level(const Node& node) {
    std::size_t level = prelude_.is_later[node.output().id] ? 1 : 0;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      const ir::Use use = ir::use_of(node.op, i);
      const bool on_host =
          use == ir::Use::host || (use == ir::Use::data && placement_.is_planned(node));
      const bool fetched =
          on_host && graph_.producer(input) != nullptr && !placement_.planned[input.id];
      level = std::max(level, levels_[input.id] + (fetched ? 1 : 0));
    }
    if (is_control(node.op)) controls_.push_back(&node);
    if ((level % 2 == 1) != is_control(node.op)) ++level;
    for (const Value output : node.outputs) levels_[output.id] = level;
  }

  /// What decides a branch or a loop is often shape arithmetic, which then stays on the host.
  Stage control_stage(const Node& node) const {
    Stage stage{{}, node.inputs, node.outputs, &node};
    if (node.op != ir::Op::branch && node.op != ir::Op::loop) return stage;
    const auto rest = node.inputs.begin() + (node.op == ir::Op::loop ? 2 : 1);
    stage.decider = std::make_shared<const HostGraph>(
        graph_, ir::Values(node.inputs.begin(), rest),
        [&](const Node& source) { return placement_.is_planned(source); });
    stage.inputs.assign(rest, node.inputs.end());
    std::ranges::copy(stage.decider->inputs(), std::back_inserter(stage.inputs));
    return stage;
  }

  /// Shape arithmetic is repeated in each stage that needs it, which keeps its sizes symbolic.
  bool is_computed_in(std::size_t level, Value value) const {
    return graph_.producer(value) != nullptr &&
           (levels_[value.id] == level ||
            (placement_.planned[value.id] && !prelude_.is_handed_on[value.id]));
  }

  std::set<std::uint32_t> ancestors(std::size_t level,
                                    const std::set<std::uint32_t>& results) const {
    std::set<std::uint32_t> found = results;
    std::vector<std::uint32_t> pending(results.begin(), results.end());
    while (!pending.empty()) {
      const Value value{pending.back()};
      pending.pop_back();
      if (!is_computed_in(level, value)) continue;
      for (const Value input : graph_.producer(value)->inputs) {
        if (found.insert(input.id).second) pending.push_back(input.id);
      }
    }
    return found;
  }

  /// An input's sizes must be lone symbols. Equal expressions get one symbol.
  static ir::Shape renamed(ir::Shape shape, std::vector<std::pair<ir::Size, ir::Size>>& names) {
    for (ir::Size& size : shape) {
      if (size.is_number() || size.symbol()) continue;
      const auto found = std::ranges::find(names, size, &std::pair<ir::Size, ir::Size>::first);
      size =
          found != names.end() ? found->second : names.emplace_back(size, ir::Size::fresh()).second;
    }
    return shape;
  }

  Stage extract(std::size_t level, const std::set<std::uint32_t>& results) const {
    Stage stage;
    std::unordered_map<std::uint32_t, Value> moved;
    std::vector<std::pair<ir::Size, ir::Size>> names;
    for (const std::uint32_t id : ancestors(level, results)) {
      const ir::Type& type = graph_.type({id});
      if (type.value) {
        moved[id] = stage.graph.add_constant(*type.value);
      } else if (!is_computed_in(level, {id})) {
        moved[id] = stage.graph.add_input(boundary_name(graph_, {id}), type.dtype,
                                          renamed(type.shape, names));
        stage.inputs.push_back({id});
      } else if (!moved.contains(id)) {
        const Node& node = *graph_.producer({id});
        ir::Values inputs;
        for (const Value input : node.inputs) inputs.push_back(moved.at(input.id));
        const Node& copy = stage.graph.add_node(node.op, node.attributes, inputs, node.origins);
        for (std::size_t i = 0; i < node.outputs.size(); ++i)
          moved[node.outputs[i].id] = copy.outputs[i];
      }
    }
    for (const std::uint32_t id : results) {
      stage.graph.add_output(boundary_name(graph_, {id}), moved.at(id));
      stage.outputs.push_back({id});
    }
    return stage;
  }

  const ir::Graph& graph_;
  ir::Placement placement_;
  Prelude prelude_;
  std::vector<std::size_t> levels_;
  std::vector<const Node*> controls_;
};

}  // namespace

std::string boundary_name(const ir::Graph& graph, Value value) {
  std::vector<ir::Port> ports = graph.inputs();
  ports.insert(ports.end(), graph.outputs().begin(), graph.outputs().end());
  const auto port = std::ranges::find(ports, value, &ir::Port::value);
  if (port != ports.end() && std::ranges::count(ports, port->name, &ir::Port::name) == 1)
    return port->name;
  std::string name = "%%" + std::to_string(value.id);
  while (std::ranges::count(ports, name, &ir::Port::name) > 0) name.insert(0, "%");
  return name;
}

std::vector<Stage> split_into_stages(const ir::Graph& graph) { return Splitter(graph).split(); }

}  // namespace tenon::runtime

#include "passes/state/keep_state.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "passes/rewriter.h"
#include "passes/state/caches.h"
#include "passes/state/state_writer.h"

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

bool is_given_elsewhere(const Graph& graph, const StatePorts& ports, const Size& size) {
  return size.is_number() || std::ranges::any_of(graph.inputs(), [&](const ir::Port& port) {
           return !ports.contains(port.name) &&
                  std::ranges::count(graph.shape(port.value), size) > 0;
         });
}

std::vector<StatePlan> plan_state(const Graph& graph, const StatePorts& ports,
                                  std::int64_t capacity) {
  const std::vector<int> uses = count_uses(graph);
  const std::vector<ir::Port>& outputs = graph.outputs();
  std::vector<StatePlan> plans;
  std::vector<std::optional<Cache>> caches;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    const auto& [name, input] = graph.inputs()[i];
    if (!ports.contains(name)) continue;
    const auto output = std::ranges::find(outputs, ports.at(name), &ir::Port::name);
    StatePlan& plan =
        plans.emplace_back(StatePlan{i, static_cast<std::size_t>(output - outputs.begin())});
    const std::optional<Cache> cache =
        caches.emplace_back(find_cache(graph, uses, input, output->value));
    if (!cache || (cache->grows && capacity == 0)) continue;
    plan.axis = cache->axis;
    plan.dtype = cache->dtype;
    if (capacity > 0 &&
        (cache->grows || !is_given_elsewhere(graph, ports, graph.shape(input)[cache->axis])))
      plan.size = capacity;
    const auto is_alike = [&cache](const std::optional<Cache>& other) {
      return other && other->grows && other->lengths == cache->lengths &&
             other->given_lengths == cache->given_lengths;
    };
    if (cache->grows) plan.leader = std::ranges::find_if(caches, is_alike) - caches.begin();
  }
  return plans;
}

void adapt_hint(const std::string& name, const StatePlan& plan, bool leads, ShapeHints& hints) {
  if (!plan.size || !hints.contains(name)) return;
  ShapeRange& range = hints[name];
  const std::int64_t axis = plan.axis.value();
  // The hints of a refitted engine give the capacity, and no longer the length.
  if (leads && range.min[axis] != *plan.size)
    hints[length_name(name)] = {{range.min[axis], 0}, {range.opt[axis], 0}, {range.max[axis], 0}};
  range.min[axis] = range.opt[axis] = range.max[axis] = *plan.size;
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
  for (std::size_t i = 0; i < plans.size(); ++i) {
    const std::string& input = graph.inputs()[plans[i].input].name;
    adapt_hint(input, plans[i], plans[i].leader == i, hints);
    if (plans[i].leader == i) ports[length_name(input)] = length_name(ports.at(input));
  }
  graph = write_state(graph, plans);
  try {
    if (twin) twin = write_state(*twin, plans);
  } catch (const Error& error) {
    log(Severity::info, fmt::format("axes of one name will have to be equal: {}", error.what()));
    twin.reset();
  }
}

}  // namespace tenon::passes

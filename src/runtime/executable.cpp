#include "runtime/executable.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ir/builder.h"
#include "ir/primitives/control.h"
#include "ir/state/update.h"
#include "runtime/control/loop_form.h"
#include "runtime/stages.h"

namespace tenon::runtime {
namespace {

/// Images are often given with their channels at the wrong end, or without a batch axis.
std::string layout_advice(const ir::Shape& expected, const Dims& given) {
  const auto fits = [&](const Dims& shape) {
    return std::ranges::equal(expected, shape, ir::may_equal);
  };
  Dims shape = given;
  const bool lacks_batch = shape.size() + 1 == expected.size();
  if (lacks_batch) shape.insert(shape.begin(), 1);
  if (fits(shape)) return lacks_batch ? "; it seems to lack the batch axis" : "";
  if (shape.size() < 4) return "";
  for (const bool to_front : {true, false}) {
    Dims order = ir::all_axes(std::ssize(shape));
    std::rotate(order.begin() + 1, to_front ? order.end() - 1 : order.begin() + 2, order.end());
    Dims moved;
    for (const std::int64_t axis : order) moved.push_back(shape[axis]);
    if (!fits(moved)) continue;
    return fmt::format("; it seems to be {} where the model takes {}, so {}transpose it by {}",
                       to_front ? "NHWC" : "NCHW", to_front ? "NCHW" : "NHWC",
                       lacks_batch ? "add a batch axis and " : "", tenon::to_string(order));
  }
  return "";
}

/// Describes the first two axes that have one symbol and two sizes, if there are any.
std::string unequal_axes(const ir::Graph& graph, std::span<const Tensor> inputs) {
  const std::vector<ir::Port>& ports = graph.inputs();
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const ir::Shape& shape = graph.shape(ports[i].value);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto symbol = shape[axis].symbol();
      if (!symbol) continue;
      const ir::SymbolSource& source = graph.source(*symbol);
      const std::size_t first =
          std::ranges::find(ports, source.value, &ir::Port::value) - ports.begin();
      if (inputs[first].shape()[source.axis] == inputs[i].shape()[axis]) continue;
      return fmt::format("the size {} is {} in input {} (axis {}), but {} in input {} (axis {})",
                         quote(shape[axis].name()), inputs[first].shape()[source.axis],
                         quote(ports[first].name), source.axis, inputs[i].shape()[axis],
                         quote(ports[i].name), axis);
    }
  }
  return "";
}

std::vector<std::optional<std::size_t>> find_updated_inputs(const ir::Graph& graph) {
  std::vector<std::optional<std::size_t>> found(graph.outputs().size());
  for (std::size_t output = 0; output < found.size(); ++output) {
    for (std::size_t input = 0; input < graph.inputs().size(); ++input) {
      if (update_in_place(graph, graph.inputs()[input].value, graph.outputs()[output].value))
        found[output] = input;
    }
  }
  return found;
}

}  // namespace

Executable::Executable(std::shared_ptr<const ir::Graph> whole, Precision precision,
                       ShapeHints shape_hints, Tuning choices, std::shared_ptr<Backend> device,
                       std::shared_ptr<const ir::Graph> general_graph)
    : backend(std::move(device)),
      graph(std::move(whole)),
      hints(std::move(shape_hints)),
      tuning(std::move(choices)),
      updated_inputs(find_updated_inputs(*graph)),
      precision_(precision),
      general_graph_(std::move(general_graph)) {
  for (runtime::Stage& stage : split_into_stages(*graph)) {
    if (stage.control != nullptr) {
      stages.push_back(
          {nullptr, {}, std::move(stage.inputs), std::move(stage.outputs), stage.control});
      Stage& added = stages.back();
      added.decider = std::move(stage.decider);
      if (stage.control->op == ir::Op::loop)
        added.loop = std::make_shared<const LoopForm>(*stage.control);
      for (const auto& [name, body] : ir::bodies_of(stage.control->attributes)) {
        added.bodies[name] = std::make_shared<const Executable>(
            added.loop ? added.loop->body : body, precision, ShapeHints(), Tuning(), backend);
      }
      continue;
    }
    std::unique_ptr<Program> program = backend->compile(stage.graph, precision);
    ir::Placement placement = ir::place(program->graph());
    stages.push_back({std::move(program), std::move(placement), std::move(stage.inputs),
                      std::move(stage.outputs)});
    stages.back().sizer =
        std::make_unique<const Sizer>(stages.back().program->graph(), stages.back().placement);
  }
}

std::string Executable::check_inputs(std::span<const Tensor> inputs) const {
  const std::vector<ir::Port>& ports = graph->inputs();
  require(inputs.size() == ports.size(), "the engine takes {} inputs, but {} were given",
          ports.size(), inputs.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const ir::Type& expected = graph->type(ports[i].value);
    const Tensor& given = inputs[i];
    if (given.dtype() != expected.dtype ||
        !std::ranges::equal(expected.shape, given.shape(), ir::may_equal)) {
      fail("input {} must be {}, but is {}{}{}", quote(ports[i].name), to_string(expected),
           name_of(given.dtype()), tenon::to_string(given.shape()),
           layout_advice(expected.shape, given.shape()));
    }
  }
  std::string difference = unequal_axes(*graph, inputs);
  require(difference.empty() || general_graph_ != nullptr, "{}", difference);
  return difference;
}

const Executable& Executable::general() const {
  const std::lock_guard lock(mutex_);
  mutex_.take_abandoned();  // The pointer is set last, so it is null or whole.
  if (general_ == nullptr)
    general_ =
        std::make_unique<const Executable>(general_graph_, precision_, hints, tuning, backend);
  return *general_;
}

bool Executable::is_within_hints(std::span<const Tensor> inputs) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Port& port = graph->inputs()[i];
    const auto hint = hints.find(port.name);
    if (hint == hints.end()
            ? !is_static(graph->shape(port.value))
            : !std::ranges::equal(hint->second.min, inputs[i].shape(), std::less_equal()) ||
                  !std::ranges::equal(inputs[i].shape(), hint->second.max, std::less_equal())) {
      return false;
    }
  }
  return !hints.empty();
}

}  // namespace tenon::runtime

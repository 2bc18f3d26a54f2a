#include "tenon/bounds.h"

#include "api/state.h"
#include "base/elements.h"
#include "base/text.h"
#include "ir/bounds/bounds.h"

namespace tenon {
namespace {

ir::Bounds input_bounds(const TensorInfo& input, const Tensor& least, const Tensor& most) {
  const auto fits = [&](const Tensor& tensor) {
    return tensor.dtype() == input.dtype && tensor.device() == cpu_device &&
           std::ranges::equal(input.shape, tensor.shape(),
                              [](auto own, auto given) { return own < 0 || own == given; });
  };
  require(fits(least) && fits(most) &&
              std::ranges::equal(least.shape(), most.shape(), std::less_equal()),
          "input {} is {}{}, so it cannot range from {}{} to {}{} on the host", quote(input.name),
          name_of(input.dtype), to_string(input.shape), name_of(least.dtype()),
          to_string(least.shape()), name_of(most.dtype()), to_string(most.shape()));
  ir::Bounds bounds;
  for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
    bounds.shape.push_back(
        hull(ir::Interval::of(least.shape()[axis]), ir::Interval::of(most.shape()[axis])));
  }
  if (least.data() == nullptr || most.data() == nullptr || least.shape() != most.shape() ||
      least.size() == 0)
    return bounds;
  const std::vector<double> lows = elements_of<double>(least);
  const std::vector<double> highs = elements_of<double>(most);
  bounds.elements.resize(lows.size());
  for (std::size_t i = 0; i < lows.size(); ++i)
    bounds.elements[i] = hull(ir::Interval::of(lows[i]), ir::Interval::of(highs[i]));
  return bounds;
}

std::optional<std::int64_t> upper_end(const ir::Interval& interval) {
  if (!interval.is_finite()) return std::nullopt;
  return static_cast<std::int64_t>(interval.most);
}

}  // namespace

std::vector<OutputBounds> output_bounds(const Engine& engine, std::span<const Tensor> least,
                                        std::span<const Tensor> most) {
  return guarded({}, [&] {
    require(engine.state_ports().empty(), "the outputs of an engine with state have no bounds");
    const std::size_t count = engine.inputs().size();
    require(least.size() == count && most.size() == count,
            "the engine has {} inputs, but {} and {} were given", count, least.size(), most.size());
    std::vector<ir::Bounds> inputs;
    for (std::size_t i = 0; i < count; ++i)
      inputs.push_back(input_bounds(engine.inputs()[i], least[i], most[i]));
    const ir::Graph& graph = *engine.state().contents.graph;
    const std::vector<ir::Bounds> all = ir::find_bounds(graph, inputs);
    std::vector<OutputBounds> outputs;
    for (const ir::Port& port : graph.outputs()) {
      const ir::Bounds& bounds = all[port.value.id];
      Dims shape;
      for (const ir::Interval& size : bounds.shape) shape.push_back(upper_end(size).value_or(-1));
      const std::optional<Tensor> value = ir::only_value(graph.type(port.value), bounds);
      const bool is_small = value && value->size() <= ir::max_shape_elements;
      outputs.push_back({shape, upper_end(bounds.count),
                         is_small ? std::optional(owned_copy(*value)) : std::nullopt});
    }
    return outputs;
  });
}

}  // namespace tenon

#include "api/optimize.h"

#include <algorithm>
#include <set>

#include "api/calibration/sites.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "ir/shared_weights.h"
#include "onnx/labels.h"
#include "onnx/lower.h"
#include "onnx/schedule.h"
#include "passes/passes.h"
#include "passes/state/keep_state.h"

namespace tenon {
namespace {

/// The IR knows a node only by its own name, so those within a named one are added.
std::set<std::string> exempt_origins(const onnx::Model& model,
                                     const std::vector<std::string>& names) {
  if (names.empty()) return {};
  const std::set<std::string> wanted(names.begin(), names.end());
  std::vector<const onnx::Node*> outermost;
  for (const onnx::Node& node : model.nodes) outermost.push_back(&node);
  std::vector<const onnx::Node*> named = with_inner_nodes(model, outermost);
  std::erase_if(named, [&](const onnx::Node* node) {
    return !wanted.contains(origin_of(*node).front()->name);
  });
  std::set<std::string> exempt;
  for (const onnx::Node* node : with_inner_nodes(model, named))
    exempt.insert(origin_of(*node).front()->name);
  return exempt;
}

DType storage_of(Precision precision) {
  if (precision == Precision::fp16 || quantized_dtype(precision)) return DType::float16;
  return precision == Precision::bf16 ? DType::bfloat16 : DType::float32;
}

/// Exporters give one name to axes that are usually equal, and knowing that makes a faster graph.
/// But nothing holds a caller to it, so `general` gets a second graph that does not rely on it.
onnx::Lowered lower_with_general_graph(const onnx::Model& model, const BuildOptions& options,
                                       std::optional<ir::Graph>& general) {
  if (options.equal_named_axes || !has_shared_labels(model))
    return onnx::lower(model, model.outputs, options.progress, options.shapes);
  const ir::SharedWeights shared;
  onnx::Lowered lowered = onnx::lower(model, model.outputs, options.progress, options.shapes);
  try {
    ir::Graph graph = onnx::lower(without_labels(model), model.outputs, {}, options.shapes).graph;
    if (engine::have_same_ports(lowered.graph, graph)) general = std::move(graph);
  } catch (const Error& error) {
    log(Severity::info, fmt::format("axes of one name will have to be equal: {}", error.what()));
  }
  return lowered;
}

std::map<std::string, std::vector<std::string>> output_axis_names(const onnx::Model& model) {
  std::map<std::string, std::vector<std::string>> names;
  for (const auto& [output, labels] : model.output_labels) {
    if (std::ranges::count(model.outputs, output) == 0) continue;
    const onnx::Input port{output, DType::float32, Dims(labels.size(), -1), labels};
    for (std::size_t axis = 0; axis < labels.size(); ++axis)
      names[output].push_back(label_of(port, axis));
  }
  return names;
}

}  // namespace

onnx::Model with_hinted_ranks(onnx::Model model, const ShapeHints& hints) {
  for (onnx::Input& input : model.inputs) {
    if (!input.shape && input.form == Form::tensor && hints.contains(input.name))
      input.shape = Dims(hints.at(input.name).opt.size(), -1);
  }
  return model;
}

void check_node_names(const onnx::Model& model, const std::vector<std::string>& names) {
  const std::set<std::string> found = exempt_origins(model, names);
  for (const std::string& name : names) {
    require(found.contains(name),
            "there is no node {} to keep in float32; a node without a name goes by that of its "
            "first output",
            quote(name));
  }
}

engine::Contents optimize_model(onnx::Model model, const BuildOptions& options) {
  name_of(options.precision);
  require(options.capacity >= 0, "the capacity cannot be {}", options.capacity);
  require(options.capacity == 0 || !options.state.empty(),
          "a capacity is for the state, but none is given");
  engine::Contents contents{is_utf8(model.name) ? model.name : "",
                            options.precision,
                            {},
                            options.shapes,
                            options.metadata};
  passes::Storage storage{storage_of(options.precision),
                          exempt_origins(model, options.keep_float32)};
  if (const std::optional<DType> dtype = quantized_dtype(options.precision)) {
    storage.quantized = *dtype;
    storage.operand_ranges = operand_ranges(model, options.ranges);
  }
  require(options.ranges.empty() || quantized_dtype(options.precision),
          "ranges are for the precisions int8 and fp8, not for {}", name_of(options.precision));
  model = with_hinted_ranks(std::move(model), options.shapes);
  contents.metadata.merge(model.metadata);
  contents.axis_names = output_axis_names(model);
  std::optional<ir::Graph> general;
  onnx::Lowered lowered = lower_with_general_graph(model, options, general);
  ir::Graph graph = std::move(lowered.graph);
  for (const auto* ports : {&graph.inputs(), &graph.outputs()}) {
    for (const ir::Port& port : *ports) contents.forms.insert(lowered.forms.extract(port.name));
  }
  model = {};  // Weights that the passes replace can now be freed as they go.
  engine::check_hints(graph, contents.hints);
  contents.state = passes::match_state_ports(graph, options.state);
  contents.capacity = options.capacity;
  graph = passes::optimize(std::move(graph), general, storage, options.progress);
  if (!contents.state.empty())
    passes::keep_state(graph, general, contents.state, contents.capacity, contents.hints);
  contents.graph = std::make_shared<const ir::Graph>(std::move(graph));
  if (general) contents.general_graph = std::make_shared<const ir::Graph>(std::move(*general));
  return contents;
}

}  // namespace tenon

// Refitting is building again: then every pass that looks at a weight's values stays right.
#include "api/engine.h"
#include "api/source.h"
#include "api/state.h"
#include "base/text.h"

namespace tenon {
namespace {

const engine::Source& source_of(const Engine::State& state) {
  if (state.contents.source == nullptr)
    fail("the engine is not refittable; build it again with the option 'refittable'");
  return *state.contents.source;
}

Tensor checked_copy(const std::string& name, const Tensor& given, const TensorMap& own) {
  const auto found = own.find(name);
  if (found == own.end()) {
    std::vector<std::string> names;
    for (const auto& entry : own) names.push_back(entry.first);
    fail("the engine has no weight {}{}", quote(name), suggestion(name, names));
  }
  const Tensor& old = found->second;
  require(given.dtype() == old.dtype() && given.shape() == old.shape(),
          "weight {} must be {}{}, but is {}{}", quote(name), name_of(old.dtype()),
          to_string(old.shape()), name_of(given.dtype()), to_string(given.shape()));
  return with_context(
      [&] { return "weight " + quote(name); },
      [&] { return given.device() == cpu_device ? owned_copy(given) : copy_to_host(given); });
}

/// Integer weights can decide shapes, and callers have sized their buffers by the old ones.
void check_same_ports(const std::vector<TensorInfo>& before, const std::vector<TensorInfo>& after) {
  require(before.size() == after.size(), "the new weights would change the inputs or outputs");
  for (std::size_t index = 0; index < before.size(); ++index) {
    const TensorInfo& old = before[index];
    const TensorInfo& now = after[index];
    require(old.name == now.name && old.dtype == now.dtype && old.shape == now.shape &&
                old.form == now.form,
            "the new weights would change {} from {}{} to {}{}; build a new engine instead",
            quote(old.name), name_of(old.dtype), to_string(old.shape), name_of(now.dtype),
            to_string(now.shape));
    require(old.decides_shapes || !now.decides_shapes,
            "with the new weights, input {} would decide shapes; build a new engine instead",
            quote(old.name));
  }
}

}  // namespace

TensorMap weights_of(const Network& network) {
  return guarded({}, [&] { return named_weights(network.state().model); });
}

bool Engine::is_refittable() const { return state_->contents.source != nullptr; }

const std::vector<TensorInfo>& Engine::weights() const { return state_->weights; }

Ranges Engine::ranges() const { return source_of(*state_).ranges; }

Network Engine::network() const {
  return guarded({}, [&] {
    Network network;
    // The network is new, so nothing is known of its types that an edit would have to forget.
    onnx::Model& model = const_cast<Network::State&>(network.state()).model;
    model = unpack_source(source_of(*state_));
    model.output_labels = state_->contents.axis_names;
    network.set_name(name());
    return network;
  });
}

Engine Engine::refit(const TensorMap& weights, const Ranges& ranges) const {
  return guarded({}, [&] {
    const engine::Source& source = source_of(*state_);
    onnx::Model model = unpack_source(source);
    model.name = name();
    model.output_labels = state_->contents.axis_names;
    const TensorMap own = named_weights(model);
    TensorMap copies;
    for (const auto& [weight, tensor] : weights) copies[weight] = checked_copy(weight, tensor, own);
    replace_weights(model, copies);
    BuildOptions options{precision(), shapes(), {}, metadata(), source.keep_float32, ranges, true};
    options.equal_named_axes = state_->contents.general_graph == nullptr;
    options.state = state_ports();
    options.capacity = capacity();
    std::erase_if(options.shapes,
                  [](const auto& hint) { return hint.first.starts_with(ir::length_prefix); });
    options.ranges.insert(source.ranges.begin(), source.ranges.end());
    const Engine refitted = build_model(std::move(model), options, tuning());
    check_same_ports(inputs(), refitted.inputs());
    check_same_ports(outputs(), refitted.outputs());
    return refitted;
  });
}

}  // namespace tenon

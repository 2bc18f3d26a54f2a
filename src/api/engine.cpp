#include "api/engine.h"

#include <algorithm>

#include "api/calibration/sites.h"
#include "api/devices.h"
#include "api/optimize.h"
#include "api/source.h"
#include "api/state.h"
#include "base/log.h"
#include "base/os/disk_cache.h"
#include "base/os/memory.h"
#include "base/os/pipe.h"
#include "base/text.h"
#include "ir/registry.h"
#include "passes/counts/pad_counts.h"
#include "tenon/tools.h"

namespace tenon {
namespace {

/// An output that the model does not describe still has the names that it takes from the inputs.
std::vector<std::string> axis_names(const engine::Contents& contents, const ir::Port& port) {
  const ir::Shape& shape = contents.graph->shape(port.value);
  const auto declared = contents.axis_names.find(port.name);
  std::vector<std::string> names(shape.size());
  if (declared != contents.axis_names.end() && declared->second.size() == shape.size())
    names = declared->second;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (names[axis].empty() || shape[axis].is_number()) names[axis] = shape[axis].name();
  }
  return names;
}

std::vector<TensorInfo> describe(const engine::Contents& contents,
                                 const std::vector<ir::Port>& ports,
                                 const std::vector<bool>& decides_shapes) {
  const ir::Graph& graph = *contents.graph;
  std::vector<TensorInfo> infos;
  for (const ir::Port& port : ports) {
    infos.push_back(
        {port.name, graph.dtype(port.value), ir::known_dims(graph.shape(port.value)),
         !decides_shapes.empty() && decides_shapes[port.value.id],
         contents.forms.contains(port.name) ? contents.forms.at(port.name) : Form::tensor,
         axis_names(contents, port)});
  }
  return infos;
}

std::vector<TensorInfo> describe_weights(const engine::Source& source) {
  const auto read = [&] { return named_weights(unpack_source(source)); };
  std::vector<TensorInfo> infos;
  for (const auto& [name, tensor] :
       with_context([] { return "the model that the engine keeps is not valid"; }, read))
    infos.push_back({name, tensor.dtype(), tensor.shape()});
  return infos;
}

void hide_state(Engine::State& engine) {
  const engine::Contents& contents = engine.contents;
  engine.state_layout = ir::lay_out_state(*contents.graph, contents.general_graph.get(),
                                          contents.state, contents.capacity, contents.hints);
  for (const auto& [input, output] : contents.state) {
    require(!contents.forms.contains(input) && !contents.forms.contains(output),
            "the state {} is not a plain tensor", quote(input));
    if (!input.starts_with(ir::length_prefix)) engine.state_ports[input] = output;
    engine.inputs.pop_back();
    engine.outputs.pop_back();
  }
}

Engine make_engine(engine::Contents contents) {
  const auto state = std::make_shared<Engine::State>();
  state->contents = std::move(contents);
  const ir::Graph& graph = *state->contents.graph;
  ir::check_operators_are_registered(graph);
  state->inputs = describe(state->contents, graph.inputs(), ir::place(graph).needed);
  state->outputs = describe(state->contents, graph.outputs(), {});
  hide_state(*state);
  if (state->contents.source != nullptr) state->weights = describe_weights(*state->contents.source);
  return Engine(state);
}

/// A CPU plans quickly and has no one to wait for, so it would only lose by work on padding.
std::shared_ptr<const ir::Graph> graph_for(const runtime::Backend& backend,
                                           const std::shared_ptr<const ir::Graph>& graph) {
  if (graph == nullptr || backend.device() == cpu_device || !passes::has_counts(*graph))
    return graph;
  return std::make_shared<const ir::Graph>(passes::pad_counts(*graph));
}

/// The engine's own copy is needed only to plan new shapes, and to be saved.
void leave_weights_to_disk(const engine::Contents& contents) {
  try {
    move_to_disk(contents.file.lock(), DiskCache::for_user("kernels").folder());
  } catch (const Error& error) {
    log(Severity::warning, fmt::format("the weights take memory twice: {}", error.what()));
  }
}

std::shared_ptr<const runtime::Executable> executable_for(
    const std::shared_ptr<Engine::State>& state, const SessionOptions& options) {
  const std::shared_ptr<runtime::Backend> backend = open_backend(options.device, options.allocator);
  const std::lock_guard lock(state->mutex);
  if (state->mutex.take_abandoned()) std::construct_at(&state->executables);
  std::erase_if(state->executables, [](const auto& weak) { return weak.expired(); });
  for (const auto& weak : state->executables) {
    if (auto executable = weak.lock(); executable != nullptr && executable->backend == backend)
      return executable;
  }
  const engine::Contents& contents = state->contents;
  if (backend->copies_into_host_memory()) leave_weights_to_disk(contents);
  auto executable = std::make_shared<runtime::Executable>(
      graph_for(*backend, contents.graph), contents.precision, contents.hints, contents.tuning,
      backend, graph_for(*backend, contents.general_graph));
  executable->operators = state->operators;
  executable->state = state->state_layout;
  state->executables.push_back(executable);
  return executable;
}

}  // namespace

Engine build_model(onnx::Model model, const BuildOptions& options, const Tuning& tuning) {
  check_node_names(model, options.keep_float32);
  onnx::Model kept = options.refittable ? model : onnx::Model();
  engine::Contents contents = optimize_model(std::move(model), options);
  if (quantized_dtype(options.precision)) check_quantized(*contents.graph, options);
  if (options.refittable) contents.source = pack_source(std::move(kept), options);
  contents.tuning = tuning;
  return make_engine(std::move(contents));
}

Engine build(const Network& network, const BuildOptions& options) {
  return guarded(network.state().path, [&] { return build_model(network.state().model, options); });
}

Engine build(const std::string& onnx_path, const BuildOptions& options) {
  onnx::Model model = guarded({}, [&] { return Network::from_file(onnx_path).state().model; });
  return guarded(onnx_path, [&] { return build_model(std::move(model), options); });
}

Engine load(const std::string& path) {
  const Blob file = guarded({}, [&] { return read_file_or_pipe(path); });
  return guarded(path, [&] { return make_engine(engine::read_engine(file)); });
}

Engine deserialize(std::string_view bytes) {
  return guarded({}, [&] { return make_engine(engine::read_engine(Blob::copy_of(bytes))); });
}

bool is_engine_file(const std::string& path) {
  try {
    // To look into a pipe would use it up.
    return !is_pipe(path) && engine::has_engine_signature(read_file(path, 0, 4).view());
  } catch (const Error&) {
    return false;
  }
}

void write_file(const std::string& path, std::string_view bytes) {
  check_not_a_source(path);
  write_file_atomically(path, [&](const ByteSink& write) { write(bytes); });
}

std::string_view version() { return TENON_VERSION; }

const std::string& Engine::name() const { return state_->contents.name; }

Precision Engine::precision() const { return state_->contents.precision; }

const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs; }

const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs; }

const ShapeHints& Engine::shapes() const { return state_->contents.hints; }

const Metadata& Engine::metadata() const { return state_->contents.metadata; }

const StatePorts& Engine::state_ports() const { return state_->state_ports; }

std::int64_t Engine::capacity() const { return state_->contents.capacity; }

const Tuning& Engine::tuning() const { return state_->contents.tuning; }

Engine Engine::with_tuning(const Tuning& tuning) const {
  return guarded({}, [&] {
    engine::Contents contents = state_->contents;
    contents.tuning = tuning;
    return make_engine(std::move(contents));
  });
}

Engine Engine::with_equal_named_axes() const {
  if (state_->contents.general_graph == nullptr) return *this;
  return guarded({}, [&] {
    engine::Contents contents = state_->contents;
    contents.general_graph = nullptr;
    return make_engine(std::move(contents));
  });
}

std::string Engine::graph_text() const { return to_string(*state_->contents.graph); }

std::size_t Engine::weight_bytes() const {
  const ir::Graph& graph = *state_->contents.graph;
  std::size_t bytes = 0;
  for (std::uint32_t id = 0; id < graph.value_count(); ++id) {
    if (const std::optional<Tensor>& value = graph.type({id}).value) bytes += value->bytes();
  }
  return bytes;
}

void Engine::save(const std::string& path) const {
  guarded({}, [&] {
    check_not_a_source(path);
    write_file_atomically(
        path, [&](const ByteSink& sink) { engine::write_engine(state_->contents, sink); });
  });
}

std::string Engine::serialize() const {
  return guarded({}, [&] {
    std::string bytes;
    engine::write_engine(state_->contents, [&](std::string_view part) { bytes += part; });
    return bytes;
  });
}

void check_session_options(const SessionOptions& options) {
  constexpr int most_threads = 1024;
  require(options.threads >= 0 && options.threads <= most_threads,
          "threads must be from 0 to {}, not {}", most_threads, options.threads);
  require(
      options.allocator == nullptr || (options.allocator->allocate && options.allocator->release),
      "the allocator needs both its functions, allocate and release");
}

Session open_session(const std::shared_ptr<const runtime::Executable>& executable,
                     const SessionOptions& options) {
  const auto state = std::make_shared<Session::State>(executable, options);
  state->executor().prepare_for_hints();
  return Session(state);
}

Session Engine::session(const SessionOptions& options) const {
  return guarded({}, [&] {
    check_session_options(options);
    return open_session(executable_for(state_, options), options);
  });
}

}  // namespace tenon

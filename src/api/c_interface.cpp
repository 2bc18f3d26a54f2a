#include <algorithm>

#include "api/devices.h"
#include "api/gpu_memory.h"
#include "api/state.h"
#include "base/elements.h"
#include "base/text.h"
#include "tenon/custom.h"
#include "tenon/tenon_c.h"

struct tenon_error {
  std::string message;
};

struct tenon_options {
  tenon::BuildOptions options;
};

struct tenon_bytes {
  std::string bytes;
};

struct tenon_engine {
  tenon::Engine engine;
};

struct tenon_session {
  tenon::Engine engine;
  tenon::Session session;
};

struct tenon_outputs {
  std::vector<tenon::Tensor> tensors;
};

namespace tenon::c_interface {
namespace {

/// Stands for the error that there was no memory to make.
tenon_error* unmade_error() {
  static tenon_error error;
  return &error;
}

template <class Work>
tenon_error* attempt(const Work& work) noexcept {
  try {
    try {
      guarded({}, work);
      return nullptr;
    } catch (const std::exception& error) {
      return new tenon_error{error.what()};
    }
  } catch (...) {
    return unmade_error();
  }
}

template <class T>
T* given(T* pointer, std::string_view argument) {
  require(pointer != nullptr, "the argument '{}' is null", argument);
  return pointer;
}

template <class T>
std::span<const T> given(const T* first, std::size_t count, std::string_view argument) {
  return {count == 0 ? first : given(first, argument), count};
}

/// Stores what `make` returns, or zeros if it fails.
template <class Result, class Make>
tenon_error* produce(Result* result, const Make& make) noexcept {
  return attempt([&] {
    require(result != nullptr, "the argument that takes the result is null");
    *result = {};
    *result = make();
  });
}

Dims dims_from(const std::int64_t* sizes, std::size_t rank, std::string_view argument) {
  const std::span<const std::int64_t> span = given(sizes, rank, argument);
  return {span.begin(), span.end()};
}

std::string_view bytes_from(const void* first, std::size_t size, std::string_view argument) {
  return {given(static_cast<const char*>(first), size, argument).data(), size};
}

std::int32_t memory_of(Device device) {
  return device.kind == Device::Kind::cuda ? TENON_GPU + device.index : TENON_HOST;
}

Tensor tensor_from(const tenon_tensor& tensor) {
  require(tenon_dtype_size(tensor.dtype) > 0, "{} is not an element type", tensor.dtype);
  require(tensor.memory >= TENON_HOST, "its memory is {}, which is neither the host nor a GPU",
          tensor.memory);
  return {static_cast<DType>(tensor.dtype), dims_from(tensor.shape, tensor.rank, "shape"),
          tensor.data, nullptr,
          tensor.memory == TENON_HOST ? cpu_device
                                      : Device{Device::Kind::cuda, tensor.memory - TENON_GPU}};
}

std::vector<Tensor> tensors_from(const tenon_tensor* first, std::size_t count,
                                 const std::vector<TensorInfo>& ports, std::string_view role) {
  require(count == ports.size(), "the engine has {} {}s, but {} were given", ports.size(), role,
          count);
  require(first != nullptr || count == 0, "the argument '{}s' is null", role);
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    tensors.push_back(with_context([&] { return fmt::format("{} {}", role, quote(ports[i].name)); },
                                   [&] { return tensor_from(first[i]); }));
  }
  return tensors;
}

std::vector<Tensor> inputs_from(tenon_session* session, const tenon_tensor* first,
                                std::size_t count) {
  return tensors_from(first, count, given(session, "session")->engine.inputs(), "input");
}

template <class T>
const T& item(const std::vector<T>& items, std::size_t index, std::string_view role) {
  require(index < items.size(), "there is no {} {}: the engine has {}", role, index, items.size());
  return items[index];
}

tenon_port port_from(const TensorInfo& info) {
  return {info.name.c_str(),           static_cast<std::int32_t>(info.dtype),
          info.decides_shapes ? 1 : 0, static_cast<std::int32_t>(info.form),
          info.shape.size(),           info.shape.data()};
}

bool has_operator(std::string_view name) {
  static const auto families = supported_operators();
  const auto has_it = [&](const auto& family) {
    return std::ranges::count(family.second, name) > 0;
  };
  const auto serves_it = [&](const OperatorId& id) {  // In any domain.
    return name == id.name || name.ends_with("." + id.name);
  };
  return std::ranges::any_of(families, has_it) ||
         std::ranges::any_of(registered_operators(), serves_it);
}

BuildOptions options_from(const tenon_options* options) {
  return options != nullptr ? options->options : BuildOptions();
}

BuildOptions& edited(tenon_options* options) { return given(options, "options")->options; }

}  // namespace
}  // namespace tenon::c_interface

// In a namespace, GCC would not give the definitions their declarations' visibility.
using namespace tenon;
using namespace tenon::c_interface;

extern "C" {

const char* tenon_version() { return version().data(); }  // NOLINT: a view of a whole literal.

size_t tenon_dtype_size(int32_t dtype) {
  const std::optional<DType> type = dtype_from_number(dtype);
  return type && type != DType::string ? size_of(*type) : 0;
}

int32_t tenon_has_operator(const char* name) {
  bool found = false;
  tenon_error_free(attempt([&] { found = has_operator(given(name, "name")); }));
  return found ? 1 : 0;
}

tenon_error* tenon_set_log_handler(tenon_log handler, void* user) {
  return attempt([&] {
    if (handler == nullptr) return set_log_handler({});
    set_log_handler([=](Severity severity, std::string_view message) {
      handler(user, static_cast<std::int32_t>(severity), std::string(message).c_str());
    });
  });
}

const char* tenon_error_message(const tenon_error* error) {
  if (error == nullptr) return "";
  return error == unmade_error() ? "out of host memory" : error->message.c_str();
}

void tenon_error_free(tenon_error* error) {
  if (error != unmade_error()) delete error;
}

tenon_error* tenon_options_create(tenon_options** options) {
  return produce(options, [] { return new tenon_options; });
}

tenon_error* tenon_options_set_precision(tenon_options* options, const char* precision) {
  return attempt(
      [&] { edited(options).precision = parse_precision(given(precision, "precision")); });
}

tenon_error* tenon_options_set_shapes(tenon_options* options, const char* input, size_t rank,
                                      const int64_t* min, const int64_t* opt, const int64_t* max) {
  return attempt([&] {
    edited(options).shapes[given(input, "input")] = {
        dims_from(min, rank, "min"), dims_from(opt, rank, "opt"), dims_from(max, rank, "max")};
  });
}

tenon_error* tenon_options_keep_float32(tenon_options* options, const char* node) {
  return attempt([&] { edited(options).keep_float32.emplace_back(given(node, "node")); });
}

tenon_error* tenon_options_set_range(tenon_options* options, const char* tensor, float range) {
  return attempt([&] { edited(options).ranges[given(tensor, "tensor")] = range; });
}

tenon_error* tenon_options_set_metadata(tenon_options* options, const char* key,
                                        const char* value) {
  return attempt([&] { edited(options).metadata[given(key, "key")] = given(value, "value"); });
}

tenon_error* tenon_options_add_state(tenon_options* options, const char* input,
                                     const char* output) {
  return attempt([&] { edited(options).state[given(input, "input")] = given(output, "output"); });
}

tenon_error* tenon_options_set_capacity(tenon_options* options, int64_t capacity) {
  return attempt([&] { edited(options).capacity = capacity; });
}

void tenon_options_free(tenon_options* options) { delete options; }

tenon_error* tenon_build(const char* onnx_path, const tenon_options* options,
                         tenon_engine** engine) {
  return produce(engine, [&] {
    return new tenon_engine{build(given(onnx_path, "onnx_path"), options_from(options))};
  });
}

tenon_error* tenon_build_from_bytes(const void* onnx, size_t size, const char* path,
                                    const tenon_options* options, tenon_engine** engine) {
  return produce(engine, [&] {
    const Network network =
        Network::from_bytes(bytes_from(onnx, size, "onnx"), path != nullptr ? path : "");
    return new tenon_engine{build(network, options_from(options))};
  });
}

tenon_error* tenon_load(const char* path, tenon_engine** engine) {
  return produce(engine, [&] { return new tenon_engine{load(given(path, "path"))}; });
}

tenon_error* tenon_deserialize(const void* bytes, size_t size, tenon_engine** engine) {
  return produce(engine,
                 [&] { return new tenon_engine{deserialize(bytes_from(bytes, size, "bytes"))}; });
}

tenon_error* tenon_engine_save(const tenon_engine* engine, const char* path) {
  return attempt([&] { given(engine, "engine")->engine.save(given(path, "path")); });
}

tenon_error* tenon_engine_serialize(const tenon_engine* engine, tenon_bytes** bytes) {
  return produce(bytes,
                 [&] { return new tenon_bytes{given(engine, "engine")->engine.serialize()}; });
}

size_t tenon_engine_input_count(const tenon_engine* engine) {
  return engine != nullptr ? engine->engine.inputs().size() : 0;
}

size_t tenon_engine_output_count(const tenon_engine* engine) {
  return engine != nullptr ? engine->engine.outputs().size() : 0;
}

tenon_error* tenon_engine_input(const tenon_engine* engine, size_t index, tenon_port* port) {
  return produce(port, [&] {
    return port_from(item(given(engine, "engine")->engine.inputs(), index, "input"));
  });
}

tenon_error* tenon_engine_output(const tenon_engine* engine, size_t index, tenon_port* port) {
  return produce(port, [&] {
    return port_from(item(given(engine, "engine")->engine.outputs(), index, "output"));
  });
}

const char* tenon_engine_metadata(const tenon_engine* engine, const char* key) {
  if (engine == nullptr || key == nullptr) return nullptr;
  // A search by key would allocate, and this call cannot fail.
  for (const auto& [name, value] : engine->engine.metadata()) {
    if (name == key) return value.c_str();
  }
  return nullptr;
}

tenon_error* tenon_engine_check_batchable(const tenon_engine* engine) {
  return attempt([&] {
    const std::string reason = given(engine, "engine")->engine.why_not_batchable();
    require(reason.empty(), "{}", reason);
  });
}

void tenon_engine_free(tenon_engine* engine) { delete engine; }

const void* tenon_bytes_data(const tenon_bytes* bytes) {
  return bytes != nullptr ? bytes->bytes.data() : nullptr;
}

size_t tenon_bytes_size(const tenon_bytes* bytes) {
  return bytes != nullptr ? bytes->bytes.size() : 0;
}

void tenon_bytes_free(tenon_bytes* bytes) { delete bytes; }

tenon_error* tenon_session_create(const tenon_engine* engine, const char* device, int32_t threads,
                                  tenon_session** session) {
  return produce(session, [&] {
    const Engine& source = given(engine, "engine")->engine;
    const Device chosen = device != nullptr ? parse_device(device) : Device();
    return new tenon_session{source, source.session({.device = chosen, .threads = threads})};
  });
}

int32_t tenon_session_memory(const tenon_session* session) {
  return memory_of(session != nullptr ? session->session.device() : cpu_device);
}

tenon_error* tenon_session_plan(tenon_session* session, const tenon_tensor* inputs,
                                size_t input_count) {
  return attempt([&] {
    const std::vector<Tensor> tensors = inputs_from(session, inputs, input_count);
    session->session.plan(tensors);
  });
}

tenon_error* tenon_session_run(tenon_session* session, const tenon_tensor* inputs,
                               size_t input_count, tenon_outputs** outputs) {
  return produce(outputs, [&] {
    const std::vector<Tensor> tensors = inputs_from(session, inputs, input_count);
    TensorMap named;
    for (std::size_t i = 0; i < tensors.size(); ++i)
      named[session->engine.inputs()[i].name] = tensors[i];
    const TensorMap results = session->session.run(named);
    auto ordered = std::make_unique<tenon_outputs>();
    for (const TensorInfo& port : session->engine.outputs())
      ordered->tensors.push_back(results.at(port.name));
    return ordered.release();
  });
}

tenon_error* tenon_session_enqueue(tenon_session* session, const tenon_tensor* inputs,
                                   size_t input_count, const tenon_tensor* outputs,
                                   size_t output_count, void* stream) {
  return attempt([&] {
    const std::vector<Tensor> tensors = inputs_from(session, inputs, input_count);
    session->session.enqueue(
        tensors, tensors_from(outputs, output_count, session->engine.outputs(), "output"), stream);
  });
}

tenon_error* tenon_session_enqueue_allocating(tenon_session* session, const tenon_tensor* inputs,
                                              size_t input_count, tenon_allocate allocate,
                                              void* user, void* stream) {
  return attempt([&] {
    const std::vector<Tensor> tensors = inputs_from(session, inputs, input_count);
    given(allocate, "allocate");
    const auto provide = [=](std::size_t index, const Dims& shape, std::size_t bytes) {
      return allocate(user, index, shape.size(), shape.data(), bytes);
    };
    session->session.enqueue(tensors, provide, stream);
  });
}

tenon_error* tenon_session_synchronize(tenon_session* session, void* stream) {
  return attempt([&] { given(session, "session")->session.synchronize(stream); });
}

tenon_error* tenon_session_reset_state(tenon_session* session) {
  return attempt([&] { given(session, "session")->session.reset_state(); });
}

void tenon_session_free(tenon_session* session) { delete session; }

tenon_error* tenon_outputs_get(const tenon_outputs* outputs, size_t index, tenon_tensor* tensor) {
  return produce(tensor, [&] {
    const Tensor& output = item(given(outputs, "outputs")->tensors, index, "output");
    return tenon_tensor{static_cast<std::int32_t>(output.dtype()), memory_of(output.device()),
                        output.shape().size(), output.shape().data(), output.data()};
  });
}

void tenon_outputs_free(tenon_outputs* outputs) { delete outputs; }

int32_t tenon_gpu_count() {
  int count = 0;
  tenon_error_free(attempt([&] { count = count_gpus(); }));
  return count;
}

tenon_error* tenon_gpu_allocate(int32_t gpu, size_t bytes, void** address) {
  return produce(address, [&] { return allocate_on_gpu(gpu, bytes); });
}

void tenon_gpu_release(void* address) { release_on_gpu(address); }

tenon_error* tenon_gpu_copy(int32_t gpu, void* to, const void* from, size_t bytes, void* stream) {
  return attempt([&] {
    if (bytes > 0) copy_with_gpu(gpu, given(to, "to"), given(from, "from"), bytes, stream);
  });
}

}  // extern "C"

// tenon._core: the C++ API as it is. The package's own modules give it its Python form.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "calibration_bindings.h"
#include "check_bindings.h"
#include "custom_bindings.h"
#include "gil.h"
#include "plain_call.h"
#include "tenon/tenon.h"
#include "tool_bindings.h"

namespace nb = nanobind;

namespace tenon {
namespace {

using Unlocked = nb::call_guard<gil::Released>;
using Code = nb::dlpack::dtype_code;

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* pointer_of(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

/// Paths are bytes, since they need not be valid text.
std::string path_of(const nb::bytes& bytes) { return std::string(view_of(bytes)); }

const std::map<Code, std::string>& dlpack_kinds() {
  static const std::map<Code, std::string> kinds = {{Code::Bfloat, "bfloat"},
                                                    {Code::Bool, "bool"},
                                                    {Code::Float, "float"},
                                                    {Code::Int, "int"},
                                                    {Code::UInt, "uint"}};
  return kinds;
}

Tensor from_dlpack(const nb::ndarray<nb::ro>& array) {
  const auto kind = dlpack_kinds().find(static_cast<Code>(array.dtype().code));
  if (kind == dlpack_kinds().end() || array.dtype().lanes != 1 || array.dtype().bits < 8)
    throw Error("its element type is not supported");
  const DType dtype = parse_dtype(
      kind->first == Code::Bool ? kind->second : kind->second + std::to_string(array.dtype().bits));
  const Dims shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  std::int64_t dense_stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0 && array.size() > 0;
       dense_stride *= shape[axis]) {
    if (shape[axis] != 1 && array.stride(axis) != dense_stride)
      throw Error("it is not contiguous; pass tensor.contiguous()");
  }
  const bool on_gpu = array.device_type() == nb::device::cuda::value ||
                      array.device_type() == nb::device::cuda_managed::value;
  if (!on_gpu && array.device_type() != nb::device::cpu::value &&
      array.device_type() != nb::device::cuda_host::value)
    throw Error("it is neither on the CPU nor on a CUDA device");
  return {dtype, shape, array.data(), std::make_shared<nb::ndarray<nb::ro>>(array),
          on_gpu ? Device{Device::Kind::cuda, array.device_id()} : cpu_device};
}

nb::ndarray<> to_dlpack(const Tensor& tensor) {
  const auto kind = std::ranges::find_if(dlpack_kinds(), [&](const auto& entry) {
    const std::string_view name = name_of(tensor.dtype());
    return name == entry.second ||
           name == entry.second + std::to_string(8 * size_of(tensor.dtype()));
  });
  if (kind == dlpack_kinds().end())
    throw Error(std::string(name_of(tensor.dtype())) + " cannot be shared through DLPack");
  const nb::dlpack::dtype dtype{static_cast<std::uint8_t>(kind->first),
                                static_cast<std::uint8_t>(8 * size_of(tensor.dtype())), 1};
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const int device =
      tensor.device() == cpu_device ? nb::device::cpu::value : nb::device::cuda::value;
  return {tensor.data(), shape.size(), shape.data(), owner,
          nullptr,       dtype,        device,       tensor.device().index};
}

void bind_values(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static("view",
                  [](std::string_view dtype, const Dims& shape, std::uintptr_t address) {
                    return Tensor(parse_dtype(dtype), shape, pointer_of(address));
                  })
      .def_static("from_dlpack", from_dlpack)
      .def("to_dlpack", to_dlpack)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return name_of(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("device", [](const Tensor& tensor) { return name_of(tensor.device()); })
      .def_prop_ro("address", [](const Tensor& tensor) {
        return reinterpret_cast<std::uintptr_t>(tensor.data());
      });
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return name_of(info.dtype); })
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("axes", &TensorInfo::axes)
      .def_ro("decides_shapes", &TensorInfo::decides_shapes)
      .def_prop_ro("form", [](const TensorInfo& info) { return static_cast<int>(info.form); });
  nb::class_<Step>(module, "Step")
      .def_ro("operations", &Step::operations)
      .def_ro("result", &Step::result)
      .def_ro("kernel", &Step::kernel)
      .def_ro("nodes", &Step::nodes)
      .def_ro("on_host", &Step::on_host)
      .def_ro("milliseconds", &Step::milliseconds)
      .def_ro("bytes", &Step::bytes)
      .def_ro("arithmetic", &Step::arithmetic)
      .def_ro("floor_milliseconds", &Step::floor_milliseconds)
      .def_ro("rounds", &Step::rounds);
  nb::class_<PlanSummary>(module, "PlanSummary")
      .def_ro("steps", &PlanSummary::steps)
      .def_ro("memory_bytes", &PlanSummary::memory_bytes);
}

void bind_network(nb::module_& module) {
  using Names = std::vector<std::string>;
  nb::class_<Node>(module, "Node")
      .def(nb::init<std::string, Names, Names, std::map<std::string, Node::Attribute>, std::string,
                    std::int64_t>())
      .def_ro("op_type", &Node::op_type)
      .def_ro("inputs", &Node::inputs)
      .def_ro("outputs", &Node::outputs)
      .def_ro("attributes", &Node::attributes, nb::rv_policy::copy)
      .def_ro("name", &Node::name)
      .def_ro("opset", &Node::opset);
  nb::class_<Network>(module, "Network")
      .def(nb::init<std::int64_t>())
      .def_static(
          "from_file", [](const nb::bytes& path) { return Network::from_file(path_of(path)); },
          Unlocked())
      .def_static(
          "from_bytes",
          [](const nb::bytes& bytes, const nb::bytes& path) {
            return Network::from_bytes(view_of(bytes), path_of(path));
          },
          Unlocked())
      .def("opset", &Network::opset)
      .def("inputs", &Network::inputs)
      .def("outputs", &Network::outputs)
      .def("tensor", &Network::tensor)
      .def("node_count", &Network::node_count)
      .def("node", &Network::node)
      .def("set_input",
           [](Network& network, const std::string& name, std::string_view dtype,
              const Dims& shape) { network.set_input(name, parse_dtype(dtype), shape); })
      .def("remove_input", &Network::remove_input)
      .def("dimension_names", &Network::dimension_names)
      .def("set_constant", &Network::set_constant)
      .def("add_node", &Network::add_node)
      .def("replace_node", &Network::replace_node)
      .def("set_subgraph", &Network::set_subgraph)
      .def("rename", &Network::rename)
      .def("set_port_type",
           [](Network& network, const std::string& name, std::string_view dtype) {
             network.set_port_type(name, parse_dtype(dtype));
           })
      .def("mark_output", &Network::mark_output)
      .def("unmark_output", &Network::unmark_output);
}

using ShapeTuples = std::map<std::string, std::tuple<Dims, Dims, Dims>>;

BuildOptions options_of(std::string_view precision, const ShapeTuples& shapes,
                        const Progress& progress, const std::vector<std::string>& keep_float32) {
  BuildOptions options{parse_precision(precision), {}, progress, {}, keep_float32};
  for (const auto& [name, range] : shapes)
    options.shapes[name] = {std::get<0>(range), std::get<1>(range), std::get<2>(range)};
  return options;
}

DeviceAllocator allocator_of(
    const std::function<std::uintptr_t(std::size_t, std::size_t)>& allocate,
    const std::function<void(std::uintptr_t)>& release) {
  return {[allocate](std::size_t bytes, std::size_t alignment) {
            return pointer_of(allocate(bytes, alignment));
          },
          [release](void* memory) {
            const gil::Held locked;
            try {
              release(reinterpret_cast<std::uintptr_t>(memory));
            } catch (nb::python_error& error) {
              error.discard_as_unraisable("releasing GPU memory");
            }
          }};
}

void bind_options(nb::module_& module) {
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def_static("of", options_of)
      .def_rw("ranges", &BuildOptions::ranges)
      .def_rw("state", &BuildOptions::state)
      .def_rw("capacity", &BuildOptions::capacity)
      .def_rw("refittable", &BuildOptions::refittable);
  nb::class_<DeviceAllocator>(module, "DeviceAllocator").def_static("of", allocator_of);
}

void bind_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def("name", &Engine::name)
      .def("precision", [](const Engine& engine) { return name_of(engine.precision()); })
      .def("inputs", &Engine::inputs)
      .def("outputs", &Engine::outputs)
      .def("metadata",
           [](const Engine& engine) {
             std::vector<std::tuple<nb::bytes, nb::bytes>> pairs;
             for (const auto& [key, value] : engine.metadata())
               pairs.emplace_back(nb::bytes(key.data(), key.size()),
                                  nb::bytes(value.data(), value.size()));
             return pairs;
           })
      .def("state_ports", &Engine::state_ports)
      .def("capacity", &Engine::capacity)
      .def("is_refittable", &Engine::is_refittable)
      .def("weights", &Engine::weights)
      .def("refit", &Engine::refit, Unlocked())
      .def("with_tuning", &Engine::with_tuning, Unlocked())
      .def("graph_text", &Engine::graph_text)
      .def("why_not_batchable", &Engine::why_not_batchable)
      .def(
          "save", [](const Engine& engine, const nb::bytes& path) { engine.save(path_of(path)); },
          Unlocked())
      .def("serialize",
           [](const Engine& engine) {
             const std::string bytes = engine.serialize();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def(
          "session",
          [](const Engine& engine, std::string_view device, int threads, const Progress& progress,
             const std::shared_ptr<DeviceAllocator>& allocator) {
            return engine.session({parse_device(device), threads, progress, allocator});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), Unlocked());
  module.def("weights_of", weights_of);
  module.def("build", [](const Network& network, const BuildOptions& options) {
    // Other threads may edit it meanwhile.
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
    const Network snapshot = network;
    const gil::Released unlocked;
    return build(snapshot, options);
  });
  module.def(
      "build_file",
      [](const nb::bytes& path, const BuildOptions& options) {
        return build(path_of(path), options);
      },
      Unlocked());
  module.def(
      "load", [](const nb::bytes& path) { return load(path_of(path)); }, Unlocked());
  module.def(
      "deserialize", [](const nb::bytes& bytes) { return deserialize(view_of(bytes)); },
      Unlocked());
}

void bind_session(nb::module_& module) {
  using Tensors = std::vector<Tensor>;
  nb::class_<Session>(module, "Session")
      .def("device", [](const Session& session) { return name_of(session.device()); })
      .def("device_name", &Session::device_name)
      .def("tuning", &Session::tuning, Unlocked())
      .def("run", nb::overload_cast<const TensorMap&>(&Session::run), Unlocked())
      .def("run_some",
           nb::overload_cast<const TensorMap&, const std::vector<std::string>&>(&Session::run),
           Unlocked())
      .def(
          "enqueue",
          [](Session& session, const Tensors& inputs, const Tensors& outputs,
             std::uintptr_t stream) { session.enqueue(inputs, outputs, pointer_of(stream)); },
          Unlocked())
      .def(
          "synchronize",
          [](Session& session, std::uintptr_t stream) { session.synchronize(pointer_of(stream)); },
          Unlocked())
      .def(
          "is_capturing",
          [](const Session& session, std::uintptr_t stream) {
            return session.is_capturing(pointer_of(stream));
          },
          Unlocked())
      .def(
          "output_shapes",
          [](Session& session, const Tensors& inputs) { return session.output_shapes(inputs); },
          Unlocked())
      .def(
          "plan", [](Session& session, const Tensors& inputs) { return session.plan(inputs); },
          Unlocked())
      .def("reset_state", &Session::reset_state, Unlocked())
      .def("benchmark", &Session::benchmark, Unlocked())
      .def("profile", &Session::profile, Unlocked());
}

/// Messages can hold bytes of a damaged file or of a path, which need not be valid text.
void translate_error(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
        error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "backslashreplace"));
    PyErr_SetObject(static_cast<PyObject*>(type), message.ptr());
  }
}

}  // namespace
}  // namespace tenon

NB_MODULE(_core, module) {
  tenon::gil::prepare_for_exit();
  nb::set_leak_warnings(false);  // Sessions in globals outlive the module, harmlessly.
  PyObject* error = PyErr_NewExceptionWithDoc("tenon.Error", "Any failure that Tenon reports.",
                                              PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error);
  nb::register_exception_translator(tenon::translate_error, error);
  module.def("supported_operators", tenon::supported_operators);
  module.attr("PACKED_RANK") = tenon::packed_rank;
  module.def("version", tenon::version);
  tenon::bind_tools(module);
  tenon::bind_custom(module);
  tenon::bind_values(module);
  tenon::bind_network(module);
  tenon::bind_session(module);
  tenon::bind_plain_call(module);
  tenon::bind_options(module);
  tenon::bind_engine(module);
  tenon::bind_check(module);
  tenon::bind_calibration(module);
}

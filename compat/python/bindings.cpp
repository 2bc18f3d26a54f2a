// tenon.tensorrt._compat: the layer's core as it is. The package gives it TensorRT's names.
#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "core/build.h"
#include "core/error.h"
#include "core/inspector.h"
#include "core/parse.h"
#include "python/plugins.h"

namespace nb = nanobind;

namespace tenon::compat {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using Address = std::uintptr_t;
using Range = std::tuple<Dims, Dims, Dims>;
using Ranges = std::map<std::string, Range>;

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* pointer_of(Address address) { return reinterpret_cast<void*>(address); }
Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

/// Messages can hold bytes of a damaged file, which need not be valid text.
nb::object text_of(std::string_view text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

ShapeRange from_tuple(const Range& range) {
  return {std::get<0>(range), std::get<1>(range), std::get<2>(range)};
}
Range to_tuple(const ShapeRange& range) { return {range.min, range.opt, range.max}; }

std::map<std::string, ShapeRange> from_tuples(const Ranges& ranges) {
  std::map<std::string, ShapeRange> converted;
  for (const auto& [name, range] : ranges) converted[name] = from_tuple(range);
  return converted;
}

void bind_basics(nb::module_& module) {
  module.def("level", [] { return static_cast<int>(level_from_environment()); });
  module.def("version", [](int level) {
    const Version version = version_of(static_cast<Level>(level));
    return fmt::format("{}.{}.{}", version.major, version.minor, version.patch);
  });
  module.def("has_gpu", has_gpu, Unlocked());
  module.def("check_range", [](const std::string& name, const Range& range, bool are_sizes) {
    check_range(name, from_tuple(range), are_sizes);
  });
  module.attr("default_pool_bytes") = default_pool_bytes;
  module.attr("alignment") = Context::alignment;
  nb::class_<Log>(module, "Log")
      .def("__init__", [](Log* self, const std::function<void(int, nb::object)>& sink) {
        new (self) Log([sink](Log::Severity severity, const std::string& message) {
          const nb::gil_scoped_acquire locked;
          sink(static_cast<int>(severity), text_of(message));
        });
      });
}

void bind_layers(nb::module_& module) {
  nb::class_<SoftmaxSettings>(module, "SoftmaxSettings").def_rw("axes", &SoftmaxSettings::axes);
  nb::class_<ResizeSettings>(module, "ResizeSettings")
      .def_rw("shape", &ResizeSettings::shape)
      .def_rw("scales", &ResizeSettings::scales)
      .def_rw("interpolation", &ResizeSettings::interpolation)
      .def_rw("coordinates", &ResizeSettings::coordinates)
      .def_rw("rounding", &ResizeSettings::rounding)
      .def_rw("cubic_coefficient", &ResizeSettings::cubic_coefficient)
      .def_rw("exclude_outside", &ResizeSettings::exclude_outside);
  nb::class_<Layer>(module, "Layer")
      .def_prop_ro("name", [](const Layer& layer) { return text_of(layer.name); })
      .def_ro("type", &Layer::type)
      .def_ro("inputs", &Layer::inputs)
      .def_ro("outputs", &Layer::outputs)
      .def_ro("settings", &Layer::settings, nb::rv_policy::copy)
      .def_prop_ro("precision", [](const Layer& layer) {
        return layer.precision ? std::optional(data_type_of(*layer.precision)) : std::nullopt;
      });
  nb::class_<ParseError>(module, "ParseError")
      .def_prop_ro("code", [](const ParseError& error) { return static_cast<int>(error.code); })
      .def_prop_ro("description",
                   [](const ParseError& error) { return text_of(error.description); })
      .def_ro("node", &ParseError::node)
      .def_prop_ro("node_name", [](const ParseError& error) { return text_of(error.node_name); })
      .def_prop_ro("node_operator",
                   [](const ParseError& error) { return text_of(error.node_operator); });
  nb::class_<Definition::Wishes>(module, "Wishes")
      .def_rw("formats", &Definition::Wishes::formats)
      .def_rw("dynamic_range", &Definition::Wishes::dynamic_range, nb::arg().none());
}

void bind_definition(nb::module_& module) {
  using Self = Definition;
  nb::class_<Self>(module, "Definition")
      .def("__init__",
           [](Self* self, int level, std::uint32_t flags, const Log& log) {
             new (self) Self(static_cast<Level>(level), flags, log);
           })
      .def("parse",
           [](Self& self, const nb::bytes& model, const nb::bytes& path) {
             return parse_model(self, view_of(model), std::string(view_of(path)));
           })
      .def("parse_file",
           [](Self& self, const nb::bytes& path) {
             return parse_file(self, std::string(view_of(path)));
           })
      .def_prop_rw("name", &Self::name, &Self::set_name)
      .def_prop_ro("flags", &Self::flags)
      .def_prop_ro("is_strongly_typed", &Self::is_strongly_typed)
      .def_prop_ro("has_implicit_batch", &Self::has_implicit_batch)
      .def_prop_ro("inputs", &Self::inputs)
      .def_prop_ro("outputs", &Self::outputs)
      .def("add_input",
           [](Self& self, const std::string& name, int type, const Dims& shape) {
             return self.add_input(name, dtype_of(type), shape);
           })
      .def("mark_output", &Self::mark_output)
      .def("unmark_output", &Self::unmark_output)
      .def("tensor_name",
           [](const Self& self, TensorId id) { return text_of(self.tensor_name(id)); })
      .def("rename", &Self::rename)
      .def("shape", &Self::shape)
      .def("set_shape", &Self::set_shape)
      .def("data_type", [](const Self& self, TensorId id) { return data_type_of(self.dtype(id)); })
      .def("set_data_type",
           [](Self& self, TensorId id, int type) { self.wishes(id).dtype = dtype_of(type); })
      .def("is_shape_tensor", &Self::is_shape_tensor)
      .def("wishes", &Self::wishes, nb::rv_policy::reference_internal)
      .def_prop_ro("layer_count", [](const Self& self) { return self.layers().size(); })
      .def("layer", [](const Self& self, std::size_t index) { return self.layers().at(index); })
      .def("add_softmax", &Self::add_softmax)
      .def("add_resize", &Self::add_resize)
      .def("set_layer_name", &Self::set_layer_name)
      .def("set_layer_settings", &Self::set_layer_settings)
      .def("set_layer_input", &Self::set_layer_input)
      .def("set_layer_precision", [](Self& self, std::size_t layer,
                                     int type) { self.set_layer_precision(layer, dtype_of(type)); })
      .def("reset_layer_precision",
           [](Self& self, std::size_t layer) { self.set_layer_precision(layer, {}); })
      .def("constrain_output", [](Self& self, std::size_t layer, int type) {
        self.constrain_output(layer, dtype_of(type));
      });
}

void bind_build(nb::module_& module) {
  nb::class_<TimingCache>(module, "TimingCache")
      .def("__init__", [](TimingCache* self, const nb::bytes& bytes,
                          const Log& log) { new (self) TimingCache(view_of(bytes), log); })
      .def("merge",
           [](TimingCache& self, const TimingCache& other) { self.merge(other.choices()); })
      .def("clear", &TimingCache::clear)
      .def("serialize", [](const TimingCache& self) { return bytes_of(self.serialize()); });
  nb::class_<Config>(module, "Config")
      .def(nb::init<>())
      .def_rw("flags", &Config::flags)
      .def_rw("max_batch", &Config::max_batch, nb::arg().none())
      .def_rw("wants_dla", &Config::wants_dla)
      .def_rw("capability", &Config::capability)
      .def_rw("optimization_level", &Config::optimization_level)
      .def_rw("timing_cache", &Config::timing_cache)
      .def("set_verbosity",
           [](Config& self, int verbosity) { self.verbosity = static_cast<Verbosity>(verbosity); })
      .def("add_profile", [](Config& self, const Ranges& shapes, const Ranges& values) {
        self.profiles.push_back({from_tuples(shapes), from_tuples(values)});
      });
  module.def("build", [](const Definition& definition, const Config& config, const Log& log) {
    // Other threads may edit it meanwhile.
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
    const Definition snapshot = definition;
    const nb::gil_scoped_release unlocked;
    return std::make_shared<Plan>(build_engine(snapshot, config), snapshot.level(), log);
  });
  module.def(
      "load",
      [](const nb::bytes& bytes, int level, const Log& log) {
        return std::make_shared<Plan>(deserialize(view_of(bytes)), static_cast<Level>(level), log);
      },
      Unlocked());
}

void bind_plan(nb::module_& module) {
  using Self = Plan;
  nb::class_<Self>(module, "Plan")
      .def_prop_ro("name", [](const Self& self) { return self.engine().name(); })
      .def_prop_ro("profile_count", [](const Self& self) { return self.record().profiles.size(); })
      .def_prop_ro("implicit_batch", [](const Self& self) { return self.record().implicit_batch; })
      .def_prop_ro("max_batch", [](const Self& self) { return self.record().max_batch; })
      .def_prop_ro("verbosity",
                   [](const Self& self) { return static_cast<int>(self.record().verbosity); })
      .def_prop_ro("port_count", [](const Self& self) { return self.ports().size(); })
      .def_prop_ro("binding_names", &Self::binding_names)
      .def("serialize", [](const Self& self) { return bytes_of(self.engine().serialize()); })
      .def("port", &Self::port)
      .def("find_port", &Self::find_port)
      .def("port_of_binding", &Self::port_of_binding)
      .def("find_binding", &Self::find_binding)
      .def("is_input", &Self::is_input)
      .def("shape", [](const Self& self,
                       std::size_t port) { return self.visible(self.ports().at(port).shape); })
      .def("data_type", [](const Self& self,
                           std::size_t port) { return data_type_of(self.ports().at(port).dtype); })
      .def("decides_shapes",
           [](const Self& self, std::size_t port) { return self.ports().at(port).decides_shapes; })
      .def("shape_range", [](const Self& self, std::size_t port,
                             int profile) { return to_tuple(self.shape_range(port, profile)); })
      .def("value_range", [](const Self& self, std::size_t port,
                             int profile) { return to_tuple(self.value_range(port, profile)); })
      .def("layer_count", &Self::layer_count, Unlocked())
      .def("memory_bytes", &Self::memory_bytes, Unlocked())
      .def("describe_layer", describe_layer, nb::arg().none(), nb::arg(), nb::arg(), Unlocked())
      .def("describe_engine", describe_engine, nb::arg().none(), nb::arg(), Unlocked());
}

void set_allocator(Context& context, std::size_t port,
                   const std::function<Address(Address, std::size_t, Address)>& reallocate,
                   const std::function<void(const Dims&)>& notify_shape) {
  const auto adapted = [reallocate](void* current, std::size_t bytes, void* stream) {
    return pointer_of(reallocate(address_of(current), bytes, address_of(stream)));
  };
  context.set_allocator(port, {adapted, notify_shape});
}

void bind_addresses(Context& context, const std::vector<Address>& addresses) {
  // What a short list leaves out is null, and the run then names it.
  std::vector<void*> pointers(std::max(addresses.size(), context.plan().binding_names().size()));
  std::transform(addresses.begin(), addresses.end(), pointers.begin(), pointer_of);
  context.bind(pointers.data());
}

/// Whatever takes the session's turn lets go of the GIL, which a callback of that turn may need.
void bind_context(nb::module_& module) {
  using Self = Context;
  nb::class_<Self>(module, "Context")
      .def(nb::init<std::shared_ptr<Plan>>(), Unlocked())
      .def_prop_rw("profile", &Self::profile, &Self::set_profile)
      .def("set_input_shape", &Self::set_input_shape)
      .def("set_shape_values", &Self::set_shape_values)
      .def("shape_values", &Self::shape_values)
      .def("set_address", [](Self& self, std::size_t port,
                             Address address) { self.set_address(port, pointer_of(address)); })
      .def("address",
           [](const Self& self, std::size_t port) { return address_of(self.address(port)); })
      .def("set_allocator", set_allocator)
      .def("clear_allocator", [](Self& self, std::size_t port) { self.set_allocator(port, {}); })
      .def("set_profiler", &Self::set_profiler, nb::arg().none(), nb::arg())
      .def("unspecified", &Self::unspecified)
      .def("has_all_shape_values", &Self::has_all_shape_values)
      .def("bind", bind_addresses)
      .def("set_batch", &Self::set_batch)
      .def("shape", &Self::shape, Unlocked())
      .def("strides", &Self::strides, Unlocked())
      .def("infer_shapes", &Self::infer_shapes, Unlocked())
      .def("max_output_bytes", &Self::max_output_bytes, Unlocked())
      .def(
          "memory_bytes", [](Self& self) { return self.summary().memory_bytes; }, Unlocked())
      .def("execute", &Self::execute, Unlocked())
      .def(
          "enqueue", [](Self& self, Address stream) { self.enqueue(pointer_of(stream)); },
          Unlocked())
      .def(
          "synchronize", [](Self& self, Address stream) { self.synchronize(pointer_of(stream)); },
          Unlocked())
      .def(
          "report_to_profiler",
          [](Self& self, Address stream) { self.report_to_profiler(pointer_of(stream)); },
          Unlocked());
}

}  // namespace
}  // namespace tenon::compat

NB_MODULE(_compat, module) {
  nb::module_::import_("tenon._core");  // It translates tenon::Error.
  tenon::compat::bind_basics(module);
  tenon::compat::bind_plugins(module);
  tenon::compat::bind_layers(module);
  tenon::compat::bind_definition(module);
  tenon::compat::bind_context(module);
  tenon::compat::bind_plan(module);
  tenon::compat::bind_build(module);
}

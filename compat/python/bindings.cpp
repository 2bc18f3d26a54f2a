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
#include "core/refitter.h"
#include "python/network_bindings.h"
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

using Addresses = std::optional<std::vector<Address>>;

void make_calibrator(Calibrator* self, int algorithm, double quantile, int batch_size,
                     const std::function<Addresses(std::vector<std::string>)>& next_batch,
                     const std::function<nb::bytes()>& read_cache,
                     const std::function<nb::object(nb::bytes)>& write_cache) {
  new (self) Calibrator{static_cast<CalibrationAlgorithm>(algorithm), quantile, batch_size};
  self->next_batch = [next_batch](const std::vector<TensorInfo>& inputs) -> Calibrator::Batch {
    std::vector<std::string> names;
    for (const TensorInfo& input : inputs) names.push_back(input.name);
    const Addresses addresses = next_batch(names);
    if (!addresses) return std::nullopt;
    std::vector<void*> pointers(addresses->size());
    std::transform(addresses->begin(), addresses->end(), pointers.begin(), pointer_of);
    return pointers;
  };
  self->read_cache = [read_cache] {
    const nb::gil_scoped_acquire locked;
    return std::string(view_of(read_cache()));
  };
  self->write_cache = [write_cache](const std::string& cache) {
    const nb::gil_scoped_acquire locked;
    write_cache(bytes_of(cache));
  };
}

void make_allocator(GpuAllocator* self,
                    const std::function<Address(std::size_t, std::size_t)>& allocate,
                    const std::function<void(Address)>& release) {
  new (self) GpuAllocator;
  self->allocate = [allocate](std::size_t bytes, std::size_t alignment) {
    return pointer_of(allocate(bytes, alignment));
  };
  self->release = [release](void* memory) {
    const nb::gil_scoped_acquire locked;
    try {
      release(address_of(memory));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("releasing GPU memory");
    }
  };
}

void bind_callbacks(nb::module_& module) {
  nb::class_<Calibrator>(module, "Calibrator").def("__init__", make_calibrator);
  nb::class_<GpuAllocator>(module, "GpuAllocator").def("__init__", make_allocator);
  nb::class_<Monitor>(module, "Monitor")
      .def(
          nb::init<decltype(Monitor::start), decltype(Monitor::step), decltype(Monitor::finish)>());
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
      .def_rw("calibrator", &Config::calibrator)
      .def_rw("monitor", &Config::monitor)
      .def(
          "set_allocator",
          [](Config& self, const std::shared_ptr<GpuAllocator>& allocator) {
            self.allocator = allocator;
          },
          nb::arg().none())
      .def("set_calibration_profile",
           [](Config& self, const Ranges& shapes, const Ranges& values) {
             self.calibration_profile = {from_tuples(shapes), from_tuples(values)};
           })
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
    return std::make_shared<Plan>(build_engine(snapshot, config), snapshot.level(), log,
                                  config.allocator);
  });
  module.def(
      "load",
      [](const nb::bytes& bytes, int level, const Log& log,
         const std::shared_ptr<GpuAllocator>& allocator) {
        return std::make_shared<Plan>(deserialize(view_of(bytes)), static_cast<Level>(level), log,
                                      allocator);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), Unlocked());
}

void bind_plan(nb::module_& module) {
  using Self = Plan;
  nb::class_<Self>(module, "Plan")
      .def_prop_ro("name", &Self::name)
      .def_prop_ro("refittable", [](const Self& self) { return self.engine().is_refittable(); })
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

void bind_refitter(nb::module_& module) {
  using Self = Refitter;
  using Name = const std::string&;
  nb::class_<Self>(module, "Refitter")
      .def(nb::init<std::shared_ptr<Plan>, Log>())
      .def("names",
           [](const Self& self) {
             std::vector<std::string> names;
             for (const TensorInfo& weight : self.weights()) names.push_back(weight.name);
             return names;
           })
      .def("uses",
           [](const Self& self) {
             std::vector<std::pair<nb::object, int>> uses;
             for (const Self::Use& use : self.uses())
               uses.emplace_back(text_of(use.layer), static_cast<int>(use.role));
             return uses;
           })
      .def("prototype",
           [](const Self& self, Name name) {
             const TensorInfo& weight = self.weight(name);
             return std::pair(data_type_of(weight.dtype),
                              Tensor(weight.dtype, weight.shape, nullptr).size());
           })
      .def("weight_of",
           [](const Self& self, Name layer, int role) {
             return self.weight_of(layer, static_cast<Self::Role>(role));
           })
      .def("set",
           [](Self& self, Name name, int type, Address values, std::int64_t count, bool on_device) {
             self.set(name, dtype_of(type), pointer_of(values), count, on_device);
           })
      .def("unset", &Self::unset)
      .def("given",
           [](const Self& self, Name name) {
             const Self::Given& given = self.given(name);
             return std::tuple(data_type_of(given.values.dtype()), address_of(given.values.data()),
                               given.values.size(), given.on_device);
           })
      .def("set_from_model",
           [](Self& self, const nb::bytes& model, const nb::bytes& path) {
             return self.set_from_model(view_of(model), std::string(view_of(path)));
           })
      .def("set_from_file",
           [](Self& self, const nb::bytes& path) {
             return self.set_from_file(std::string(view_of(path)));
           })
      .def_prop_ro("ranges", &Self::ranges)
      .def("range", &Self::range)
      .def("set_range", &Self::set_range)
      .def(
          "refit", [](Self& self, Address stream) { self.refit(pointer_of(stream)); }, Unlocked());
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
  tenon::compat::bind_network(module);
  tenon::compat::bind_context(module);
  tenon::compat::bind_plan(module);
  tenon::compat::bind_refitter(module);
  tenon::compat::bind_callbacks(module);
  tenon::compat::bind_build(module);
}

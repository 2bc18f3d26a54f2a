// The usual call, with arrays that need no conversion, without the cost of any Python code.
#include "plain_call.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <optional>

#include "exchange.h"
#include "gil.h"
#include "tenon/tenon.h"

namespace nb = nanobind;

namespace tenon {
namespace {

/// An object's memory, if it is contiguous.
class Buffer {
 public:
  explicit Buffer(nb::handle object)
      : is_held_(PyObject_GetBuffer(object.ptr(), &view_, PyBUF_ND) == 0) {
    if (!is_held_) PyErr_Clear();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (is_held_) PyBuffer_Release(&view_);
  }

  explicit operator bool() const { return is_held_; }
  Tensor as(DType dtype) const {
    return {dtype, {view_.shape, view_.shape + view_.ndim}, view_.buf};
  }

 private:
  Py_buffer view_{};
  bool is_held_;
};

class PlainCall {
 public:
  /// A name, and its NumPy type.
  using Ports = std::vector<std::tuple<nb::str, nb::object>>;

  PlainCall(Session& session, const Ports& inputs, const Ports& outputs, nb::object device_array)
      : session_(session),
        inputs_(describe(inputs)),
        outputs_(describe(outputs)),
        device_array_(std::move(device_array)) {}

  /// None, with nothing done, unless the inputs are all there, and need no conversion.
  nb::object run(nb::handle given) const {
    if (!PyDict_CheckExact(given.ptr()) || nb::len(given) != inputs_.size()) return nb::none();
    std::deque<Buffer> buffers;
    TensorMap inputs;
    for (const Port& port : inputs_) {
      const nb::handle array = PyDict_GetItem(given.ptr(), port.key.ptr());
      std::optional<Tensor> tensor = array ? borrow(array, port, buffers) : std::nullopt;
      if (!tensor) return nb::none();
      inputs.emplace(port.name, *std::move(tensor));
    }
    TensorMap results;
    {
      const gil::Released unlocked;
      results = session_.run(inputs);
    }
    nb::dict outputs;
    for (const Port& port : outputs_) {
      Tensor& result = results.at(port.name);
      outputs[port.key] = result.device() == cpu_device ? to_numpy(std::move(result), port)
                                                        : device_array_(std::move(result));
    }
    return outputs;
  }

 private:
  struct Port {
    nb::str key;
    nb::object type;
    std::string name;
    DType dtype;
    nb::dlpack::dtype_code code;

    nb::dlpack::dtype dlpack_type() const {
      return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
    }
  };

  std::optional<Tensor> borrow(nb::handle array, const Port& port,
                               std::deque<Buffer>& buffers) const {
    if (array.type().is(device_array_)) return nb::cast<Tensor>(nb::getattr(array, tensor_name_));
    if (!array.type().is(array_type_))
      return borrow_by_exchange(array, port.dtype, port.dlpack_type());
    if (!nb::getattr(array, dtype_name_).equal(port.type) || !buffers.emplace_back(array))
      return std::nullopt;
    return buffers.back().as(port.dtype);
  }

  static std::vector<Port> describe(const Ports& ports) {
    using Code = nb::dlpack::dtype_code;
    std::vector<Port> described;
    for (const auto& [key, type] : ports) {
      const auto name = nb::cast<std::string>(type.attr("name"));
      described.push_back({key, type, nb::cast<std::string>(key), parse_dtype(name),
                           name[0] == 'f'   ? Code::Float
                           : name[0] == 'i' ? Code::Int
                           : name[0] == 'u' ? Code::UInt
                                            : Code::Bool});
    }
    return described;
  }

  static nb::object to_numpy(Tensor result, const Port& port) {
    auto held = std::make_unique<Tensor>(std::move(result));
    const nb::capsule owner(held.get(),
                            [](void* tensor) noexcept { delete static_cast<Tensor*>(tensor); });
    const Tensor& tensor = *held.release();
    const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
    return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                  port.dlpack_type())
        .cast();
  }

  Session& session_;
  std::vector<Port> inputs_, outputs_;
  nb::object device_array_;
  nb::object tensor_name_ = nb::steal(PyUnicode_InternFromString("_tensor"));
  nb::object array_type_ = nb::module_::import_("numpy").attr("ndarray");
  nb::object dtype_name_ = nb::steal(PyUnicode_InternFromString("dtype"));
};

}  // namespace

void bind_plain_call(nb::module_& module) {
  nb::class_<PlainCall>(module, "PlainCall")
      .def(nb::init<Session&, const PlainCall::Ports&, const PlainCall::Ports&, nb::object>(),
           nb::keep_alive<1, 2>())
      .def("run", &PlainCall::run, nb::arg().none());
}

}  // namespace tenon

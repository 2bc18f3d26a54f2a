#include "exchange.h"

#include <cstdint>
#include <memory>

namespace nb = nanobind;

namespace tenon {
namespace {

// As dlpack.h 1.3 has them. They keep this layout for as long as the major version is 1.
struct ManagedTensor {
  std::uint32_t major, minor;
  void* context;
  void (*release)(ManagedTensor*);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

struct ExchangeApi {
  std::uint32_t major, minor;
  void* earlier_version;
  void* allocate;
  int (*lend)(void* object, ManagedTensor** tensor);
  void* make_object;
  void* view;
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** stream);
};

const ExchangeApi* exchange_api_of(nb::handle array) {
  constexpr const char* name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(array.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), name));
  return api->major == 1 ? api : nullptr;
}

bool is_contiguous(const nb::dlpack::dltensor& tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.ndim; tensor.strides != nullptr && axis-- > 0;) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

}  // namespace

std::optional<Tensor> borrow_by_exchange(nb::handle array, DType dtype, nb::dlpack::dtype type) {
  const ExchangeApi* api = exchange_api_of(array);
  // PyTorch's `__dlpack__` refuses such a tensor, whose gradient would be lost.
  if (api == nullptr || nb::getattr(array, "requires_grad", nb::none()).is(Py_True))
    return std::nullopt;
  // The usual way meets the same error, and reports it.
  const auto fails = [](int status) {
    if (status != 0) PyErr_Clear();
    return status != 0;
  };
  ManagedTensor* lent = nullptr;
  if (fails(api->lend(array.ptr(), &lent))) return std::nullopt;
  const std::shared_ptr<ManagedTensor> owner(lent, [](ManagedTensor* held) {
    if (held->release != nullptr) held->release(held);
  });
  const nb::dlpack::dltensor& tensor = lent->tensor;
  const auto [device_type, index] = tensor.device;
  const bool on_gpu = device_type == nb::device::cuda::value;
  void* stream = nullptr;
  if (tensor.dtype != type || !is_contiguous(tensor) || tensor.data == nullptr ||
      (on_gpu ? fails(api->current_stream(device_type, index, &stream)) || stream != nullptr
              : device_type != nb::device::cpu::value))
    return std::nullopt;
  return Tensor(dtype, {tensor.shape, tensor.shape + tensor.ndim},
                static_cast<const char*>(tensor.data) + tensor.byte_offset, owner,
                on_gpu ? Device{Device::Kind::cuda, index} : cpu_device);
}

}  // namespace tenon

#include "cuda/backend.h"

#include <array>
#include <map>
#include <mutex>
#include <tuple>

#include "cuda/output_pool.h"
#include "cuda/program.h"
#include "cuda/queue.h"

namespace tenon::cuda {
namespace {

/// Null if nothing in the process has started it.
CUcontext primary_context(int ordinal) {
  constexpr std::string_view action = "find a tensor's CUDA context";
  static std::mutex mutex;
  static auto& retained = *new std::map<int, CUcontext>;  // Outlives static sessions.
  CUdevice device = 0;
  unsigned flags = 0;
  int is_active = 0;
  check(driver().cuDeviceGet(&device, ordinal), action);
  check(driver().cuDevicePrimaryCtxGetState(device, &flags, &is_active), action);
  if (is_active == 0) return nullptr;
  const std::lock_guard lock(mutex);
  CUcontext& context = retained[ordinal];
  if (context == nullptr) check(driver().cuDevicePrimaryCtxRetain(&context, device), action);
  return context;
}

runtime::Backend::PointerInfo find(const Gpu& gpu, const void* address) {
  using Residence = runtime::Backend::Residence;
  const Gpu::Scope scope(gpu);
  unsigned memory_type = 0;
  int ordinal = 0;
  CUdeviceptr start = 0;
  std::size_t bytes = 0;
  CUcontext context = nullptr;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                        CU_POINTER_ATTRIBUTE_CONTEXT};
  std::array<void*, 5> values{&memory_type, &ordinal, &start, &bytes, &context};
  check(driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(),
                                        device_pointer(address)),
        "find where a tensor is");
  if (memory_type != CU_MEMORYTYPE_DEVICE) {
    const bool is_pinned = memory_type != 0;
    const bool is_shared = is_pinned && gpu.is_integrated && is_mapped_in_place(address);
    return {.residence = is_shared ? Residence::local : Residence::host, .is_pinned = is_pinned};
  }
  runtime::Backend::PointerInfo found{
      ordinal == gpu.index ? Residence::local : Residence::elsewhere,
      {Device::Kind::cuda, ordinal}};
  if (const std::size_t offset = device_pointer(address) - start; offset < bytes)
    found.room = bytes - offset;
  // Memory from a pool or a mapping has no context; frameworks use it in the primary one.
  if (context == nullptr) context = primary_context(ordinal);
  if (context != gpu.context()) found.other_context = context;
  return found;
}

class CudaBackend final : public runtime::Backend {
 public:
  explicit CudaBackend(Gpu gpu) : context_(std::make_shared<DeviceContext>(std::move(gpu))) {}

  Device device() const override { return {Device::Kind::cuda, context_->gpu.index}; }
  std::string name() const override { return context_->gpu.name; }
  bool copies_into_host_memory() const override { return context_->gpu.is_integrated; }
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    outputs_->make_room();
    return context_->gpu.allocate(bytes);
  }
  std::shared_ptr<void> allocate_output(std::size_t bytes, runtime::Queue& queue) override {
    if (context_->gpu.allocator != nullptr || !context_->gpu.has_memory_pools)
      return allocate(bytes);
    return outputs_->allocate(bytes, static_cast<CudaQueue&>(queue).stream());
  }
  std::unique_ptr<runtime::Queue> create_queue(int /*threads*/) override {
    return std::make_unique<CudaQueue>(context_);
  }
  std::unique_ptr<runtime::Program> compile(const ir::Graph& graph, Precision precision) override {
    return make_program(context_, graph, precision);
  }

  PointerInfo locate(const void* address) override { return find(context_->gpu, address); }

 private:
  std::shared_ptr<DeviceContext> context_;
  std::shared_ptr<OutputPool> outputs_ = std::make_shared<OutputPool>(context_->gpu);
};

}  // namespace

bool has_gpu() {
  try {
    driver();
  } catch (const NoGpu&) {
    return false;
  } catch (const Error&) {
    // Opening the back end reports it.
  }
  return !is_forked_child();
}

bool download(void* to, const void* from, std::size_t bytes, void* stream) {
  const Gpu gpu(std::nullopt);
  const Gpu::Scope scope(gpu);
  const runtime::Backend::PointerInfo found = find(gpu, from);
  const bool on_gpu = found.device != cpu_device;
  require(found.room.value_or(bytes) >= bytes,
          "it takes {} bytes, but its GPU allocation has only {} from that address on", bytes,
          found.room.value_or(0));
  auto* const queue = static_cast<CUstream>(stream);
  if (on_gpu) {
    check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), bytes, queue),
          "copy a tensor to the host");
  }
  check(driver().cuStreamSynchronize(queue), "finish the GPU's work");
  return on_gpu;
}

std::shared_ptr<runtime::Backend> open_backend(
    std::optional<int> index, const std::shared_ptr<const DeviceAllocator>& allocator) {
  using Key = std::tuple<unsigned long long, int, const DeviceAllocator*>;
  static std::mutex mutex;
  static std::map<Key, std::weak_ptr<CudaBackend>> by_context;
  Gpu gpu(index);
  gpu.allocator = allocator;
  const std::lock_guard lock(mutex);
  std::erase_if(by_context, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<CudaBackend>& known =
      by_context[{gpu.context_id, gpu.architecture.number, allocator.get()}];
  std::shared_ptr<CudaBackend> backend = known.lock();
  if (backend == nullptr) known = backend = std::make_shared<CudaBackend>(std::move(gpu));
  return backend;
}

}  // namespace tenon::cuda

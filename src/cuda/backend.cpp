#include "cuda/backend.h"

#include <array>
#include <map>

#include "cuda/program.h"
#include "cuda/queue.h"

namespace tenon::cuda {
namespace {

class CudaBackend final : public runtime::Backend {
 public:
  explicit CudaBackend(Gpu gpu) : workshop_(std::make_shared<Workshop>(std::move(gpu))) {}

  Device device() const override { return {Device::Kind::cuda, workshop_->gpu.index}; }
  std::string name() const override { return workshop_->gpu.name; }
  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return workshop_->gpu.allocate(bytes);
  }
  std::unique_ptr<runtime::Queue> create_queue(int /*threads*/) override {
    return std::make_unique<CudaQueue>(workshop_);
  }
  std::unique_ptr<runtime::Program> compile(const ir::Graph& graph, Precision precision) override {
    return make_program(workshop_, graph, precision);
  }

  Residence residence(const void* address) override {
    const Gpu::Scope scope(workshop_->gpu);
    unsigned memory_type = 0;
    int ordinal = 0;
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, 2> values{&memory_type, &ordinal};
    check(driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(),
                                          device_pointer(address)),
          "find where a tensor is");
    if (memory_type != CU_MEMORYTYPE_DEVICE) return Residence::host;
    return ordinal == workshop_->gpu.index ? Residence::local : Residence::elsewhere;
  }

 private:
  std::shared_ptr<Workshop> workshop_;
};

}  // namespace

std::shared_ptr<runtime::Backend> open_backend(std::optional<int> index) {
  static std::mutex mutex;
  static std::map<unsigned long long, std::weak_ptr<CudaBackend>> by_context;
  Gpu gpu(index);
  const std::lock_guard lock(mutex);
  std::erase_if(by_context, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<CudaBackend>& known = by_context[gpu.context_id];
  std::shared_ptr<CudaBackend> backend = known.lock();
  if (backend == nullptr) known = backend = std::make_shared<CudaBackend>(std::move(gpu));
  return backend;
}

}  // namespace tenon::cuda

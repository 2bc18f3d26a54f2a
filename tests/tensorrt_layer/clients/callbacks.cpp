// A progress monitor, an error recorder and a GPU allocator, each alive and then dead. The model
// has static shapes, one input and one output. With a third argument, the driver is the stub.
#include <set>

#include "client.h"

using namespace nvinfer1;

namespace {

struct Monitor : IProgressMonitor {
  void phaseStart(char const* phase, char const* parent, int32_t steps) noexcept override {
    CHECK(steps > 0 && (open.empty() ? parent == nullptr : open.back() == parent));
    open.emplace_back(phase);
  }
  bool stepComplete(char const* phase, int32_t /*step*/) noexcept override {
    CHECK(open.back() == phase);
    return ++steps_seen != cancel_at;
  }
  void phaseFinish(char const* phase) noexcept override {
    CHECK(open.back() == phase);
    open.pop_back();
  }

  std::vector<std::string> open;
  int steps_seen = 0;
  int cancel_at = 0;
};

struct Recorder : IErrorRecorder {
  int32_t getNbErrors() const noexcept override { return static_cast<int32_t>(errors.size()); }
  ErrorCode getErrorCode(int32_t) const noexcept override { return ErrorCode::kUNSPECIFIED_ERROR; }
  ErrorDesc getErrorDesc(int32_t index) const noexcept override { return errors[index].c_str(); }
  bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override { errors.clear(); }
  bool reportError(ErrorCode /*code*/, ErrorDesc description) noexcept override {
    CHECK(std::strlen(description) <= kMAX_DESC_LENGTH);
    errors.emplace_back(description);
    return true;
  }
  RefCount incRefCount() noexcept override { return ++references; }
  RefCount decRefCount() noexcept override { return --references; }

  std::vector<std::string> errors;
  RefCount references = 0;
};

struct Allocator : IGpuAsyncAllocator {
  explicit Allocator(bool stub) : is_stub(stub) {}

  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags,
                      cudaStream_t) noexcept override {
    ++calls;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* stubs_block = reinterpret_cast<void*>((1 << 20) + alignment * calls);
    return *blocks.insert(is_stub ? stubs_block : device_allocate(size)).first;
  }
  bool deallocateAsync(void* memory, cudaStream_t) noexcept override {
    CHECK(blocks.erase(memory) == 1);
    if (!is_stub) device_free(memory);
    return true;
  }

  bool is_stub;
  uint64_t calls = 0;
  std::set<void*> blocks;
};

struct Project {
  Project(Logger& logger, char const* model, IErrorRecorder* recorder = nullptr)
      : builder(createInferBuilder(logger)) {
    builder->setErrorRecorder(recorder);
    network = own(builder->createNetworkV2(0));
    config = own(builder->createBuilderConfig());
    CHECK(own(nvonnxparser::createParser(*network, logger))->parseFromFile(model, 0));
  }

  std::unique_ptr<ICudaEngine> build() const {
    return std::unique_ptr<ICudaEngine>(builder->buildEngineWithConfig(*network, *config));
  }

  std::unique_ptr<IBuilder> builder;
  std::unique_ptr<INetworkDefinition> network;
  std::unique_ptr<IBuilderConfig> config;
};

void try_monitor(Logger& logger, char const* model) {
  const Project project(logger, model);
  // Each build is cancelled a step later, until one is done before that.
  for (int step = 1;; step += 1 + step / 4) {
    Monitor monitor;
    monitor.cancel_at = step;
    project.config->setProgressMonitor(&monitor);
    const bool is_built = project.build() != nullptr;
    CHECK(monitor.open.empty() && is_built == (monitor.steps_seen < step));
    if (is_built) break;
    CHECK(monitor.steps_seen == step && logger.said("cancelled the build"));
  }
  CHECK(project.config->getProgressMonitor() == nullptr && project.build() != nullptr);
}

void try_recorder(Logger& logger, char const* model) {
  Recorder first;
  {
    const Project project(logger, model, &first);
    auto engine = project.build();
    auto context = own(engine->createExecutionContext());
    CHECK(project.network->getErrorRecorder() == &first && first.references > 0);
    CHECK(project.network->getInput(9) == nullptr && engine->getIOTensorName(9) == nullptr);
    CHECK(!context->setTensorAddress(std::string(200, 'x').c_str(), nullptr));
    CHECK(first.errors.size() == 3 && logger.said("the engine has no tensor"));
    {
      Recorder second;
      context->setErrorRecorder(&second);
      CHECK(!context->setOptimizationProfile(5) && second.errors.size() == 1);
      CHECK(own(engine->createEngineInspector())->getErrorRecorder() == &first);
    }
    CHECK(!context->setOptimizationProfile(5) && context->getErrorRecorder() == nullptr);
  }
  CHECK(first.errors.size() == 3 && first.references == 0);
}

void try_allocator(Logger& logger, char const* model, std::string const& folder, bool is_stub) {
  const Project project(logger, model);
  const bool has_gpu = project.builder->platformHasFastInt8();
  auto allocator = std::make_unique<Allocator>(is_stub);
  project.builder->setGpuAllocator(allocator.get());
  auto plan = own(project.builder->buildSerializedNetwork(*project.network, *project.config));
  CHECK((allocator->calls > 0) == has_gpu && allocator->blocks.empty());

  auto runtime = own(createInferRuntime(logger));
  runtime->setGpuAllocator(allocator.get());
  auto engine = own(runtime->deserializeCudaEngine(plan->data(), plan->size()));
  auto context = own(engine->createExecutionContext());
  write_output(folder, 0, run_on_input(*context, folder));
  CHECK(allocator->blocks.empty() != has_gpu);
  allocator.reset();
  context = own(engine->createExecutionContext());
  write_output(folder, 0, run_on_input(*context, folder));
  CHECK(project.build() != nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  Logger logger;
  try_monitor(logger, argv[1]);
  try_recorder(logger, argv[1]);
  try_allocator(logger, argv[1], argv[2], argc > 3);
}

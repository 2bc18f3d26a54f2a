#include "cuda/device_context.h"

#include <algorithm>
#include <atomic>

#include "base/log.h"
#include "base/os/threads.h"

namespace tenon::cuda {
namespace {

/// Where each batch begins, and then the end. The last are small, so that all threads end together.
std::vector<std::size_t> batch_bounds(const std::vector<const KernelSource*>& sources,
                                      std::size_t threads, std::size_t most) {
  std::vector<std::size_t> bounds{0};
  for (std::size_t first = 0, end = 0; first < sources.size(); first = end) {
    const std::size_t size = std::clamp<std::size_t>((sources.size() - first) / threads, 1, most);
    while (end < first + size && sources[end]->prelude == sources[first]->prelude) ++end;
    bounds.push_back(end);
  }
  return bounds;
}

std::vector<std::string> compile_all(const Compiler& compiler, const std::vector<Module*>& modules,
                                     const Progress& progress) {
  constexpr int most_threads = 32;
  std::vector<const KernelSource*> sources;
  for (const Module* module : modules) sources.push_back(&module->source);
  const int threads =
      std::min({available_processors(), most_threads, static_cast<int>(modules.size())});
  const std::vector<std::size_t> bounds = batch_bounds(sources, threads, compiler.batch_size());
  std::vector<std::string> codes(modules.size());
  std::atomic<std::size_t> next = 1, done = 0;
  run_together(threads, [&](int thread) {
    try {
      for (std::size_t i = next++; i < bounds.size(); i = next++) {
        const std::span batch(&sources[bounds[i - 1]], bounds[i] - bounds[i - 1]);
        std::ranges::move(compiler.compile(batch), &codes[bounds[i - 1]]);
        done += batch.size();
        if (thread == 0) report(progress, "compiling kernels", done, modules.size());
      }
    } catch (...) {
      next = bounds.size();
      throw;
    }
  });
  report(progress, "compiling kernels", modules.size(), modules.size());
  return codes;
}

Owned<CUmodule> load_code(const Gpu& gpu, const std::string& code) {
  CUmodule handle = nullptr;
  check(driver().cuModuleLoadData(&handle, code.data()), "load a kernel");
  return gpu.own(handle, driver().cuModuleUnload);
}

}  // namespace

DeviceContext::DeviceContext(Gpu device)
    : gpu(std::move(device)),
      compiler(gpu.architecture, gpu.driver_version, gpu.poses_as_older),
      upload_stream_(gpu.create_stream(false)) {}

void DeviceContext::load(std::span<const std::shared_ptr<Module>> modules,
                         const Progress& progress) {
  std::vector<Module*> missing;
  {
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Module>& module : modules) {
      if (module->function == nullptr && std::ranges::count(missing, module.get()) == 0)
        missing.push_back(module.get());
    }
  }
  if (missing.empty()) return;
  std::ranges::stable_sort(missing, {}, [](const Module* module) -> const std::string& {
    return module->source.prelude;
  });
  const std::vector<std::string> codes = compile_all(compiler, missing, progress);
  std::map<std::string_view, Owned<CUmodule>> loaded;
  for (std::size_t i = 0; i < missing.size(); ++i) {
    Owned<CUmodule>& code = loaded[codes[i]];
    if (code == nullptr) code = load_code(gpu, codes[i]);
    install(*missing[i], code);
  }
}

void DeviceContext::install(Module& module, const Owned<CUmodule>& code) {
  const Driver& cuda = driver();
  CUfunction function = nullptr;
  int registers = 0;
  check(cuda.cuModuleGetFunction(&function, code.get(), module.entry.c_str()), "load a kernel");
  check(cuda.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                gpu.shared_bytes_per_block - static_shared_bytes),
        "give a kernel its shared memory");
  // Two kernels overlap only if the first has set aside shared memory for the second too.
  if (gpu.overlaps_kernels()) {
    check(cuda.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                  CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
          "give a kernel its shared memory");
  }
  if (gpu.architecture.has(Architecture::hopper)) {
    check(cuda.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
          "allow a kernel clusters of 16");
  }
  check(cuda.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function),
        "query a kernel");
  const std::lock_guard lock(mutex_);
  if (module.function != nullptr) return;  // Another thread has been quicker.
  module.handle = code;
  module.registers = registers;
  module.function = function;
}

std::shared_ptr<void> DeviceContext::upload(const Tensor& tensor) {
  std::shared_ptr<void> memory = gpu.allocate(tensor.bytes());
  if (tensor.size() == 0) return memory;
  check(driver().cuMemcpyAsync(device_pointer(memory.get()), device_pointer(tensor.data()),
                               tensor.bytes(), upload_stream_.get()),
        "copy weights to the GPU");
  check(driver().cuStreamSynchronize(upload_stream_.get()), "copy weights to the GPU");
  return memory;
}

std::shared_ptr<void> DeviceContext::weights(const Tensor& constant, const std::string& form,
                                             const std::function<Tensor(const Tensor&)>& make) {
  const decltype(weights_)::key_type key{constant.data(), constant.dtype(), constant.shape(), form};
  {
    const std::lock_guard lock(mutex_);
    if (std::shared_ptr<void> held = weights_[key].lock()) return held;
  }
  // It keeps the constant, so that no other can come to have that address meanwhile.
  const auto owner =
      std::make_shared<std::pair<std::shared_ptr<void>, Tensor>>(upload(make(constant)), constant);
  std::shared_ptr<void> made(owner, owner->first.get());
  const std::lock_guard lock(mutex_);
  if (weights_.size() > 2 * weights_at_last_sweep_) {
    std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
    weights_at_last_sweep_ = weights_.size();
  }
  // Another thread may have uploaded them by now.
  if (std::shared_ptr<void> held = weights_[key].lock()) return held;
  weights_[key] = made;
  return made;
}

int DeviceContext::fault_code(const std::string& message) {
  const std::lock_guard lock(mutex_);
  const auto position = std::ranges::find(fault_messages_, message) - fault_messages_.begin();
  if (position == std::ssize(fault_messages_)) fault_messages_.push_back(message);
  return static_cast<int>(position) + 1;
}

std::string DeviceContext::fault_message(int code) {
  const std::lock_guard lock(mutex_);
  return fault_messages_.at(code - 1);
}

void DeviceContext::watch_runs(const Owned<CUevent>& last_run) {
  const std::lock_guard lock(mutex_);
  std::erase_if(last_runs_, [](const auto& event) { return event.expired(); });
  last_runs_.emplace_back(last_run);
}

bool DeviceContext::has_runs_in_flight() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(last_runs_, [](const auto& watched) {
    const Owned<CUevent> event = watched.lock();
    return event != nullptr && driver().cuEventQuery(event.get()) != CUDA_SUCCESS;
  });
}

}  // namespace tenon::cuda

#include "cuda/driver/gpu.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "cuda/driver/absent_gpu.h"
#include "tenon/options.h"

namespace tenon::cuda {
namespace {

/// What the driver's own blocks have.
constexpr std::size_t block_alignment = 256;

int wanted_architecture(int own) {
  const std::string text = environment("TENON_ARCHITECTURE");
  int wanted = own;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), wanted);
  require((text.empty() || parsed.ec == std::errc()) && *parsed.ptr == '\0' &&
              wanted >= oldest_architecture && wanted <= own,
          "TENON_ARCHITECTURE must be a number from {} to this GPU's {}, not '{}'",
          oldest_architecture, own, text);
  return wanted;
}

}  // namespace

Gpu::Gpu(std::optional<int> wanted_index) {
  const Driver& cuda = driver();
  int count = 0;
  check(cuda.cuDeviceGetCount(&count), "count the GPUs");
  CUdevice current = 0;
  check(cuda.cuCtxGetCurrent(&context_), "find the current CUDA context");
  if (context_ != nullptr) check(cuda.cuCtxGetDevice(&current), "find the current GPU");
  index = wanted_index.value_or(current);
  require(index >= 0 && index < count, "there is no GPU {}: the driver sees {}", index, count);
  CUdevice device = 0;
  check(cuda.cuDeviceGet(&device, index), "open the GPU");
  // The primary context is never released: starting it again takes a long time.
  if (context_ == nullptr || current != device)
    check(cuda.cuDevicePrimaryCtxRetain(&context_, device), "start a CUDA context");
  check(cuda.cuCtxGetId(context_, &context_id), "identify the CUDA context");
  std::array<char, 256> text{};
  check(cuda.cuDeviceGetName(text.data(), text.size() - 1, device), "read the GPU's name");
  name = text.data();
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(cuda.cuDeviceGetAttribute(&value, which, device), "query the GPU");
    return value;
  };
  const int own = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                  attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  // Clocks are in kHz, and memory moves a word of the bus's width twice in each cycle.
  cycles_per_second = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  bytes_per_second = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                     attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  has_memory_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  shares_page_tables =
      attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) != 0;
  is_integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
  is_absent = absent_gpu() != nullptr;
  check(cuda.cuDriverGetVersion(&driver_version), "read the driver's version");
  require(own >= oldest_architecture, "{} is sm_{}, but Tenon needs sm_{} or later", name, own,
          oldest_architecture);
  require(driver_version >= 12000 || !architecture_of(own).has(Architecture::tma),
          "{} needs a driver for CUDA 12 or later (release 525 or later), but has one for CUDA {}",
          name, cuda_release(driver_version));
  architecture = architecture_of(wanted_architecture(own));
  poses_as_older = architecture.number != own;
  if (poses_as_older) {
    architecture.features &= ~Architecture::wgmma;
    shared_bytes_per_block = std::min(shared_bytes_per_block, architecture.shared_bytes_per_block);
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver is open by now.
Gpu::Scope::Scope(CUcontext context, unsigned long long id) noexcept {
  if (is_forked_child()) return;
  CUcontext current = nullptr;
  unsigned long long found = 0;
  const CUresult result = driver().cuCtxGetId(context, &found);
  // A driver that is short of memory says nothing about the context.
  alive_ = result == CUDA_ERROR_OUT_OF_MEMORY || (result == CUDA_SUCCESS && found == id);
  if (!alive_) return;
  driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
  driver().cuCtxGetCurrent(&current);
  if (current == context) return;
  entering_ = driver().cuCtxPushCurrent(context);
  pushed_ = entering_ == CUDA_SUCCESS;
}

void Gpu::Scope::require_current() const { check(entering_, "make the CUDA context current"); }

// NOLINTNEXTLINE(bugprone-exception-escape): the driver is open by now.
Gpu::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
  if (alive_) driver().cuThreadExchangeStreamCaptureMode(&capture_mode_);
}

void Gpu::check_alive() const {
  driver();  // It throws in a forked child.
  require(Scope(*this).is_alive(),
          "the CUDA context in which this session was made has been destroyed; make a new session");
}

// A pool hands a block on while work on it may still be queued, so both ends wait for that.
std::shared_ptr<void> Gpu::allocate_from_caller(std::size_t bytes) const {
  void* const address = allocator->allocate(bytes, block_alignment);
  require(address != nullptr, "cannot allocate {} bytes on {}: the allocator gave no memory", bytes,
          name);
  std::shared_ptr<void> memory = own(address, [source = allocator](void* block) {
    wait_for_all_streams();
    source->release(block);
  });
  require(device_pointer(address) % block_alignment == 0 && !is_pageable(address),
          "the allocator gave {}, which is not GPU memory with an alignment of {}", address,
          block_alignment);
  wait_for_all_streams();
  return memory;
}

std::shared_ptr<void> Gpu::allocate(std::size_t bytes) const {
  const Scope scope(*this);
  if (allocator != nullptr) return allocate_from_caller(std::max<std::size_t>(bytes, 1));
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
  if (result != CUDA_SUCCESS) check(result, fmt::format("allocate {} bytes on {}", bytes, name));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return own(reinterpret_cast<void*>(address),
             [](void* memory) { driver().cuMemFree(device_pointer(memory)); });
}

Owned<CUstream> Gpu::create_stream(bool blocking) const {
  const Scope scope(*this);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING),
        "create a CUDA stream");
  return own(stream, driver().cuStreamDestroy);
}

Owned<CUevent> Gpu::create_event(CUevent_flags flags) const {
  const Scope scope(*this);
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "create a CUDA event");
  return own(event, driver().cuEventDestroy);
}

bool has_tegra_cuda() {
  const auto attribute = [](CUdevice_attribute which) {
    int value = 0;
    driver().cuDeviceGetAttribute(&value, which, 0);
    return value;
  };
  try {
    return architecture_of(10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR))
        .has(Architecture::tegra);
  } catch (const Error&) {
    return false;  // There is no driver that works.
  }
}

// CUDA's calls for this, cuCtxSynchronize and cuCtxRecordEvent, invalidate every capture in the
// context. cuMemFree has to wait as they do, since any stream may be using the block, and does not.
// NOLINTNEXTLINE(bugprone-exception-escape): the driver is open by now.
void wait_for_all_streams() noexcept {
  CUdeviceptr block = 0;
  if (driver().cuMemAlloc(&block, 1) == CUDA_SUCCESS)
    driver().cuMemFree(block);
  else
    driver().cuCtxSynchronize();
}

bool is_pageable(const void* address) {
  unsigned memory_type = 0;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void* value = &memory_type;
  check(driver().cuPointerGetAttributes(1, &attribute, &value, device_pointer(address)),
        "find where memory is");
  return memory_type == 0;
}

bool is_mapped_in_place(const void* address) {
  CUdeviceptr mapped = 0;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
  void* value = &mapped;
  check(driver().cuPointerGetAttributes(1, &attribute, &value, device_pointer(address)),
        "find where memory is");
  return mapped == device_pointer(address);
}

}  // namespace tenon::cuda

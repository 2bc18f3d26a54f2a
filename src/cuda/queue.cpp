#include "cuda/queue.h"

#include <atomic>
#include <utility>

#include "base/log.h"
#include "cuda/cuda_graph.h"
#include "cuda/recording.h"
#include "cuda/tuning/timing.h"

namespace tenon::cuda {

CudaQueue::CudaQueue(std::shared_ptr<DeviceContext> context)
    : context_(std::move(context)),
      own_stream_(context_->gpu.create_stream(true)),
      stream_(own_stream_.get()),
      last_run_(context_->gpu.create_event(CU_EVENT_DISABLE_TIMING)) {
  const Gpu::Scope scope(context_->gpu);
  void* flag = nullptr;
  check(driver().cuMemHostAlloc(&flag, sizeof(int), CU_MEMHOSTALLOC_DEVICEMAP),
        "allocate pinned host memory");
  flag_ = context_->gpu.own(flag, driver().cuMemFreeHost);
  *static_cast<int*>(flag) = 0;
  context_->watch_runs(last_run_);
}

CudaQueue::~CudaQueue() {
  try {
    if (Gpu::Scope(context_->gpu).is_alive() && !own_stream_is_busy_) set_fault_aside();
  } catch (...) {
    // The log's handler has failed, so there is nobody to tell.
  }
}

void CudaQueue::use_stream(std::optional<void*> stream) {
  context_->gpu.check_alive();
  if (own_stream_is_busy_) {
    // The call that left this run behind has failed already.
    stream_ = own_stream_.get();
    wait();
    take_fault();
    own_stream_is_busy_ = false;
  }
  stream_ = stream ? static_cast<CUstream>(*stream) : own_stream_.get();
  is_only_run_ = false;
}

bool CudaQueue::is_capturing() {
  if (is_on_own_stream()) return false;
  const Gpu::Scope scope(context_->gpu);
  CUstreamCaptureStatus status{};
  check(driver().cuStreamIsCapturing(stream_, &status), "use the given CUDA stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

std::optional<std::size_t> CudaQueue::room_in_capture(const void* address) {
  const Gpu::Scope scope(context_->gpu);
  return cuda::room_in_capture(stream_, address);
}

void CudaQueue::begin_run(bool may_wait) {
  constexpr std::string_view action = "wait for the session's last run";
  const Driver& cuda = driver();
  const Gpu::Scope scope(context_->gpu);
  if (is_on_own_stream()) {
    if (std::exchange(own_stream_is_busy_, true)) return;  // A benchmark's runs count as one.
    // The call is going to wait anyway.
    if (last_stream_) check(cuda.cuEventSynchronize(last_run_.get()), action);
    last_stream_.reset();
    is_only_run_ = true;
  } else {
    unsigned long long id = 0;
    check(cuda.cuStreamGetId(stream_, &id), action);
    if (last_stream_.value_or(id) != id)
      check(cuda.cuStreamWaitEvent(stream_, last_run_.get(), 0), action);
    last_stream_ = id;
    is_only_run_ = may_wait && cuda.cuEventQuery(last_run_.get()) == CUDA_SUCCESS;
  }
  set_fault_aside();
}

void CudaQueue::end_run() noexcept {
  if (is_on_own_stream()) return;
  const Gpu::Scope scope(context_->gpu);
  // This fails only with the stream or the context, which the next call reports.
  driver().cuEventRecord(last_run_.get(), stream_);
}

void CudaQueue::follow_default_stream_of(void* context) {
  // On a stream of their own making, callers order their work themselves.
  if (!is_on_own_stream() && stream_ != nullptr && stream_ != CU_STREAM_LEGACY &&
      stream_ != CU_STREAM_PER_THREAD)
    return;
  constexpr std::string_view action = "wait for a tensor from another CUDA context";
  const Driver& cuda = driver();
  unsigned long long id = 0;
  check(cuda.cuCtxGetId(static_cast<CUcontext>(context), &id), action);
  const Gpu::Scope theirs(static_cast<CUcontext>(context), id);
  CUevent event = nullptr;
  check(cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), action);
  const Owned<CUevent> owned(event, cuda.cuEventDestroy);
  check(cuda.cuEventRecord(event, CU_STREAM_LEGACY), action);
  const Gpu::Scope ours(context_->gpu);
  check(cuda.cuStreamWaitEvent(stream_, event, 0), action);
}

void CudaQueue::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const Gpu& gpu = context_->gpu;
  const Gpu::Scope scope(gpu);
  if (recording_ != nullptr) return recording_->add_copy(copy_kernel_, to, from, bytes);
  if (bytes >= Staging::least_bytes && is_pageable(from) != is_pageable(to) && !is_capturing()) {
    return is_pageable(from) ? staging_.upload(to, from, bytes, stream_)
                             : staging_.download(to, from, bytes, stream_);
  }
  check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), bytes, stream_),
        "copy an input or output");
  // Other GPUs cannot reach pageable memory, so the driver has made a copy of it by now.
  if (gpu.shares_page_tables && is_pageable(from) && !is_capturing()) wait();
}

void CudaQueue::wait() {
  const Gpu::Scope scope(context_->gpu);
  const GpuActivity::Use use(context_->gpu.index);
  check(driver().cuStreamSynchronize(stream_), "finish the GPU's work");
}

std::optional<std::string> CudaQueue::take_fault() {
  const std::atomic_ref flag(*static_cast<int*>(flag_.get()));
  if (flag.load() == 0) return std::nullopt;
  return context_->fault_message(flag.exchange(0));
}

void CudaQueue::set_fault_aside() {
  if (const std::optional<std::string> fault = take_fault())
    log(Severity::warning, earlier_fault_.emplace("an earlier run failed: " + *fault));
}

void CudaQueue::report_faults() {
  if (!is_only_run_) return;
  if (const std::optional<std::string> fault = take_fault()) throw Error(*fault);
}

void CudaQueue::synchronize() {
  wait();
  std::optional<std::string> fault = take_fault();
  if (is_on_own_stream())
    own_stream_is_busy_ = false;
  else if (auto earlier = std::exchange(earlier_fault_, {}); !fault)
    fault = std::move(earlier);
  if (fault) throw Error(*fault);
}

std::vector<double> CudaQueue::time(const std::function<void()>& work, int runs) {
  const Gpu::Scope scope(context_->gpu);
  const GpuActivity::Use use(context_->gpu.index);
  return time_on_stream(context_->gpu, stream_, work, runs);
}

void CudaQueue::lend(const std::function<void(void* stream)>& work) {
  const Gpu::Scope scope(context_->gpu);
  work(stream_);
}

std::unique_ptr<runtime::Recording> CudaQueue::record(const std::function<void()>& work) {
  auto made = std::make_unique<CudaRecording>(context_, *this);
  recording_ = made.get();
  try {
    work();
  } catch (...) {
    recording_ = nullptr;
    throw;
  }
  recording_ = nullptr;
  return made;
}

}  // namespace tenon::cuda

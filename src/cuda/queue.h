#pragma once

#include "cuda/device_context.h"
#include "cuda/staging.h"
#include "cuda/tables.h"
#include "runtime/gpu_queue.h"

namespace tenon::cuda {

class CudaRecording;

class CudaQueue final : public runtime::GpuQueue {
 public:
  explicit CudaQueue(std::shared_ptr<DeviceContext> context);
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;
  ~CudaQueue() override;

  CUstream stream() const { return stream_; }
  /// Host memory that kernels can write, so that reading it costs no transfer.
  void* fault_flag() const { return flag_.get(); }
  TablePool& table_pool() const { return *table_pool_; }
  /// Where work goes instead of the stream, during record().
  CudaRecording* recording() const { return recording_; }

  void use_stream(std::optional<void*> stream) override;
  bool is_capturing() override;
  std::optional<std::size_t> room_in_capture(const void* address) override;
  void begin_run(bool may_wait) override;
  void end_run() noexcept override;
  void follow_default_stream_of(void* context) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void wait() override;
  void report_faults() override;
  void synchronize() override;
  std::vector<double> time(const std::function<void()>& work, int runs) override;
  void lend(const std::function<void(void* stream)>& work) override;
  std::unique_ptr<runtime::Recording> record(const std::function<void()>& work) override;

 private:
  bool is_on_own_stream() const { return stream_ == own_stream_.get(); }
  std::optional<std::string> take_fault();
  /// Logs a fault that no call has reported, and keeps it for synchronize().
  void set_fault_aside();

  std::shared_ptr<DeviceContext> context_;
  Owned<CUstream> own_stream_;
  CUstream stream_;
  std::shared_ptr<void> flag_;
  Staging staging_{context_->gpu};
  std::shared_ptr<TablePool> table_pool_ = std::make_shared<TablePool>();
  CudaRecording* recording_ = nullptr;
  std::shared_ptr<Module> copy_kernel_;

  /// The caller's stream on which the last run ended with `last_run_`. The caller may have
  /// destroyed it since, so it goes by its number.
  std::optional<unsigned long long> last_stream_;
  Owned<CUevent> last_run_;
  /// From the start of a run there until synchronize(), which a call that fails never reaches.
  bool own_stream_is_busy_ = false;
  /// Whether a fault that shows now can only be the current run's.
  bool is_only_run_ = false;
  std::optional<std::string> earlier_fault_;
};

}  // namespace tenon::cuda

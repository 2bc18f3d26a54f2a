#pragma once

#include "runtime/backend.h"

namespace tenon::runtime {

/// Work that has been recorded with all its addresses, and can be put on its queue many times.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() = 0;
};

/// A queue that is a CUDA stream, on which a user's own kernels can run.
class GpuQueue : public Queue {
 public:
  /// Calls `work` with the stream, while the queue's CUDA context is current.
  virtual void lend(const std::function<void(void* stream)>& work) = 0;
  /// Gathers the plans that `work` runs and the copies that it makes, without running any.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& work) = 0;
};

}  // namespace tenon::runtime

#pragma once

#include "runtime/backend.h"

namespace tenon::runtime {

/// A queue that is a CUDA stream, on which a user's own kernels can run.
class GpuQueue : public Queue {
 public:
  /// Calls `work` with the stream, while the queue's CUDA context is current.
  virtual void lend(const std::function<void(void* stream)>& work) = 0;
};

}  // namespace tenon::runtime

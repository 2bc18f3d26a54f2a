#pragma once

#include "cuda/driver/gpu.h"

namespace tenon::cuda {

/// Copies between pageable memory and a GPU through a pinned buffer. The driver would do so too,
/// but with one thread, which is several times slower than the bus.
class Staging {
 public:
  /// Smaller copies would not repay waking a thread.
  static constexpr std::size_t least_bytes = 1 << 20;

  explicit Staging(const Gpu& gpu) : gpu_(gpu) {}

  /// Each part sets out as soon as it is in the buffer. The source may change afterwards.
  void upload(void* to, const void* from, std::size_t bytes, CUstream stream);
  /// Waits for the copy.
  void download(void* to, const void* from, std::size_t bytes, CUstream stream);

 private:
  /// Waits until no copy reads the buffer.
  char* reserve(std::size_t bytes);
  void upload_segment(char* to, const char* from, std::size_t bytes, CUstream stream);

  const Gpu& gpu_;
  std::shared_ptr<void> buffer_;
  std::size_t room_ = 0;
  /// Recorded after the last copy from the buffer.
  Owned<CUevent> drained_;
};

}  // namespace tenon::cuda

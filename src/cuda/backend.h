#pragma once

#include <memory>
#include <optional>

#include "runtime/backend.h"

namespace tenon::cuda {

/// The machine has no GPU at all, as opposed to one that cannot be used.
class NoGpu : public Error {
 public:
  using Error::Error;
};

/// Whether the driver is there and sees a GPU, even if it then fails to start.
bool has_gpu();

/// The back end for GPU `index` or, given none, for the calling thread's current one. It works in
/// the thread's current context if that is on the GPU, and in the primary context otherwise.
std::shared_ptr<runtime::Backend> open_backend(
    std::optional<int> index, const std::shared_ptr<const DeviceAllocator>& allocator);

/// Waits for `stream`, and copies to the host if `from` is on a GPU. Returns whether it is.
bool download(void* to, const void* from, std::size_t bytes, void* stream);

}  // namespace tenon::cuda

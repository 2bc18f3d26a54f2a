// A driver for a GPU that is in another machine. Its memory is only addresses, and it runs nothing,
// so a session on it goes through all of planning, and leaves its kernels in the cache.
#pragma once

#include <string_view>

#include "tenon/precompile.h"

namespace tenon::cuda {

/// Makes it this process's driver for good, so no other may have been opened.
void use_absent_gpu(const GpuDescription& gpu);
/// Null unless that was done.
const GpuDescription* absent_gpu();

/// Null for a function that has nothing to do but succeed.
void* absent_gpu_function(std::string_view symbol);

}  // namespace tenon::cuda

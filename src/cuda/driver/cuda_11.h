// JetPack 5 stays at CUDA 11.4. What its driver lacks is made here from what it has, so the rest of
// the back end is written for CUDA 12 alone.
#pragma once

#include <string_view>

#include "tenon/os.h"

namespace tenon::cuda {

/// What serves in place of a function that `driver` lacks, or null.
void* cuda_11_substitute(const SharedLibrary& driver, std::string_view symbol);

}  // namespace tenon::cuda

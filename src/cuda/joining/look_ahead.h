// A decoder's token is a chain of short kernels, each of which can fetch its weights or its cache
// before it waits for the one before. So in such a chain a kernel lets the next start as soon as it
// has started itself, and as many are fetching as the GPU has room for.
#pragma once

#include "cuda/launch.h"

namespace tenon::cuda {

/// Sets the order of those among a plan's launches that look ahead.
void look_ahead(Launches& launches, const Gpu& gpu);

}  // namespace tenon::cuda

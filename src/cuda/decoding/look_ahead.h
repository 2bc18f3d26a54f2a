// A decoder's token is a chain of short kernels, each of which can fetch its weights or its cache
// before it waits for the one before. So in such a chain a kernel lets the next start as soon as it
// has started itself, and as many are fetching as the GPU has room for.
#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// Adds the argument that kernels/look_ahead.cuh reads. It must be the kernel's last, and its
/// launch must be marked as `looks_ahead`.
void write_look_ahead(KernelWriter& writer);

/// Fills that argument in, for the launches of a plan.
void look_ahead(Launches& launches, const Gpu& gpu);
/// Clears it, for a launch that runs without the others.
void stop_looking_ahead(Launch& launch);

}  // namespace tenon::cuda

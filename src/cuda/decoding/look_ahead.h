// A decoder's token is a chain of short kernels, and takes as long as their weights take to arrive.
// Memory must not idle while one kernel ends and the next starts, or while attention runs. So a
// kernel that looks ahead lets the next start before it has waited itself, and has later kernels'
// weights brought into L2.
#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// Adds the arguments that kernels/look_ahead.cuh reads. They must be the kernel's last, and its
/// launch must be marked as `looks_ahead`.
void write_look_ahead(KernelWriter& writer);

/// Fills those arguments in, for launches that run in this order.
void look_ahead(Launches& launches, const Gpu& gpu);
/// Clears them, for a launch that runs without the others.
void stop_looking_ahead(Launch& launch);

}  // namespace tenon::cuda

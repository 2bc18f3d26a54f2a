#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// The elements that a thread takes at a time. They lie within one position of the cache.
int update_width(const ir::Graph& graph, const ir::Node& update);

/// Writes the members that kernels/update.cuh needs, for a node of the writer's group.
void write_update_problem(KernelWriter& writer, const ir::Node& update);

}  // namespace tenon::cuda

// The launches of the primitives that order, select and scatter. Each may take several kernels.
#pragma once

#include <functional>

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// Writes the members of a kernel's problem.
using Describe = std::function<void(KernelWriter&)>;

/// A kernel whose first arguments are `words`. A step that may need several with one entry tells
/// them apart by `variant`.
Launch launch_with_words(StepContext& step, const KernelWriter::Entry& entry,
                         const std::vector<Word>& words, const LaunchShape& shape,
                         const Describe& describe, const std::string& variant = {});

/// A member that gives `width` neighbouring elements of the anchor's operand, from an offset on.
/// It computes them if they are the group's prologue.
void write_operand(KernelWriter& writer, std::string_view name, std::size_t operand, int width);
void write_combiner(KernelWriter& writer, ir::Op op);

Launches scan_launches(StepContext& step);
Launches compact_launches(StepContext& step);
Launches sort_launches(StepContext& step);
Launches top_k_launches(StepContext& step);
Launches scatter_launches(StepContext& step);
Launches suppress_launches(StepContext& step);

}  // namespace tenon::cuda

#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// The widest vector, up to `most`, in which the anchor's result can go through the epilogue.
int epilogue_width(const StepContext& step, int most);

/// Writes the members that every anchor's kernel has, for a result seen as a matrix whose columns
/// are its last axis: `width`; the types `Element` (stored), `Sum` and `Result`; `rows(p)` and
/// `columns(p)`; `finish(p, row, column, lanes)`, the epilogue; `prefetch_constants(p, column)`,
/// for its biases and scales; and `output(p, row, column)`.
void write_epilogue(KernelWriter& writer, int width);

}  // namespace tenon::cuda

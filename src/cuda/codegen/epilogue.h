#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// Whether result i of the anchor is stored as element i of the step's output. An epilogue may move
/// its results instead, drop some, store two for each, or make one of each pair of columns. So a
/// kernel must store what `finish` gives where `output` says, whatever their types, or else ask
/// this.
bool stores_in_order(const StepContext& step);
/// The fewest columns that `finish` can take at a time: 2 if it works on pairs, and else 1.
int least_width(const StepContext& step);

/// The widest vector, up to `most`, in which the anchor's result can go through the epilogue.
int epilogue_width(const StepContext& step, int most);

/// Writes the members that every anchor's kernel has, for a result seen as a matrix whose columns
/// are its last axis: `width`; the types `Element` (stored), `Sum` and `Result`; `rows(p)` and
/// `columns(p)`; `finish(p, row, column, lanes)`, the epilogue; `prefetch_constants(p, column)`,
/// for its biases and scales; and `output(p, row, column)`.
void write_epilogue(KernelWriter& writer, int width);

/// An input of the result's size that the epilogue reads position by position, if there is one.
std::optional<ir::Value> find_residual(const StepContext& step);

struct ResidualRows {
  Word first;
  std::int64_t pitch_bytes;
};

/// Where it lies, which may be within a larger tensor.
ResidualRows residual_rows(StepContext& step, ir::Value residual);

/// Writes `finish`. Given a residual, it takes that value's lanes as one more argument.
void write_finish(KernelWriter& writer, int width, std::optional<ir::Value> residual);

}  // namespace tenon::cuda

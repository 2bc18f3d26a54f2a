// Matrix products and convolutions as the one problem that cuda/kernels/operands.cuh describes.
#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

struct ProductSize {
  std::int64_t batches, rows, columns, depth;

  std::int64_t results() const { return batches * rows * columns; }
};

/// For the shapes being planned.
ProductSize product_size(const StepContext& step);

/// The elements from one pixel of a convolution's input to the next. An ungrouped one may read some
/// of a wider tensor's channels.
std::int64_t pixel_pitch(const StepContext& step);

/// An operand whose matrices are evenly spaced. Strides are in elements.
struct MatrixStrides {
  std::int64_t batch, row, depth;
};

/// Nothing for the windows of a convolution, unless they are single pixels, and for batches that
/// broadcast unevenly.
std::optional<MatrixStrides> matrix_strides(const StepContext& step, std::size_t operand);

/// Whether both operands can be read `width` elements of depth at a time.
bool has_depth_vectors(const StepContext& step, int width);

/// Whether an operand of a matrix product can be read `width` rows at a time.
bool has_row_vectors(const StepContext& step, std::size_t operand, int width);

/// Whether the GPU has an mma.sync for the step's elements, be it only Volta's.
bool has_mma(const StepContext& step);

/// The widest epilogue, up to `most`, that stays inside one batch.
int product_width(const StepContext& step, int most);

/// Writes the epilogue's members, and `product(p)`, `a(p, batch)` and `b(p, batch)`. A
/// kernel that has its own form of the weights does without `b`.
void write_product_problem(KernelWriter& writer, int width, bool with_b = true);

/// Writes `a_end(p)` or `b_end(p)`: the end of the tensor in which the operand lies.
void write_operand_end(KernelWriter& writer, std::size_t operand);

}  // namespace tenon::cuda

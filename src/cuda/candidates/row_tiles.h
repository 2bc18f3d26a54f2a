// Launches of kernels/reduce.cuh, which takes a reduction, softmax or normalization of any shape.
#pragma once

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

/// How a step's rows lie in memory, and how its kernel reads them.
struct RowLayout {
  /// Whether a row's elements are neighbours. Otherwise the rows are.
  bool along_rows;
  /// The elements in one read.
  int width;
  /// How many neighbouring rows count as one.
  int group;
  std::int64_t rows, length;

  /// The threads that the rows give work to, if none is shared.
  std::int64_t vectors() const { return along_rows ? rows : rows / width; }
  /// That each of those makes.
  std::int64_t reads() const { return along_rows ? length / width : length; }
};

RowLayout row_layout(const StepContext& step);

/// A block has `results` x `parts` threads, of which `parts` share a row.
struct RowBlock {
  int results, parts;
  /// The blocks that share its rows in one launch.
  int cluster = 1;
};

/// Rows are shared among blocks too, if there would be too few to fill the GPU and `may_split`.
/// Gives nothing if the GPU lacks the shared memory.
std::optional<Launches> row_tile_launches(StepContext& step, RowBlock block, bool may_split);

/// Writes the members that both kernels of a softmax or normalization need.
void write_row_settings(KernelWriter& writer);

}  // namespace tenon::cuda

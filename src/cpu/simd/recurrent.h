// The gates of recurrent cells.
#pragma once

#include <cstdint>

#include "ir/primitives/recurrent.h"

namespace tenon::cpu {

/// Neighbouring cells of one row of the batch, in one phase of a step.
struct CellRun {
  std::int64_t count;
  /// The products of the phase's gates, `sum_stride` apart. Each is a whole number of vectors.
  const float* sums;
  std::int64_t sum_stride;
  /// The rows of these two are `stride` apart.
  const float* inputs;
  const float* extras;
  std::int64_t stride;
  /// The hidden state before the step.
  const float* hidden;
  /// An LSTM's cell state, or a GRU's update gate between its two phases.
  float* memory;
  /// The next hidden state or, in the first of two phases, the one that has been reset.
  float* out;
};

void advance_cells(const ir::Recurrence& form, std::int64_t direction, int phase,
                   const CellRun& run);

}  // namespace tenon::cpu

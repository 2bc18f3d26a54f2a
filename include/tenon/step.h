#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tenon/tensor.h"

namespace tenon {

/// One step of a plan.
struct Step {
  /// The fused operations, such as "convolution+add+relu".
  std::string operations;
  /// The type and shape that it writes.
  std::string result;
  /// The kernel that was chosen.
  std::string kernel;
  /// The names of the ONNX nodes that it covers.
  std::vector<std::string> nodes;
  /// Whether the host computes it. On a GPU that is only shape arithmetic, done once for each
  /// shape.
  bool on_host = false;
  /// Set by Session::profile.
  double milliseconds = 0;
  /// What it reads, without the weights, and what it writes. Only the engine's inputs and outputs
  /// have the model's names; other tensors are numbered, as in "%12".
  std::vector<TensorInfo> inputs = {};
  std::vector<TensorInfo> outputs = {};
  /// The least that it must read and write, weights included, and its arithmetic operations.
  double bytes = 0;
  double arithmetic = 0;
  /// The time that the slower of those takes at the GPU's peak, and at least that of one launch.
  /// Zero where the peak is not known, as on the CPU.
  double floor_milliseconds = 0;
  /// How often it ran in a profile, if it is in a loop. The times and counts are sums over these.
  std::int64_t rounds = 1;
};

/// What a run with certain shapes will do.
struct PlanSummary {
  std::vector<Step> steps;
  /// The device memory that the session needs for it, besides weights, inputs and outputs.
  std::size_t memory_bytes = 0;
};

}  // namespace tenon

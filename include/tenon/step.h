#pragma once

#include <string>
#include <vector>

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
};

}  // namespace tenon

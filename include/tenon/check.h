#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tenon/engine.h"

namespace tenon {

struct CheckOptions {
  BuildOptions build = {};
  SessionOptions session = {};
  /// The largest error that passes; 0 takes the precision's own.
  double tolerance = 0;
  /// On a failure, look for a few nodes that mend it when they are kept in float32.
  bool fix = false;
  /// On a failure, give a small model that still fails.
  bool reduce = false;
};

struct CheckReport {
  bool passed = true;
  /// The verdict and its cause, for people.
  std::string message = {};
  Device device = {};
  /// The worst output's ‖found - expected‖ / ‖expected‖ or, for integers, the share of its elements
  /// that differ. Infinite for a wrong shape, a failed run, or a NaN or infinity of the engine's.
  double error = 0;
  double tolerance = 0;
  /// The first ONNX node that goes wrong.
  std::string node = {};
  /// The nodes that fail by themselves, given right inputs: that one, or those that it takes.
  std::vector<std::string> nodes = {};
  /// With `fix`, an engine that passes, if there is one, and the BuildOptions::keep_float32 of it.
  std::optional<Engine> fixed = {};
  std::vector<std::string> keep_float32 = {};
  /// With `reduce`, an ONNX file of `nodes`, and the inputs on which it fails.
  std::string reduced_model = {};
  TensorMap reduced_inputs = {};
};

/// Runs the optimized engine beside the reference kernels, which are slow, on inputs in host
/// memory. It throws only if the comparison cannot be made.
TENON_API CheckReport check(const Network& network, const TensorMap& inputs,
                            const CheckOptions& options = {});

}  // namespace tenon

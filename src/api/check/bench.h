#pragma once

#include <memory>

#include "api/check/deviation.h"
#include "onnx/model.h"
#include "runtime/backend.h"
#include "tenon/check.h"

namespace tenon::checking {

/// A model, its inputs, and the reference's outputs for them.
struct Case {
  onnx::Model model;
  TensorMap inputs;
  TensorMap expected;
};

/// One way to build and run a case.
struct Setting {
  Precision precision;
  std::vector<std::string> keep_float32;
  /// Makes the CPU, which widens 16-bit tensors, round each one as a GPU does when it stores it.
  bool rounds = false;
};

/// Builds cases, runs them on one device, and compares.
class Bench {
 public:
  explicit Bench(const CheckOptions& options);

  const runtime::Backend& backend() const { return *backend_; }
  /// The worst of the outputs. A run that throws is infinitely wrong.
  Deviation measure(const Case& tried, const Setting& setting) const;

 private:
  const CheckOptions& options_;
  std::shared_ptr<runtime::Backend> backend_;
};

/// Runs a graph as it is on the reference kernels.
TensorMap run_reference(ir::Graph graph, const TensorMap& inputs, const Progress& progress);

}  // namespace tenon::checking

#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/log.h"
#include "tenon/tensor.h"

namespace tenon {

/// How a model's float32 arithmetic may be done. Inputs and outputs always keep their types.
enum class Precision {
  fp32,  ///< Exact.
  tf32,  ///< Products on the GPU may round their operands to 10 bits.
  fp16,  ///< Weights and activations are stored as float16; sums stay in float32.
  bf16,  ///< Likewise, as bfloat16.
};

TENON_API std::string_view name_of(Precision precision);
TENON_API Precision parse_precision(std::string_view name);

/// The shapes that an input is expected to have. Kernels are tuned for `opt`; any shape still runs.
struct ShapeRange {
  Dims min;
  Dims opt;
  Dims max;
};

using ShapeHints = std::map<std::string, ShapeRange>;

/// The kernels that won their timing, each under a digest of its step and of the GPU's model.
using Tuning = std::map<std::string, std::string>;

/// Text that an engine carries for its user. Tenon gives it no meaning.
using Metadata = std::map<std::string, std::string>;

struct BuildOptions {
  Precision precision = Precision::fp32;
  ShapeHints shapes = {};
  Progress progress = {};
  Metadata metadata = {};
  /// ONNX nodes whose weights and results stay in float32 in the 16-bit modes. A node without a
  /// name goes by that of its first output. A node's subgraphs or function are kept with it.
  std::vector<std::string> keep_float32 = {};
};

struct SessionOptions {
  Device device = {};
  /// Threads on the CPU; 0 takes every processor that the process may use.
  int threads = 0;
  /// Hears of compiling and tuning, which happen when a shape is first seen.
  Progress progress = {};
};

}  // namespace tenon

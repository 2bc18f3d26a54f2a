#pragma once

#include <functional>
#include <map>
#include <memory>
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
  int8,  ///< As fp16, but products and convolutions take 8-bit integers where `ranges` allows.
  fp8,   ///< Likewise, with 8-bit floats (E4M3).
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

/// By ONNX tensor, the magnitude at which its quantized form saturates. See calibrate().
using Ranges = std::map<std::string, float>;

/// By input, the output that feeds it on the next run. One `*` matches the same text in both.
using StatePorts = std::map<std::string, std::string>;

struct BuildOptions {
  Precision precision = Precision::fp32;
  ShapeHints shapes = {};
  Progress progress = {};
  /// Added to the model's metadata_props.
  Metadata metadata = {};
  /// ONNX nodes whose weights and results stay in float32 in the 16-bit modes. A node without a
  /// name goes by that of its first output. A node's subgraphs or function are kept with it.
  std::vector<std::string> keep_float32 = {};
  /// For int8 and fp8. A node that reads a tensor without a range stays in float16.
  Ranges ranges = {};
  /// Whether the engine also keeps the model, so that its weights can be replaced later.
  bool refittable = false;
  /// Whether to refuse runs in which dynamic axes of one name differ, as TensorRT does.
  bool equal_named_axes = false;
  /// Tensors that each session keeps between its runs, such as a decoder's caches. They are not
  /// among the engine's inputs and outputs. Each starts empty, or as zeros if it does not grow.
  StatePorts state = {};
  /// The most that a growing axis of the state may hold, or 0 for no limit. With one, caches are
  /// updated in place.
  std::int64_t capacity = 0;
};

/// Gives a session its GPU memory in place of the driver. Any thread may call these.
struct DeviceAllocator {
  /// Null if there is not enough.
  std::function<void*(std::size_t bytes, std::size_t alignment)> allocate;
  std::function<void(void* memory)> release;
};

struct SessionOptions {
  Device device = {};
  /// Threads on the CPU; 0 takes OMP_NUM_THREADS, or else every processor that it may use.
  int threads = 0;
  /// Hears of compiling and tuning, which happen when a shape is first seen.
  Progress progress = {};
  /// Sessions share their weights only if they have the same one.
  std::shared_ptr<const DeviceAllocator> allocator = {};
};

}  // namespace tenon

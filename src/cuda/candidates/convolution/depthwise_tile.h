// The tiles of the depthwise convolutions that work from shared memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/codegen/kernel_writer.h"

namespace tenon::cuda {

struct DepthwiseAxis {
  int input, output, taps, stride;

  int reach(int results) const { return (results - 1) * stride + taps; }
};

struct DepthwiseShape {
  std::int64_t images, channels;
  int element_bytes;
  DepthwiseAxis y, x;
  /// That of the pointwise convolution that makes the inputs, or 0 if they are read.
  int expansion_depth = 0;

  int taps() const { return y.taps * x.taps; }
  int chunks() const { return (expansion_depth + 31) / 32; }
};

/// If the step is a 2-D depthwise convolution with a small constant filter and whole vectors.
std::optional<DepthwiseShape> depthwise_shape(const StepContext& step);

struct DepthwiseTile {
  int height, width, channels;
  /// What a thread filters at a time, and how often.
  int lines, pixels, rounds;

  std::string sizes() const;
  LaunchShape grid(const DepthwiseShape& shape) const;
  /// For a function that is in the header of its name.
  KernelWriter::Entry entry(const std::string& function, const DepthwiseShape& shape) const;
};

/// Those that fit, likeliest to be fastest first.
std::vector<DepthwiseTile> depthwise_tiles(const DepthwiseShape& shape, const Gpu& gpu);

/// Writes the product's members, `Filter` and `filter(p)`.
void write_depthwise_problem(KernelWriter& writer, const DepthwiseShape& shape);

}  // namespace tenon::cuda

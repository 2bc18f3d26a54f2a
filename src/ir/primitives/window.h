// Sliding windows over one to three axes of a channels-last tensor, [batch, positions...,
// channels]. Both take "strides", "dilations", and "padding": explicit (with "pads"), same_upper or
// same_lower.
//
// convolution(x, weights): weights are [outputs, taps..., channels / "groups"].
// pool(x): "kind" is maximum, sum, mean, or padded_mean (padding counts); "taps"; "ceil" rounds up.
#pragma once

#include "ir/primitive.h"

namespace tenon::ir {

struct WindowAxis {
  Size input;
  Size output;
  Size taps;
  Size before;
  Size after;
  std::int64_t stride;
  std::int64_t dilation;
};

/// The geometry of a convolution or pool, one entry for each spatial axis.
std::vector<WindowAxis> window_axes(const Call& call);

enum class PoolKind { maximum, mean, padded_mean, sum };

PoolKind pool_kind(const Attributes& attributes);

}  // namespace tenon::ir

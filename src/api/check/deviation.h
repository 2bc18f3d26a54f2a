#pragma once

#include <string>

#include "tenon/tensor.h"

namespace tenon::checking {

/// How far a tensor is from the reference's.
struct Deviation {
  /// As CheckReport::error.
  double error = 0;
  /// Empty if the run itself failed.
  std::string tensor = {};
  /// For people, such as "'y' has 3 of 64 elements that are NaN or infinite".
  std::string text = {};
};

Deviation deviation_of(const std::string& name, const Tensor& found, const Tensor& expected);

/// False for all but floats.
bool holds_nan_or_infinity(const Tensor& tensor);

}  // namespace tenon::checking

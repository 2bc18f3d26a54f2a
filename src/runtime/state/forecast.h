#pragma once

#include <span>
#include <vector>

#include "tenon/tensor.h"

namespace tenon::runtime {

/// Tells the next run's shapes, where they grow at a steady pace as a decoder's do.
class Forecast {
 public:
  /// Takes a run's inputs. If they have grown just as the last run's had, it gives tensors without
  /// memory that have grown by as much again, and otherwise none.
  std::vector<Tensor> after(std::span<const Tensor> inputs);

 private:
  /// Of all the inputs' axes in turn.
  Dims sizes_, growth_;
};

}  // namespace tenon::runtime

#pragma once

#include "common.cuh"

namespace tenon {

/// Each thread computes `Problem::width` neighbouring elements of the result.
template <class Problem, class Params>
TENON_INLINE void pointwise(const Params& p) {
  wait_for_earlier_kernels();
  const Index position = thread_number() * Problem::width;
  if (position < Problem::count(p))
    store(Problem::output(p, position), Problem::compute(p, position));
}

}  // namespace tenon

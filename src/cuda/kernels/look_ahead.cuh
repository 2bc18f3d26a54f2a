// The kernels' side of cuda/decoding/look_ahead.h. Their last argument has its flags.
#pragma once

#include "common.cuh"

namespace tenon {

template <class Params>
TENON_INLINE uint32 look_ahead_flags(const Params& p) {
  return p.word[sizeof p.word / 8 - 1];
}

/// Lets the next kernel start before this one has waited, if the plan allows that.
template <class Params>
TENON_INLINE void release_next(const Params& p) {
#if __CUDA_ARCH__ >= 900
  if (look_ahead_flags(p) & 1) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Whether all that wrote the stage's inputs had ended when this kernel started.
template <class Params>
TENON_INLINE bool inputs_are_ready(const Params& p) {
  return look_ahead_flags(p) & 2;
}

}  // namespace tenon

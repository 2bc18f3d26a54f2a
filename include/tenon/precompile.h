#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "tenon/error.h"
#include "tenon/log.h"
#include "tenon/tensor.h"

namespace tenon {

class Engine;

/// Another machine's GPU, as its diagnose() reports it.
struct GpuDescription {
  /// An engine's tuning is found under this.
  std::string name;
  /// 87 for sm_87.
  int architecture = 0;
  int multiprocessors = 0;
  /// 11040 for CUDA 11.4.
  int driver_version = 0;
};

/// Compiles the kernels that a session on `gpu` would, at its start and for these inputs, into the
/// cache folder, and returns how many that then holds. It needs NVRTC, but no GPU or driver.
/// It takes the driver's place, so a process can call it once, and can use no GPU before or after.
TENON_API std::size_t precompile(const Engine& engine, std::span<const Tensor> inputs,
                                 const GpuDescription& gpu, const Progress& progress = {});

}  // namespace tenon

#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/candidates/family.h"
#include "cuda/tuning/cross_check.h"
#include "cuda/tuning/timing.h"

namespace tenon::cuda {

/// A candidate that has been built.
struct Choice {
  std::string name;
  Launches launches;
  std::size_t scratch_bytes = 0;
  std::vector<std::shared_ptr<void>> uploads = {};
  std::vector<std::size_t> scratch_blocks = {};
  const Family* family = nullptr;
};

/// Runs a plan's kernels on random data, in memory and on a stream of its own.
class TuningHarness {
 public:
  /// All that it is to run must have been built, since it takes a copy of the plan's tables.
  TuningHarness(const StepContext& any_step, std::size_t scratch_bytes);
  TuningHarness(const TuningHarness&) = delete;
  TuningHarness& operator=(const TuningHarness&) = delete;
  /// Waits, since an error may have left work on its memory.
  ~TuningHarness();

  enum class Noise { usual, nearby };
  void fill_inputs(StepContext& step, Noise noise);

  /// They are not steady if a session ran meanwhile.
  Timings time(const std::vector<Choice>& choices);
  Sample sample(StepContext& step, const Choice& choice);

 private:
  void fill(void* address, std::size_t bytes, const void* pattern, std::size_t pattern_bytes);
  void fill_lengths(StepContext& step);
  Tensor run_over(std::uint8_t poison, StepContext& step, const Choice& choice);
  void wait(std::string_view action);

  DeviceContext& context_;
  GpuActivity& activity_;
  Owned<CUstream> stream_;
  std::vector<std::shared_ptr<void>> memory_;
  Bindings bindings_;
  std::map<std::pair<DType, Noise>, std::shared_ptr<void>> noise_;
  std::map<std::uint8_t, std::shared_ptr<void>> poison_;
};

}  // namespace tenon::cuda

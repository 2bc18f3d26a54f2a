// One step's kernels compete: the fastest whose result is confirmed wins.
#pragma once

#include <vector>

#include "cuda/tuning/harness.h"
#include "cuda/tuning/result.h"

namespace tenon::cuda {

struct Trial {
  StepContext* step;
  std::vector<Choice> rivals;
  Choice referee;
  /// Whether an error that may pass has kept a rival out.
  bool had_accident = false;
  /// If there are any, each rival is timed on these steps in turn, and `rounds` has its launches.
  std::vector<StepContext*> layers = {};
  std::vector<Choice> rounds = {};

  std::size_t scratch_bytes() const;
  /// The kernels that will certainly run.
  std::vector<std::shared_ptr<Module>> modules() const;
  /// Those must be loaded. The result's `libraries` are left to the caller.
  TuningResult run(TuningHarness& harness) const;
};

void collect_modules(const Choice& choice, std::vector<std::shared_ptr<Module>>& modules);

}  // namespace tenon::cuda

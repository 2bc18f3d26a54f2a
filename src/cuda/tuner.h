#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/disk_cache.h"
#include "cuda/step_context.h"
#include "runtime/backend.h"

namespace tenon::cuda {

/// A candidate that has been built.
struct Choice {
  std::string name;
  Launches launches;
  std::size_t scratch_bytes = 0;
  std::vector<std::shared_ptr<void>> uploads = {};
};

/// Picks each step's kernel by timing its candidates on the device, and remembers the winners: for
/// this program, and on disk for the next process.
class Tuner {
 public:
  Tuner();

  /// One choice for each step, with its kernels loaded.
  std::vector<Choice> choose(std::span<StepContext> steps, const runtime::PlanOptions& options);

 private:
  struct Winner {
    std::int64_t elements;
    std::string name;
  };

  struct Contest {
    std::string title;
    std::vector<Choice> entrants;
  };

  Candidates allowed(Candidates candidates) const;
  std::optional<std::string> recall(const StepContext& step, const std::string& key,
                                    const runtime::PlanOptions& options);
  void remember(const StepContext& step, const std::string& name);
  void hold(const std::map<std::string, Contest>& contests, const StepContext& any_step,
            const Progress& progress);

  /// From TENON_KERNELS: if a step has candidates whose names start with one of these, it takes no
  /// others.
  std::vector<std::string> preferred_;
  DiskCache cache_;
  std::map<std::string, std::string> winners_by_key_;
  /// By the step's result.
  std::map<std::uint32_t, std::vector<Winner>> winners_by_step_;
};

}  // namespace tenon::cuda

#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/disk_cache.h"
#include "cuda/stand.h"
#include "runtime/backend.h"

namespace tenon::cuda {

/// Picks each step's kernel by timing its candidates on the device, and remembers the winners: for
/// this program, and on disk for the next process.
class Tuner {
 public:
  Tuner();

  /// One choice for each step, with its kernels loaded.
  std::vector<Choice> choose(std::span<StepContext> steps, const runtime::PlanOptions& options);

 private:
  /// What serves shapes near one that was tuned.
  struct Loan {
    std::int64_t elements;
    std::string name;
  };

  struct Contest {
    StepContext* step;
    std::vector<Choice> entrants;
  };

  Candidates allowed(Candidates candidates) const;
  /// The result of a contest at exactly these shapes: the winner and, if that cannot be lent to
  /// other shapes, a '|' and the kernel that can.
  std::optional<std::string> recall(const StepContext& step, const std::string& key,
                                    const runtime::PlanOptions& options);
  std::optional<std::string> borrow(const StepContext& step, bool within_hints);
  void offer(const StepContext& step, const std::string& name);
  static void thin_out(std::map<std::string, Contest>& contests);
  void hold(const std::map<std::string, Contest>& contests, const Progress& progress);

  /// From TENON_KERNELS: if a step has candidates whose names start with one of these, it takes no
  /// others.
  std::vector<std::string> preferred_;
  /// From its entries that start with '-'.
  std::vector<std::string> excluded_;
  DiskCache cache_;
  std::map<std::string, std::string> results_by_key_;
  /// By the step's result.
  std::map<std::uint32_t, std::vector<Loan>> loans_;
  /// The weights of kernels that wait to be lent.
  std::set<std::shared_ptr<void>> standby_uploads_;
};

}  // namespace tenon::cuda

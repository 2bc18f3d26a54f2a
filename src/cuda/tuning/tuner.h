#pragma once

#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "cuda/tuning/buckets.h"
#include "cuda/tuning/repeats.h"
#include "cuda/tuning/result_store.h"
#include "cuda/tuning/trial.h"
#include "runtime/backend.h"
#include "runtime/kernel_filter.h"

namespace tenon::cuda {

/// Picks each step's kernel by a trial on the device, unless a result is known or a shape near it
/// has one. Threads may choose at the same time: no lock is held while it compiles or calls back.
class Tuner {
 public:
  explicit Tuner(const ir::Graph& graph) : kinds_(graph) {}

  struct Choices {
    struct ForStep {
      /// Among `built`.
      std::size_t choice = 0;
      /// Set if that was built for the first step of this one's kind.
      const Repeat* repeat = nullptr;
    };

    /// With their kernels loaded.
    std::vector<Choice> built = {};
    std::vector<ForStep> steps = {};
    bool has_borrowed = false;
    /// Whether any choice was made for exactly these shapes.
    bool has_tuned = false;
  };

  Choices choose(std::span<StepContext> steps, const runtime::PlanOptions& options);

 private:
  /// The steps of one kind, on their way to a choice.
  struct Pending {
    std::size_t kind;
    std::vector<StepContext*> steps = {};
    Buckets::Loan loan = {};
    /// The rest is for a kind that has no loan.
    Candidates candidates = {};
    ResultStore::Lookup lookup = {};
    std::optional<Trial> trial = {};

    StepContext& step() const { return *steps.front(); }
  };

  /// For each step of a kind or, if there are repeats, for the first.
  struct Built {
    std::vector<Choice> choices = {};
    const Repeats::Kind* repeats = nullptr;
  };

  Candidates allowed(Candidates candidates) const;
  void look_for_result(Pending& pending, const runtime::PlanOptions& options);
  std::optional<Trial> set_up_trial(const Pending& pending) const;
  void thin_out(std::span<Trial* const> trials);
  void run_trials(std::span<Pending*> trying, const Progress& progress);
  Built settle(Pending& pending, Tuning& made, std::vector<std::shared_ptr<Module>>& modules);
  Built build_all(Pending& pending, std::optional<Candidate>& candidate, const TuningResult& result,
                  std::vector<std::shared_ptr<Module>>& modules);
  bool afford_fallback(const Pending& pending);

  /// A step that has preferred candidates takes no others.
  runtime::KernelFilter filter_;
  ResultStore results_;
  StepKinds kinds_;
  Buckets buckets_;
  Repeats repeats_;

  /// Guards the members below.
  std::mutex mutex_;
  std::set<std::shared_ptr<Module>> tried_modules_;
  /// The weights of kernels that wait to be lent.
  std::set<std::shared_ptr<void>> lent_uploads_;
  std::set<std::size_t> kinds_with_fallback_;
  std::size_t fallback_bytes_ = 0;
};

}  // namespace tenon::cuda

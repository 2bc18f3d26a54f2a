// A trial is slow, so each one serves a bucket of sizes around its own.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/candidates/family.h"

namespace tenon::cuda {

/// Numbers a program's steps so that those which are alike at any sizes, as the layers of a
/// transformer are, have one number. They have the same candidates and the same winner.
class StepKinds {
 public:
  explicit StepKinds(const ir::Graph& graph);

  /// Any thread may call it.
  std::size_t of(const StepContext& step);

 private:
  ir::Values twins_;
  std::mutex mutex_;
  std::map<std::string, std::size_t> by_signature_;
  std::vector<std::optional<std::size_t>> by_result_;
};

/// What was chosen for one kind of step at one set of sizes.
struct Bucket {
  /// The shapes of its nodes' operands, and the elements of those that hold sizes.
  Dims shapes;
  /// Where its problem lies, in doublings: see place_of().
  std::vector<double> place;
  Candidate winner;
  /// For other sizes. A library takes milliseconds over each new shape, so this is one of Tenon's
  /// own kernels where it can be.
  Candidate lent;
  /// The result as engines hold it; empty if they must not.
  Tuning stored = {};

  static Bucket at(const StepContext& step, Candidate winner, Candidate lent);
};

/// Any thread may use it.
class Buckets {
 public:
  struct Loan {
    /// Missing if the step cannot take that of any bucket in reach.
    std::optional<Candidate> candidate = {};
    /// Set if the step has exactly that bucket's shapes.
    const Bucket* exact = nullptr;
    bool has_neighbours = false;
  };

  /// From the nearest bucket whose kernel suits the step. Unless `at_any_distance`, each size of
  /// its problem must be more than half and less than twice the step's.
  Loan borrow(std::size_t kind, const StepContext& step, bool at_any_distance) const;
  /// Whether it was kept: a kind has room for a few dozen.
  bool add(std::size_t kind, Bucket bucket);

 private:
  mutable std::mutex mutex_;
  std::multimap<std::size_t, Bucket> by_kind_;
};

}  // namespace tenon::cuda

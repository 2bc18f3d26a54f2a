// The steps of one kind launch the same grids with the same sizes, on other tensors. So a new shape
// builds only the first of them, and the others repeat it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "cuda/tuning/harness.h"

namespace tenon::cuda {

/// How a step's launches differ from those of the first of its kind. That holds at any sizes for
/// which the first has the same kernels and weights.
class Repeat {
 public:
  /// From what was built for both in one plan. Nothing if they differ in any other way than by
  /// their tensors, kernels and fixed arguments.
  static std::optional<Repeat> between(const Choice& first, const Choice& own);

  /// Turns a copy of the first step's launches into this step's.
  void apply(std::span<Launch> launches, const runtime::MemoryPlan& memory) const;

 private:
  struct Change {
    std::size_t launch;
    /// Among all the words that the launch holds.
    std::size_t position;
    /// As it was for this step, less the first's value.
    Word word;
  };

  bool compare(std::size_t launch, std::size_t position, const Word& first, const Word& own);

  std::vector<std::shared_ptr<Module>> modules_;
  std::vector<Change> changes_;
  std::vector<std::shared_ptr<void>> weights_;
};

/// Those of all a program's kinds. Any thread may use it.
class Repeats {
 public:
  struct Kind {
    /// For each step but the first.
    std::vector<Repeat> steps = {};
    /// Their kernels, each once.
    std::vector<std::shared_ptr<Module>> modules = {};
  };

  /// Null unless it has learned them with such a first step. Entries never move or go.
  const Kind* find(std::size_t kind, const Choice& first) const;
  /// Takes what was built for each step of the kind.
  void learn(std::size_t kind, std::span<const Choice> built);

 private:
  /// What must be the same in two builds of a first step.
  struct Outline {
    explicit Outline(const Choice& first);
    bool operator==(const Outline&) const = default;

    std::vector<std::shared_ptr<Module>> modules;
    std::vector<std::optional<ir::Value>> tensors;
    std::vector<std::shared_ptr<void>> weights;
  };

  struct Entry {
    Outline first;
    Kind kind = {};
  };

  mutable std::mutex mutex_;
  std::multimap<std::size_t, Entry> by_kind_;
};

}  // namespace tenon::cuda

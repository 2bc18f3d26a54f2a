// A family is one kernel template, or one library's call, with the settings that it can have.
#pragma once

#include <any>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cuda/step_context.h"

namespace tenon::cuda {

struct Family;

/// One way to run a step. It holds no sizes or addresses, so it can be built for any sizing.
struct Candidate {
  const Family* family;
  /// Engines store it, so its meaning must never change.
  std::string name;
  std::any settings;
  /// Not timed, and taken only if no other applies.
  bool last_resort = false;
};

using Candidates = std::vector<Candidate>;

/// What a family lists. `Settings` is its own struct, which has a `name()`.
template <class Settings>
struct Offer {
  Settings settings;
  bool last_resort = false;
};

template <class Settings>
using Offers = std::vector<Offer<Settings>>;

enum class StepKind {
  pointwise,
  standalone,
  rows,
  reduction,
  attention,
  product,
  recurrent,
  joint
};

struct Family {
  StepKind takes;
  /// The settings for a step, likeliest to be fastest first; none if it cannot run the step.
  Candidates (*list)(const Family&, const StepContext&);
  /// Gives nothing if the settings do not apply at the step's sizes.
  std::optional<Launches> (*build)(StepContext&, const Candidate&);

  /// How many of its settings are worth timing when an earlier family has listed any.
  std::optional<std::size_t> timed_behind_others = {};
  /// Whether later families are left out where it lists any.
  bool is_exclusive = false;
  /// For one family of each kind: simple settings that take any step, and judge the others.
  Candidates (*referee)(const Family&, const StepContext&) = nullptr;
  /// For a library's call: opens the library and gives its name and release, if it is there.
  std::optional<std::string> (*library)(DeviceContext&) = nullptr;
  /// Whether `build` itself refuses all that `list` would not offer, which spares a new shape the
  /// list.
  bool checks_settings = false;

  bool is_library() const { return library != nullptr; }
};

/// Makes a Family's `list` of a function `Offers<Settings> (const StepContext&)`.
template <auto List>
Candidates listed_by(const Family& family, const StepContext& step) {
  Candidates candidates;
  for (const auto& offer : List(step))
    candidates.push_back({&family, offer.settings.name(), offer.settings, offer.last_resort});
  return candidates;
}

template <class Result, class Settings>
Settings settings_taken_by(Result (*build)(StepContext&, const Settings&));

/// Makes a Family's `build` of a function `std::optional<Launches> (StepContext&, const
/// Settings&)`.
template <auto Build>
std::optional<Launches> built_by(StepContext& step, const Candidate& candidate) {
  using Settings = decltype(settings_taken_by(Build));
  return Build(step, std::any_cast<const Settings&>(candidate.settings));
}

/// The launch of one generated kernel, if the GPU has the shared memory that it asks for.
inline std::optional<Launches> one_kernel(StepContext& step, const std::string& name,
                                          const LaunchShape& shape,
                                          const std::function<Kernel()>& generate) {
  if (shape.shared_bytes + static_shared_bytes > step.gpu().shared_bytes_per_block)
    return std::nullopt;
  return Launches{step.launch(name, generate, shape)};
}

}  // namespace tenon::cuda

#include "cuda/tuning/result_store.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/text.h"
#include "cuda/candidates/families.h"
#include "cuda/vendor/open_libraries.h"

namespace tenon::cuda {
namespace {

/// Equal for steps on which every candidate takes the same time. Engines store it: any change to
/// its text loses their tuning.
std::string key_of(const StepContext& step, const Candidates& candidates) {
  std::string key = fmt::format("{} {} {}", step.gpu().name, step.gpu().architecture.number,
                                name_of(step.store.precision));
  for (const ir::Node* node : step.group.nodes) {
    key += fmt::format("\n{} {} {}", ir::primitive(node->op).name, node->attributes.to_string(),
                       to_string(step.sizing.type(node->output())));
    for (const ir::Value input : node->inputs) key += to_string(step.sizing.type(input));
  }
  for (std::size_t operand = 0; operand < step.group.views.size(); ++operand)
    key += to_string(step.view(operand).strides);
  for (const ir::Value input : step.group.inputs)
    key += step.memory.locate(input).slot == 0 ? "a" : "p";
  key += step.memory.locate(step.group.output()).slot == 0 ? "a" : "p";
  for (const Candidate& candidate : candidates)
    key += candidate.name + (candidate.last_resort ? ";" : ",");
  return digest(key);
}

/// An engine's choices serve any machine with that GPU. The disk cache can afford to be exact.
std::string disk_key_of(const StepContext& step, const std::string& key) {
  return fmt::format("{} {} {} {}", step.store.context->compiler.identity(),
                     step.gpu().driver_version, installed_libraries(), key);
}

struct Libraries {
  std::string releases;
  bool are_all_there = true;
};

/// Opens those that compete for the step, which takes a good part of a second the first time.
Libraries libraries_of(const StepContext& step, const Candidates& candidates) {
  Libraries libraries;
  std::vector<std::string> releases;
  decltype(Family::library) previous = nullptr;
  for (const Candidate& candidate : candidates) {
    const auto open = candidate.family->library;
    if (open == nullptr || candidate.last_resort || std::exchange(previous, open) == open) continue;
    const std::optional<std::string> release = open(*step.store.context);
    releases.push_back(release.value_or("missing"));
    libraries.are_all_there = libraries.are_all_there && release;
  }
  libraries.releases = join(releases, ", ");
  return libraries;
}

bool is_library(const Candidates& candidates, const std::string& name) {
  const Candidate* candidate = find_candidate(candidates, name);
  return candidate != nullptr && candidate->family->is_library();
}

}  // namespace

const Candidate* find_candidate(const Candidates& candidates, std::string_view name) {
  const auto found = std::ranges::find(candidates, name, &Candidate::name);
  return found != candidates.end() ? &*found : nullptr;
}

ResultStore::Lookup ResultStore::look_up(const StepContext& step, const Candidates& candidates,
                                         const Tuning& given) {
  Lookup lookup{key_of(step, candidates)};
  lookup.result = find(lookup.key);
  if (lookup.result) return lookup;
  const auto parse = [&](const std::optional<std::string>& text) -> std::optional<TuningResult> {
    if (!text) return std::nullopt;
    TuningResult result = parse_result(*text);
    // A later release may have kernels that this one lacks.
    if (!find_candidate(candidates, result.winner) && result.winner != referee_for(step).name)
      return std::nullopt;
    return result;
  };
  lookup.disk_key = disk_key_of(step, lookup.key);
  std::optional<TuningResult> stored;
  if (given.contains(lookup.key)) stored = parse(given.at(lookup.key));
  if (!stored) stored = parse(disk_.find(lookup.disk_key));
  if (stored && (!stored->libraries.empty() || is_library(candidates, stored->winner))) {
    const std::string releases = libraries_of(step, candidates).releases;
    if (releases != stored->libraries) {
      // What becomes of it here is a result of its own, and the old one stays for those it suits.
      lookup.disk_key += fmt::format(" {} with {}", to_text(*stored), releases);
      lookup.stale = std::exchange(stored, parse(disk_.find(lookup.disk_key)));
    }
  }
  if (!stored) stored = step.store.context->provisional_results.find(lookup.disk_key);
  if (stored) lookup.result = taken_.add(lookup.key, *stored);
  return lookup;
}

void ResultStore::keep(const StepContext& step, const Candidates& candidates, const Lookup& lookup,
                       TuningResult result) {
  // An own kernel that has beaten all libraries is right anywhere, and spares opening them.
  const Libraries libraries = libraries_of(step, candidates);
  if (!libraries.are_all_there || is_library(candidates, result.winner))
    result.libraries = libraries.releases;
  result = taken_.add(lookup.key, result);
  if (result.is_provisional || step.gpu().is_absent)  // Its times mean nothing.
    step.store.context->provisional_results.add(lookup.disk_key, result);
  else
    disk_.store(lookup.disk_key, to_text(result));
}

}  // namespace tenon::cuda

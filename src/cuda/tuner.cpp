#include "cuda/tuner.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/checked.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "cuda/replay.h"
#include "cuda/steps/steps.h"

namespace tenon::cuda {
namespace {

/// Equal for steps on which every candidate takes the same time.
std::string key_of(StepContext& step, const Candidates& candidates) {
  std::string key = fmt::format("{} {}", step.gpu().name, name_of(step.store.precision));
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
  return digest(key +
                join(candidates, ",", [](const Candidate& candidate) { return candidate.name; }));
}

/// An engine's choices serve any machine with that GPU. The disk cache can afford to be exact.
std::string disk_key_of(const StepContext& step, const std::string& key) {
  return fmt::format("{} {} {}", step.store.workshop->compiler.identity(),
                     step.gpu().driver_version, key);
}

std::string title_of(const StepContext& step) {
  const ir::Node& node = step.group.anchor != nullptr ? step.anchor() : *step.group.nodes.back();
  return fmt::format("{} of {}", step.group.summary(),
                     join(node.inputs, " and ",
                          [&](ir::Value input) { return to_string(step.sizing.type(input)); }));
}

std::optional<Choice> build(StepContext& step, const Candidate& candidate) {
  step.scratch_bytes = 0;
  try {
    std::optional<Launches> launches = candidate.build(step);
    if (launches)
      return Choice{candidate.name, *std::move(launches), step.scratch_bytes,
                    std::exchange(step.uploads, {})};
  } catch (const Error& error) {
    // A library may turn down anything; our own kernels must not.
    if (candidate.name.find('#') == std::string::npos) throw;
    log(Severity::debug, fmt::format("{} declines {}: {}", candidate.name,
                                     describe(step.group.origins()), error.what()));
  }
  return std::nullopt;
}

/// The named candidate if it applies, and otherwise the first that does.
Choice build_named(StepContext& step, Candidates candidates, const std::string& name) {
  std::ranges::stable_sort(candidates, {}, [&](const Candidate& candidate) {
    return candidate.name == name ? 0 : candidate.last_resort ? 2 : 1;
  });
  for (const Candidate& candidate : candidates) {
    if (std::optional<Choice> choice = build(step, candidate)) return *std::move(choice);
  }
  fail("no kernel can run this on {}", step.gpu().name);
}

std::vector<Choice> build_entrants(StepContext& step, const Candidates& candidates) {
  std::vector<Choice> entrants;
  for (const Candidate& candidate : candidates) {
    if (candidate.last_resort) continue;
    if (std::optional<Choice> choice = build(step, candidate))
      entrants.push_back(*std::move(choice));
  }
  return entrants;
}

void collect_modules(const Choice& choice, std::vector<std::shared_ptr<Module>>& modules) {
  for (const Launch& launch : choice.launches) {
    if (launch.module != nullptr) modules.push_back(launch.module);
  }
}

/// Memory to time on, filled with small numbers, so that the caller's is not touched.
struct Stand {
  Stand(const StepContext& step, std::size_t scratch_bytes) {
    constexpr unsigned filler = 0x2E662A3D;
    const ir::Graph& graph = step.graph();
    std::vector<std::size_t> sizes{step.memory.arena_bytes() + scratch_bytes};
    for (const auto* ports : {&graph.inputs(), &graph.outputs()}) {
      for (const ir::Port& port : *ports) sizes.push_back(step.sizing.bytes(port.value));
    }
    sizes.push_back(sizeof(int));
    for (const std::size_t bytes : sizes) {
      const std::size_t words = bytes / 4 + 1;
      bindings.push_back(memory.emplace_back(step.gpu().allocate(4 * words)).get());
      check(driver().cuMemsetD32Async(device_pointer(bindings.back()), filler, words,
                                      step.store.workshop->stream.get()),
            "fill GPU memory");
    }
  }

  std::vector<std::shared_ptr<void>> memory;
  Bindings bindings;
};

double time_choice(Workshop& workshop, const Choice& choice, const Bindings& bindings) {
  try {
    return time_launches(workshop.gpu, choice.launches, bindings, workshop.recorder.get(),
                         workshop.stream.get());
  } catch (const Error& error) {
    // If the context has survived, the candidate merely does not work here.
    check(driver().cuStreamSynchronize(workshop.stream.get()),
          fmt::format("run the kernel {}", choice.name));
    log(Severity::debug, fmt::format("{} does not run: {}", choice.name, error.what()));
    return std::numeric_limits<double>::infinity();
  }
}

}  // namespace

Tuner::Tuner() : cache_(DiskCache::for_user("tuning")) {
  std::istringstream list(environment("TENON_KERNELS"));
  for (std::string prefix; std::getline(list, prefix, ',');) preferred_.push_back(prefix);
}

Candidates Tuner::allowed(Candidates candidates) const {
  const auto is_preferred = [&](const Candidate& candidate) {
    return std::ranges::any_of(
        preferred_, [&](const std::string& prefix) { return candidate.name.starts_with(prefix); });
  };
  if (std::ranges::none_of(candidates, is_preferred)) return candidates;
  std::stable_partition(candidates.begin(), candidates.end(), is_preferred);
  for (Candidate& candidate : candidates)
    candidate.last_resort = candidate.last_resort || !is_preferred(candidate);
  if (std::ranges::all_of(candidates, &Candidate::last_resort))
    candidates.front().last_resort = false;
  return candidates;
}

void Tuner::remember(const StepContext& step, const std::string& name) {
  constexpr std::size_t most_winners = 64;
  std::vector<Winner>& winners = winners_by_step_[step.group.output().id];
  const std::int64_t elements = step.sizing.count(step.group.output());
  if (winners.size() < most_winners &&
      std::ranges::count(winners, elements, &Winner::elements) == 0)
    winners.push_back({elements, name});
}

std::optional<std::string> Tuner::recall(const StepContext& step, const std::string& key,
                                         const runtime::PlanOptions& options) {
  if (std::optional<std::string> name = options.given.contains(key) ? options.given.at(key)
                                        : winners_by_key_.contains(key)
                                            ? winners_by_key_.at(key)
                                            : cache_.find(disk_key_of(step, key))) {
    remember(step, options.made[key] = winners_by_key_[key] = *name);
    return name;
  }
  // Timing is slow, so a shape close to one that was timed borrows its winner.
  const std::vector<Winner>& winners = winners_by_step_[step.group.output().id];
  const auto distance = [&](const Winner& winner) {
    return std::fabs(std::log2(static_cast<double>(winner.elements) /
                               static_cast<double>(step.sizing.count(step.group.output()))));
  };
  const auto nearest = std::ranges::min_element(winners, {}, distance);
  if (nearest == winners.end() || (!options.within_hints && distance(*nearest) >= 1))
    return std::nullopt;
  // A library ranks its kernels anew for each shape.
  const std::size_t rank = nearest->name.find('#');
  return rank == std::string::npos ? nearest->name : nearest->name.substr(0, rank) + "#0";
}

void Tuner::hold(const std::map<std::string, Contest>& contests, const StepContext& any_step,
                 const Progress& progress) {
  Workshop& workshop = *any_step.store.workshop;
  std::vector<std::shared_ptr<Module>> modules;
  std::size_t scratch_bytes = 0;
  for (const auto& [key, contest] : contests) {
    for (const Choice& entrant : contest.entrants) {
      collect_modules(entrant, modules);
      scratch_bytes = std::max(scratch_bytes, entrant.scratch_bytes);
    }
  }
  workshop.load(modules, progress);
  const Stand stand(any_step, scratch_bytes);
  std::size_t done = 0;
  for (const auto& [key, contest] : contests) {
    std::vector<double> times;
    std::string results;
    for (const Choice& entrant : contest.entrants)
      results +=
          fmt::format(", {} {:.1f}", entrant.name,
                      1000 * times.emplace_back(time_choice(workshop, entrant, stand.bindings)));
    log(Severity::debug, fmt::format("microseconds for {}{}", contest.title, results));
    winners_by_key_[key] = contest.entrants[std::ranges::min_element(times) - times.begin()].name;
    cache_.store(disk_key_of(any_step, key), winners_by_key_[key]);
    report(progress, "tuning", ++done, contests.size());
  }
}

std::vector<Choice> Tuner::choose(std::span<StepContext> steps,
                                  const runtime::PlanOptions& options) {
  const auto for_each_step = [&](const std::function<void(std::size_t)>& work) {
    for (std::size_t i = 0; i < steps.size(); ++i)
      with_context([&] { return describe(steps[i].group.origins()); }, [&] { work(i); });
  };
  std::vector<Candidates> candidates(steps.size());
  std::vector<std::string> keys(steps.size());
  std::vector<std::optional<std::string>> names(steps.size());
  std::map<std::string, Contest> contests;
  for_each_step([&](std::size_t i) {
    candidates[i] = allowed(candidates_for(steps[i]));
    if (std::ranges::count(candidates[i], false, &Candidate::last_resort) < 2) return;
    keys[i] = key_of(steps[i], candidates[i]);
    names[i] = recall(steps[i], keys[i], options);
    if (names[i] || contests.contains(keys[i])) return;
    report(options.progress, "finding kernels", i, steps.size());
    std::vector<Choice> entrants = build_entrants(steps[i], candidates[i]);
    if (entrants.size() > 1) contests[keys[i]] = {title_of(steps[i]), std::move(entrants)};
  });
  if (!contests.empty()) hold(contests, steps.front(), options.progress);
  std::vector<Choice> choices;
  std::vector<std::shared_ptr<Module>> modules;
  for_each_step([&](std::size_t i) {
    if (!names[i] && contests.contains(keys[i])) names[i] = recall(steps[i], keys[i], options);
    collect_modules(
        choices.emplace_back(build_named(steps[i], candidates[i], names[i].value_or(""))), modules);
  });
  if (!steps.empty()) steps.front().store.workshop->load(modules, options.progress);
  return choices;
}

}  // namespace tenon::cuda

#include "cuda/tuning/trial.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/log.h"
#include "base/text.h"

namespace tenon::cuda {
namespace {

/// cuDNN may call cuBLASLt, so the libraries count as one.
CrossCheck::Lineage lineage_of(const Choice& choice) {
  return choice.family->is_library() ? nullptr : choice.family;
}

std::string title_of(const StepContext& step) {
  return fmt::format("{} of {}", step.group.summary(),
                     join(step.anchor().inputs, " and ",
                          [&](ir::Value input) { return to_string(step.sizing.type(input)); }));
}

/// The rivals that run, best first.
std::vector<const Choice*> rank(const Trial& trial, const std::vector<double>& milliseconds) {
  std::multimap<double, const Choice*> by_time;
  std::string text;
  for (std::size_t i = 0; i < trial.rivals.size(); ++i) {
    text += fmt::format(", {} {:.1f}", trial.rivals[i].name, 1000 * milliseconds[i]);
    if (std::isfinite(milliseconds[i])) by_time.emplace(milliseconds[i], &trial.rivals[i]);
  }
  log(Severity::debug, fmt::format("microseconds for {}{}", title_of(*trial.step), text));
  std::vector<const Choice*> ranking;
  for (const auto& entry : by_time) ranking.push_back(entry.second);
  return ranking;
}

CrossCheck::Kernels kernels_of(StepContext& step, TuningHarness& harness,
                               std::vector<const Choice*> choices, const Choice& referee) {
  choices.push_back(&referee);
  CrossCheck::Kernels kernels;
  for (const Choice* choice : choices) kernels.lineages.push_back(lineage_of(*choice));
  kernels.sample = [&step, &harness, choices](std::size_t index) {
    std::vector<std::shared_ptr<Module>> modules;
    collect_modules(*choices[index], modules);
    step.store.context->load(modules, {});
    return harness.sample(step, *choices[index]);
  };
  kernels.sample_nearby = [&step, &harness, &referee] {
    harness.fill_inputs(step, TuningHarness::Noise::nearby);
    Sample sample = harness.sample(step, referee);
    harness.fill_inputs(step, TuningHarness::Noise::usual);
    return sample;
  };
  return kernels;
}

/// Leaves the step's inputs filled.
Timings time_rivals(const Trial& trial, TuningHarness& harness) {
  harness.fill_inputs(*trial.step, TuningHarness::Noise::usual);
  if (trial.layers.empty()) return harness.time(trial.rivals);
  for (StepContext* layer : trial.layers) harness.fill_inputs(*layer, TuningHarness::Noise::usual);
  Timings timings = harness.time(trial.rounds);
  for (double& time : timings.milliseconds) time /= static_cast<double>(trial.layers.size());
  // The layers share the arena, so one may have written where the first reads.
  harness.fill_inputs(*trial.step, TuningHarness::Noise::usual);
  return timings;
}

}  // namespace

void collect_modules(const Choice& choice, std::vector<std::shared_ptr<Module>>& modules) {
  for (const Launch& launch : choice.launches) {
    if (launch.module != nullptr) modules.push_back(launch.module);
  }
}

std::size_t Trial::scratch_bytes() const {
  std::size_t most = referee.scratch_bytes;
  for (const Choice& rival : rivals) most = std::max(most, rival.scratch_bytes);
  return most;
}

std::vector<std::shared_ptr<Module>> Trial::modules() const {
  std::vector<std::shared_ptr<Module>> found;
  for (const Choice& rival : rivals) collect_modules(rival, found);
  for (const Choice& round : rounds) collect_modules(round, found);
  const auto only_witness_is_referee = [&](const Choice& rival) {
    return lineage_of(rival) == lineage_of(rivals.front()) && rival.family != referee.family;
  };
  if (std::ranges::all_of(rivals, only_witness_is_referee)) collect_modules(referee, found);
  return found;
}

TuningResult Trial::run(TuningHarness& harness) const {
  const Timings timings = time_rivals(*this, harness);
  const std::vector<const Choice*> ranking = rank(*this, timings.milliseconds);
  const bool times_matter = rivals.size() > 1;
  const bool is_disturbed =
      had_accident || timings.has_accident || (times_matter && !timings.are_steady);
  if (is_disturbed) {
    log(Severity::info, fmt::format("the kernel for {} is not cached, because its trial was "
                                    "disturbed by an error or by other work on the GPU",
                                    describe(step->group.origins())));
  }

  CrossCheck check(kernels_of(*step, harness, ranking, referee));
  TuningResult result{.winner = "", .is_provisional = is_disturbed};
  std::vector<std::string> contradicted;
  for (std::size_t i = 0; i < ranking.size(); ++i) {
    const Choice& rival = *ranking[i];
    if (rival.family->is_library() && !result.winner.empty()) continue;
    if (!check.is_confirmed(i)) {
      contradicted.push_back(rival.name);
      continue;
    }
    (result.winner.empty() ? result.winner : result.fallback) = rival.name;
    if (!rival.family->is_library()) break;
  }
  if (result.winner.empty()) {
    require(check.has_referee(), "none of its kernels gives a whole result on {}",
            step->gpu().name);
    result.winner = referee.name;
    std::erase(contradicted, referee.name);
  }
  if (!contradicted.empty()) {
    log(Severity::warning,
        fmt::format("{} is used for {}, because no other kernel confirms the result of {}",
                    result.winner, describe(step->group.origins()), join(contradicted, " or ")));
  }
  return result;
}

}  // namespace tenon::cuda

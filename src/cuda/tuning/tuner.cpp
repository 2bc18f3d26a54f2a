#include "cuda/tuning/tuner.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/elements.h"
#include "base/log.h"
#include "cuda/candidates/families.h"

namespace tenon::cuda {
namespace {

using Modules = std::vector<std::shared_ptr<Module>>;

/// Sets `had_accident` if a library fails for a cause that may pass.
std::optional<Choice> build(StepContext& step, const Candidate& candidate, bool& had_accident) {
  step.scratch_bytes = 0;
  step.scratch_blocks.clear();
  step.uploads.clear();
  try {
    std::optional<Launches> launches = candidate.family->build(step, candidate);
    for (StepContext& part : step.parts)
      std::ranges::move(std::exchange(part.uploads, {}), std::back_inserter(step.uploads));
    if (launches)
      return Choice{candidate.name,      *std::move(launches),
                    step.scratch_bytes,  std::exchange(step.uploads, {}),
                    step.scratch_blocks, candidate.family};
  } catch (const Error& error) {
    // A library may turn down anything; our own kernels must not.
    if (!candidate.family->is_library()) throw;
    had_accident = had_accident || !is_refusal(error);
    log(Severity::debug, fmt::format("{} declines {}: {}", candidate.name,
                                     describe(step.group.origins()), error.what()));
  }
  return std::nullopt;
}

/// The first of the named candidates that applies, or else the first of all that does.
std::pair<Candidate, Choice> build_named(StepContext& step, const Candidates& candidates,
                                         const TuningResult& result) {
  Candidates order;
  for (const std::string& name : {result.winner, result.fallback}) {
    if (name.empty()) continue;
    const Candidate* listed = find_candidate(candidates, name);
    Candidate candidate = listed != nullptr ? *listed : referee_for(step);
    if (candidate.name == name) order.push_back(std::move(candidate));
  }
  for (const bool last_resort : {false, true}) {
    std::ranges::copy_if(candidates, std::back_inserter(order),
                         [&](const Candidate& each) { return each.last_resort == last_resort; });
  }
  bool had_accident = false;
  for (const Candidate& candidate : order) {
    if (std::optional<Choice> choice = build(step, candidate, had_accident))
      return {candidate, *std::move(choice)};
  }
  fail("no kernel can run this on {}", step.gpu().name);
}

bool has_dynamic_sizes(const StepContext& step) {
  const auto is_dynamic = [&](ir::Value value) { return !is_static(step.graph().shape(value)); };
  return is_dynamic(step.group.output()) || std::ranges::any_of(step.group.inputs, is_dynamic);
}

/// A product of few rows is as fast as it reads its weights. Repeated by itself it would find them
/// in the cache, as it never does in a run. So it is timed on enough layers to overflow that.
std::vector<StepContext*> layers_to_time(const std::vector<StepContext*>& alike) {
  constexpr std::size_t least_bytes = 24 << 20, enough_bytes = 96 << 20, most_layers = 32;
  const StepContext& step = *alike.front();
  const ir::Node* anchor = step.group.anchor;
  if (anchor == nullptr || !step.parts.empty() ||
      (anchor->op != ir::Op::matmul && anchor->op != ir::Op::packed_matmul))
    return {};
  std::size_t weights = 0, activations = step.sizing.bytes(step.group.output());
  for (const ir::Value input : step.group.inputs) {
    const bool is_constant = step.graph().is_constant(input);
    if (!is_constant && !is_float(step.graph().dtype(input))) return {};
    (is_constant ? weights : activations) += step.sizing.bytes(input);
  }
  if (weights < 8 * activations) return {};
  const std::size_t count = std::min({alike.size(), most_layers, enough_bytes / weights + 1});
  if (count < 2 || count * weights < least_bytes) return {};
  return {alike.begin(), alike.begin() + static_cast<std::ptrdiff_t>(count)};
}

void add_rounds(Trial& trial, const std::vector<StepContext*>& alike,
                const Candidates& candidates) {
  const std::vector<StepContext*> layers = layers_to_time(alike);
  if (layers.empty() || trial.rivals.size() < 2) return;
  std::vector<Choice> rounds = trial.rivals;
  for (Choice& round : rounds) {
    for (StepContext* layer : std::span(layers).subspan(1)) {
      std::optional<Choice> more =
          build(*layer, *find_candidate(candidates, round.name), trial.had_accident);
      if (!more) return;
      std::ranges::move(more->launches, std::back_inserter(round.launches));
      std::ranges::move(more->uploads, std::back_inserter(round.uploads));
    }
  }
  trial.layers = layers;
  trial.rounds = std::move(rounds);
}

template <class Work>
void in_context_of(const StepContext& step, const Work& work) {
  with_context([&] { return describe(step.group.origins()); }, work);
}

}  // namespace

Candidates Tuner::allowed(Candidates candidates) const {
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return filter_.excludes(candidate.name); });
  const auto is_preferred = [&](const Candidate& candidate) {
    return filter_.prefers(candidate.name);
  };
  if (std::ranges::none_of(candidates, is_preferred)) return candidates;
  std::stable_partition(candidates.begin(), candidates.end(), is_preferred);
  for (Candidate& candidate : candidates)
    candidate.last_resort = candidate.last_resort || !is_preferred(candidate);
  if (std::ranges::all_of(candidates, &Candidate::last_resort))
    candidates.front().last_resort = false;
  return candidates;
}

/// Nothing if there is neither a choice to make nor a result to confirm.
std::optional<Trial> Tuner::set_up_trial(const Pending& pending) const {
  StepContext& step = pending.step();
  const std::optional<TuningResult>& stale = pending.lookup.stale;
  Trial trial{&step, {}, {}};
  for (const Candidate& candidate : pending.candidates) {
    // Other libraries do not change which of Tenon's own kernels is the best.
    const bool has_lost = stale && !candidate.family->is_library() &&
                          candidate.name != stale->winner && candidate.name != stale->fallback;
    if (candidate.last_resort || has_lost) continue;
    if (std::optional<Choice> choice = build(step, candidate, trial.had_accident))
      trial.rivals.push_back(*std::move(choice));
  }
  if (trial.rivals.empty()) return std::nullopt;
  const Candidate referee = referee_for(step);
  const std::string& first = trial.rivals.front().name;
  const bool needs_no_witness = filter_.prefers(first) || first == referee.name;
  if (trial.rivals.size() == 1 && needs_no_witness) return std::nullopt;
  trial.referee = build(step, referee, trial.had_accident).value();
  return trial;
}

/// Compiling is most of the wait for a first result, so a large network tries fewer of each
/// family's kernels. They come in the order of a cost model, and the last ones rarely win. Further
/// shapes may compile less, since they can try again all that was compiled for the first.
void Tuner::thin_out(std::span<Trial* const> trials) {
  const std::lock_guard lock(mutex_);
  const std::size_t most_modules = tried_modules_.empty() ? 280 : 100;
  const auto untried_in = [&](const Choice& rival) {
    Modules modules;
    collect_modules(rival, modules);
    std::erase_if(modules, [&](const auto& module) { return tried_modules_.contains(module); });
    return modules;
  };
  const auto all_untried = [&] {
    std::set<std::shared_ptr<Module>> modules;
    for (const Trial* trial : trials) {
      for (const Choice& rival : trial->rivals)
        std::ranges::copy(untried_in(rival), std::inserter(modules, modules.end()));
    }
    return modules;
  };
  for (int kept = 7; kept >= 3 && all_untried().size() > most_modules; --kept) {
    for (Trial* trial : trials) {
      std::map<const Family*, int> seen;
      std::vector<Choice> survivors;
      for (Choice& rival : trial->rivals) {
        // Libraries need no compiling, and all shapes of a reduction share one kernel.
        const bool is_free =
            rival.family->is_library() ||
            (!survivors.empty() && survivors.back().launches[0].module == rival.launches[0].module);
        if (is_free || ++seen[rival.family] <= kept || untried_in(rival).empty())
          survivors.push_back(std::move(rival));
      }
      trial->rivals = std::move(survivors);
    }
  }
  tried_modules_.merge(all_untried());
}

void Tuner::run_trials(std::span<Pending*> trying, const Progress& progress) {
  std::vector<Trial*> trials;
  for (Pending* pending : trying) trials.push_back(&*pending->trial);
  thin_out(trials);
  for (Pending* pending : trying) add_rounds(*pending->trial, pending->steps, pending->candidates);
  Modules modules;
  std::size_t scratch_bytes = 0;
  for (const Trial* trial : trials) {
    std::ranges::move(trial->modules(), std::back_inserter(modules));
    scratch_bytes = std::max(scratch_bytes, trial->scratch_bytes());
  }
  const StepContext& any_step = trying.front()->step();
  any_step.store.context->load(modules, progress);
  TuningHarness harness(any_step, scratch_bytes);
  std::size_t done = 0;
  for (Pending* pending : trying) {
    in_context_of(pending->step(), [&] {
      if (results_.find(pending->lookup.key)) return;  // Another thread has been quicker.
      results_.keep(pending->step(), pending->candidates, pending->lookup,
                    pending->trial->run(harness));
    });
    report(progress, "tuning", ++done, trying.size());
  }
}

/// Our kernel may keep the weights in a form of its own, which a very large model has no room for.
bool Tuner::afford_fallback(const Pending& pending) {
  constexpr std::size_t most_bytes = 512 << 20;
  const StepContext& step = pending.step();
  const ir::Value weights = step.anchor().inputs[1];
  const std::size_t bytes =
      step.graph().is_constant(weights) ? pending.steps.size() * step.sizing.bytes(weights) : 0;
  const std::lock_guard lock(mutex_);
  if (kinds_with_fallback_.contains(pending.kind)) return true;
  if (fallback_bytes_ + bytes > most_bytes) return false;
  fallback_bytes_ += bytes;
  kinds_with_fallback_.insert(pending.kind);
  return true;
}

/// Builds `candidate` for each step. Where it is missing or does not apply, it becomes what
/// build_named() finds.
Tuner::Built Tuner::build_all(Pending& pending, std::optional<Candidate>& candidate,
                              const TuningResult& result, Modules& modules) {
  std::vector<Choice> choices;
  for (StepContext* step : pending.steps) {
    in_context_of(*step, [&] {
      bool had_accident = false;
      std::optional<Choice> choice =
          candidate ? build(*step, *candidate, had_accident) : std::nullopt;
      if (!choice) {
        if (pending.candidates.empty()) pending.candidates = allowed(candidates_for(*step));
        std::tie(candidate, choice) = build_named(*step, pending.candidates, result);
      }
      choices.push_back(*std::move(choice));
    });
    collect_modules(choices.back(), modules);
    if (choices.size() > 1 || pending.steps.size() == 1) continue;
    if (const Repeats::Kind* repeats = repeats_.find(pending.kind, choices.front())) {
      std::ranges::copy(repeats->modules, std::back_inserter(modules));
      return {std::move(choices), repeats};
    }
  }
  if (choices.size() > 1 && has_dynamic_sizes(pending.step()))
    repeats_.learn(pending.kind, choices);
  return {std::move(choices)};
}

/// Builds the steps' kernels. If they were chosen for these shapes, it opens a bucket, and builds
/// those that it will lend.
Tuner::Built Tuner::settle(Pending& pending, Tuning& made, Modules& modules) {
  const Bucket* exact = pending.loan.exact;
  if (exact != nullptr) made.insert(exact->stored.begin(), exact->stored.end());
  const bool has_own_result =
      !pending.lookup.key.empty() && (pending.lookup.result || !pending.loan.has_neighbours);
  const std::optional<TuningResult> result =
      has_own_result ? results_.find(pending.lookup.key) : std::nullopt;
  std::optional<Candidate> winner = pending.loan.candidate;
  Built built = build_all(pending, winner, result.value_or(TuningResult{}), modules);
  if (!has_own_result) return built;

  const bool is_dynamic = has_dynamic_sizes(pending.step());
  std::optional<Candidate> lent;
  std::vector<Choice> fallbacks;
  if (winner->family->is_library() && is_dynamic && result && !result->fallback.empty() &&
      afford_fallback(pending))
    fallbacks = build_all(pending, lent, {result->fallback}, modules).choices;
  else if (winner->family->is_library())  // It ranks its kernels anew for each shape.
    lent = *std::ranges::find(pending.candidates, winner->family, &Candidate::family);
  Bucket bucket = Bucket::at(pending.step(), *winner, lent.value_or(*winner));
  if (result && !result->is_provisional)
    made[pending.lookup.key] = bucket.stored[pending.lookup.key] = to_text(*result);
  if (buckets_.add(pending.kind, std::move(bucket)) && is_dynamic) {
    const std::lock_guard lock(mutex_);
    for (const Choice& choice : fallbacks.empty() ? built.choices : fallbacks)
      lent_uploads_.insert(choice.uploads.begin(), choice.uploads.end());
  }
  return built;
}

void Tuner::look_for_result(Pending& pending, const runtime::PlanOptions& options) {
  pending.loan = buckets_.borrow(pending.kind, pending.step(), options.within_hints);
  if (pending.loan.candidate) return;
  // Within the hints, any kernel that applies is better than the wait for a trial.
  pending.loan.has_neighbours &= options.within_hints;
  pending.candidates = allowed(candidates_for(pending.step()));
  if (pending.candidates.size() > 1)
    pending.lookup = results_.look_up(pending.step(), pending.candidates, options.given);
}

Tuner::Choices Tuner::choose(std::span<StepContext> steps, const runtime::PlanOptions& options) {
  if (steps.empty()) return {};
  std::map<std::size_t, Pending> by_kind;
  for (StepContext& step : steps) {
    const std::size_t kind = kinds_.of(step);
    Pending& pending = by_kind.try_emplace(kind, Pending{kind}).first->second;
    pending.steps.push_back(&step);
    step.memo =
        pending.steps.size() > 1 ? pending.step().memo : std::make_shared<StepContext::Memo>();
  }
  std::vector<Pending*> trying;
  std::set<std::string> tried_keys;
  for (auto& entry : by_kind) {
    Pending& pending = entry.second;
    in_context_of(pending.step(), [&] {
      look_for_result(pending, options);
      const ResultStore::Lookup& lookup = pending.lookup;
      if (lookup.key.empty() || lookup.result || pending.loan.has_neighbours ||
          !tried_keys.insert(lookup.key).second)
        return;
      report(options.progress, "finding kernels", &pending.step() - steps.data(), steps.size());
      pending.trial = set_up_trial(pending);
      if (pending.trial) trying.push_back(&pending);
    });
  }
  if (!trying.empty()) run_trials(trying, options.progress);
  Choices choices{.steps = std::vector<Choices::ForStep>(steps.size())};
  choices.built.reserve(by_kind.size());
  Modules modules;
  for (auto& [kind, pending] : by_kind) {
    Built built = settle(pending, options.made, modules);
    const std::size_t first = choices.built.size();
    for (std::size_t i = 0; i < pending.steps.size(); ++i) {
      choices.steps[pending.steps[i] - steps.data()] =
          i < built.choices.size() ? Choices::ForStep{first + i}
                                   : Choices::ForStep{first, &built.repeats->steps.at(i - 1)};
    }
    std::ranges::move(built.choices, std::back_inserter(choices.built));
    choices.has_tuned |= pending.loan.exact != nullptr || !pending.lookup.key.empty();
    choices.has_borrowed |= pending.loan.has_neighbours && pending.loan.exact == nullptr;
  }
  steps.front().store.context->load(modules, options.progress);
  return choices;
}

}  // namespace tenon::cuda

#include <algorithm>

#include "base/checked.h"
#include "base/error.h"
#include "cuda/candidates/ordering/sort_problem.h"

namespace tenon::cuda {
namespace {

constexpr int entries_per_thread = 16;
constexpr std::int64_t largest_part = std::int64_t{SortProblem::most_threads} * entries_per_thread;

bool rounds_pay(const SortProblem& problem, std::int64_t length) {
  constexpr std::int64_t most_rounds = 32;
  return problem.key_bytes == 4 && length <= std::int64_t{32} * entries_per_thread &&
         problem.kept <= std::min(length / 2, most_rounds);
}

Launch rounds_launch(const SortProblem& problem, const ChosenRow& row) {
  constexpr int threads = 256;
  const int team_shift = SortProblem::bits_for(ceil_divide(row.length, entries_per_thread));
  return problem.launch({"top_k.cuh", "top_k_in_rounds", {entries_per_thread}, threads}, row,
                        {Word::number(team_shift)},
                        {{ceil_divide(problem.rows, threads >> team_shift), 1}, {threads, 1}},
                        problem.vector_width());
}

int padded_best(const SortProblem& problem) {
  return std::max(1 << SortProblem::bits_for(problem.kept), 8);
}

/// Blocks that pass on the best of their parts, or else sort those of a whole row.
Launch parts_launch(const SortProblem& problem, const ChosenRow& row, std::int64_t parts) {
  constexpr int count_bytes = 3 * 256 * sizeof(std::uint32_t);
  const int sorted = row.passed ? 0 : padded_best(problem);
  const std::int64_t part = ceil_divide(row.length, parts);
  // Most of a block waits while a few warps sort, so smaller blocks keep a full GPU busier.
  const bool is_full = problem.rows * parts > std::int64_t{2} * problem.step.gpu().sm_count;
  const int steps =
      entries_per_thread * (problem.entry_bytes == 4 && is_full && part > 512 ? 2 : 1);
  const std::int64_t warps =
      std::max(ceil_divide(part, std::int64_t{32} * steps), ceil_divide(sorted, 32L * 8));
  return problem.launch(
      {"top_k.cuh", "top_k", {steps}, SortProblem::most_threads}, row,
      {Word::number(parts), Word::number(sorted), Word::number(problem.position_bits)},
      {{problem.rows * parts, 1},
       {static_cast<int>(32 * warps), 1},
       std::max(padded_best(problem) * problem.entry_bytes, count_bytes)},
      problem.vector_width());
}

/// Adds the launches that find the best of a row.
void select_from(const SortProblem& problem, const ChosenRow& row, Launches& launches) {
  if (rounds_pay(problem, row.length)) return launches.push_back(rounds_launch(problem, row));
  // Selecting is quick too, so counting must be well within its limit.
  if (problem.counting_pays(row.length > problem.kept ? 2 * row.length : row.length))
    return launches.push_back(problem.counting_launch(row));
  // Small parts are quicker, but leave more for the next launch.
  const std::int64_t part =
      std::clamp(std::int64_t{32} * padded_best(problem), largest_part / 4, largest_part);
  const std::int64_t parts = row.length <= largest_part ? 1 : ceil_divide(row.length, part);
  if (parts == 1 && (row.passed || !problem.counting_pays(problem.kept)))
    return launches.push_back(parts_launch(problem, row, 1));
  ChosenRow first = row;
  first.passed = problem.step.scratch(problem.rows * parts * problem.kept * problem.entry_bytes);
  launches.push_back(parts_launch(problem, first, parts));
  select_from(problem, {ChosenRow::entries, parts * problem.kept, *first.passed, 0, row.passed},
              launches);
}

/// Groups take two more launches, which a few rows that each fit in a block are not worth.
bool groups_pay(const SortProblem& problem) {
  constexpr std::int64_t least_share = 64, least_per_sm = 1 << 14;
  return problem.length >= least_share * problem.kept &&
         problem.rows * problem.length >= least_per_sm * problem.step.gpu().sm_count;
}

Launches grouping_launches(const SortProblem& problem) {
  constexpr int threads = 512;
  StepContext& step = problem.step;
  // There are then about as many groups as elements in the best of them.
  const std::int64_t size =
      std::clamp<std::int64_t>(1 << SortProblem::bits_for(problem.length / problem.kept) / 2,
                               entries_per_thread, SortProblem::largest_group);
  const std::int64_t groups = ceil_divide(problem.length, size), team = size / entries_per_thread;
  const Word all = step.scratch(problem.rows * groups * problem.entry_bytes);
  const Word best = step.scratch(problem.rows * problem.kept * problem.entry_bytes);
  Launches launches{
      problem.launch({"top_k.cuh", "best_of_groups", {entries_per_thread}, threads},
                     {Word::number(SortProblem::bits_for(team)), all},
                     {{ceil_divide(problem.rows * groups * team, threads), 1}, {threads, 1}},
                     problem.vector_width())};
  select_from(problem, {ChosenRow::entries, groups, all, 0, best}, launches);
  select_from(problem, {ChosenRow::groups, problem.kept * size, best, SortProblem::bits_for(size)},
              launches);
  return launches;
}

}  // namespace

Launches top_k_launches(StepContext& step) {
  const SortProblem problem(step);
  const std::int64_t most_kept = std::min<std::int64_t>(problem.room(), largest_part / 4);
  if (!rounds_pay(problem, problem.length)) {
    if (problem.length <= 128 || problem.kept > std::min(problem.length / 2, most_kept)) {
      require(!problem.node.attributes.flag("with_elements"), "a sort gives only positions");
      return sort_launches(step);
    }
    if (groups_pay(problem)) return grouping_launches(problem);
  }
  Launches launches;
  select_from(problem, {ChosenRow::input, problem.length}, launches);
  return launches;
}

}  // namespace tenon::cuda

#include <algorithm>
#include <array>

#include "base/checked.h"
#include "cuda/candidates/ordering/sort_problem.h"

namespace tenon::cuda {
namespace {

/// The logarithm of the runs that blocks sort for merging.
constexpr int first_run_shift = 10;
constexpr int radix_digits = 256;
/// Up to this many, each block of a radix sort sums the counts of its row's tiles for itself.
constexpr std::int64_t few_tiles = 24;

int key_bits(const SortProblem& problem) {
  const int all = 8 * problem.step.element_bytes();
  if (problem.node.op != ir::Op::sort || problem.node.inputs.size() < 2) return all;
  const ir::Type& bound = problem.step.sizing.type(problem.node.inputs[1]);
  return std::clamp(SortProblem::bits_for(bound.sizes()[0].value().number()), 1, all);
}

/// Sorts runs of 2^`shift`. They go to `passed` if a row has several.
Launch bitonic_launch(const SortProblem& problem, int shift, Word passed) {
  const int count = std::max(1 << shift, 1024);
  const std::int64_t runs = problem.rows * ceil_divide(problem.length, 1 << shift);
  return problem.launch(
      {"sort.cuh", "sort_in_block", {}, problem.room() / 8}, {Word::number(shift), passed},
      {{ceil_divide(runs, count >> shift), 1}, {count / 8, 1}, count * problem.entry_bytes});
}

/// The logarithm of how many runs each launch merges: as few launches as eights allow, and then as
/// many fours as those allow.
std::vector<int> merging_shifts(const SortProblem& problem) {
  const int bits = SortProblem::bits_for(problem.length) - first_run_shift;
  std::vector<int> shifts(ceil_divide(bits, 3), 2);
  std::fill_n(shifts.begin(), std::max<std::int64_t>(bits - 2 * std::ssize(shifts), 0), 3);
  return shifts;
}

Launches merging_launches(const SortProblem& problem) {
  constexpr int threads = 256;
  StepContext& step = problem.step;
  const std::int64_t count = problem.rows * problem.length;
  std::array entries{step.scratch(count * problem.entry_bytes),
                     step.scratch(count * problem.entry_bytes)};
  int shift = first_run_shift;
  Launches launches{bitonic_launch(problem, shift, entries[0])};
  for (const int more : merging_shifts(problem)) {
    const bool is_last = problem.length <= std::int64_t{1} << (shift + more);
    launches.push_back(
        problem.launch_on_keys({"sort.cuh", "merge_runs", {1 << more}, threads},
                               {Word::number(problem.rows), Word::number(problem.length),
                                Word::number(problem.kept), Word::number(shift), entries[0],
                                is_last ? step.address(problem.node.output()) : entries[1]},
                               {{ceil_divide(count, threads), 1}, {threads, 1}}));
    std::swap(entries[0], entries[1]);
    shift += more;
  }
  return launches;
}

/// A radix sort does less work, but each of its passes takes long even for few keys.
bool merging_pays(const SortProblem& problem) {
  constexpr std::int64_t keys_per_sm_and_pass = 300;
  const std::int64_t passes = std::min<std::int64_t>(ceil_divide(key_bits(problem), 8), 4);
  return problem.rows * problem.length * std::ssize(merging_shifts(problem)) <=
         keys_per_sm_and_pass * (passes - 1) * problem.step.gpu().sm_count;
}

/// The entries that each thread takes. Large tiles are cheaper, but only if they fill the GPU.
int radix_steps(const SortProblem& problem) {
  const std::int64_t per_sm = problem.rows * problem.length / problem.step.gpu().sm_count;
  // The smallest are not worth a launch that sums their counts.
  if (per_sm < 2048 && problem.length <= few_tiles * radix_digits * 4) return 4;
  if (problem.entry_bytes > 8) return 8;
  return per_sm < (problem.entry_bytes == 4 ? 1800 : 12288) ? 8 : 16;
}

Launches radix_launches(SortProblem problem) {
  constexpr int radix = radix_digits, digit_bits = 8, tile_bits = 12, sum_threads = 256;
  StepContext& step = problem.step;
  const int bits = key_bits(problem);
  const int position_bits = SortProblem::bits_for(problem.length);
  const bool is_narrow =
      problem.key_bytes == 4 && std::max(bits + tile_bits, bits - digit_bits + position_bits) <= 32;
  problem.entry_bytes = is_narrow ? 4 : 2 * problem.key_bytes;
  const int steps = radix_steps(problem);
  const std::int64_t tiles = ceil_divide(problem.length, std::int64_t{radix} * steps);
  const bool is_summed = tiles > few_tiles;
  const std::int64_t bytes = problem.rows * problem.length * problem.entry_bytes;
  const Word counts = step.scratch(problem.rows * radix * (tiles + 1) * sizeof(std::uint32_t));
  const Word varying = step.scratch(problem.rows * tiles * problem.key_bytes);
  std::array entries{bits > 2 * digit_bits ? step.scratch(bytes) : Word(), step.scratch(bytes)};
  const int tile_bytes = radix * (steps * problem.entry_bytes + (radix / 32 + 1) * 4);
  Launches launches;
  for (int pass = 0; digit_bits * pass < bits; ++pass) {
    const std::vector<Word> words{Word::number(problem.length),
                                  Word::number(tiles),
                                  counts,
                                  varying,
                                  Word::number(is_summed ? 1 : 0),
                                  Word::number(pass),
                                  Word{UINT64_MAX >> (64 - bits)},
                                  Word::number(position_bits),
                                  entries[0],
                                  entries[1],
                                  Word::number(problem.kept),
                                  step.address(problem.node.output())};
    const auto on_tiles = [&](const char* function, int shared_bytes) {
      const KernelWriter::Entry entry{"radix_sort.cuh",
                                      function,
                                      {steps, pass == 0 ? 1 : 0},
                                      radix,
                                      is_narrow || steps < 16 ? 4 : 3};
      const LaunchShape shape{{problem.rows * tiles, 1}, {radix, 1}, shared_bytes};
      return pass == 0 ? problem.launch(entry, words, shape)
                       : problem.launch_on_keys(entry, words, shape);
    };
    launches.push_back(on_tiles("radix_count", radix * 4));
    if (is_summed) {
      launches.push_back(
          problem.launch_on_keys({"radix_sort.cuh", "radix_sum", {24}, sum_threads}, words,
                                 {{problem.rows * radix * 32 / sum_threads, 1}, {sum_threads, 1}}));
    }
    launches.push_back(on_tiles("radix_move", tile_bytes));
    std::swap(entries[0], entries[1]);
  }
  return launches;
}

}  // namespace

Launches sort_launches(StepContext& step) {
  const SortProblem problem(step);
  if (problem.counting_pays(problem.length))
    return {problem.counting_launch({ChosenRow::input, problem.length})};
  const int shift = SortProblem::bits_for(problem.length);
  if (shift > first_run_shift + 1 && merging_pays(problem)) return merging_launches(problem);
  return problem.length <= problem.room() ? Launches{bitonic_launch(problem, shift, {})}
                                          : radix_launches(problem);
}

}  // namespace tenon::cuda

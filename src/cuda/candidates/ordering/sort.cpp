#include <algorithm>
#include <array>
#include <bit>

#include "base/checked.h"
#include "base/error.h"
#include "cuda/candidates/ordering/launches.h"
#include "cuda/codegen/emitter.h"

namespace tenon::cuda {
namespace {

constexpr int most_sort_threads = 1024;
constexpr int keys_per_thread = 16;

struct SortProblem {
  StepContext& step;
  const ir::Node& node = step.anchor();
  std::int64_t length = step.sizing.dims(node.inputs[0]).back();
  std::int64_t rows = step.sizing.count(node.inputs[0]) / length;
  /// How many of each row's positions are wanted.
  std::int64_t kept = step.sizing.dims(node.output()).back();
  bool has_bound = node.op == ir::Op::sort && node.inputs.size() > 1;
  int key_bytes = std::max(step.element_bytes(), 4);

  int entry_bytes() const { return 2 * key_bytes; }
  /// How many entries a block can sort.
  int room() const { return (32 << 10) / entry_bytes(); }

  int vector_width() const {
    return width_dividing(step.graph().shape(node.inputs[0]).back(),
                          std::min(8, 16 / step.element_bytes()));
  }

  int key_bits() const {
    const int all = 8 * step.element_bytes();
    if (!has_bound) return all;
    const auto bound =
        static_cast<std::uint64_t>(step.sizing.type(node.inputs[1]).sizes()[0].value().number());
    return std::clamp(static_cast<int>(std::bit_width(bound - 1)), 1, all);
  }

  void describe_keys(KernelWriter& writer) const {
    writer.line("typedef uint{} Key;", 8 * key_bytes);
  }

  void describe(KernelWriter& writer, int width) const {
    const ir::Value x = node.inputs[0];
    const std::int64_t last = step.graph().rank(x) - 1;
    describe_keys(writer);
    writer.line("typedef {} Element;", storage_type(step.element()));
    writer.line("static constexpr Key last_key = ~Key(0) >> 8 * (sizeof(Key) - sizeof(Element));");
    writer.line("static constexpr bool descending = {};", node.attributes.flag("descending"));
    writer.line("static constexpr int width = {};", width);
    writer.member("Index", "rows", writer.dims(x, 0, last));
    writer.member("Index", "length", writer.dim(x, last));
    writer.member("Index", "kept", writer.dim(node.output(), last));
    writer.member("auto", "output", writer.pointer(node.output()));
    write_operand(writer, "input", 0, width);
  }
};

int padded_to_power(std::int64_t count) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

Launch bitonic_launch(const SortProblem& problem) {
  const int padded = padded_to_power(problem.length);
  const int count = std::max(padded, 1024);
  return launch_with_words(
      problem.step, {"sort.cuh", "sort_in_block", {}, most_sort_threads / 2},
      {Word::number(count), Word::number(std::countr_zero(static_cast<unsigned>(padded)))},
      {{ceil_divide(problem.rows, count / padded), 1},
       {count / 8, 1},
       count * problem.entry_bytes()},
      [&](KernelWriter& writer) { problem.describe(writer, 1); });
}

/// Whether the GPU can compare all pairs in rows of that length in the time of a few launches.
bool counting_pays(const SortProblem& problem, std::int64_t length) {
  constexpr double pairs_per_sm = 1 << 19;
  const auto padded = static_cast<double>(std::max<std::int64_t>(length, 512));
  return length > 64 && static_cast<double>(problem.rows * length) * padded <=
                            pairs_per_sm * problem.step.gpu().sm_count;
}

Launch counting_launch(const SortProblem& problem, std::int64_t length, Word given) {
  constexpr int threads = 512;
  constexpr int tile = 64;
  return launch_with_words(problem.step, {"sort.cuh", "sort_by_counting", {tile}, threads},
                           {Word::number(length), given},
                           {{problem.rows * ceil_divide(length, 32), 1},
                            {threads, 1},
                            threads / 32 * tile * problem.entry_bytes()},
                           [&](KernelWriter& writer) { problem.describe(writer, 1); });
}

Launches radix_launches(const SortProblem& problem) {
  constexpr int threads = 512;
  constexpr int steps = 8;
  constexpr int tile = threads * steps;
  constexpr int count_bytes = 256 * sizeof(std::uint32_t);
  StepContext& step = problem.step;
  // Every block reads the counts of all the spans of its row, so a short row has few.
  const std::int64_t tiles = ceil_divide(problem.length, tile);
  const std::int64_t sms = step.gpu().sm_count;
  const std::int64_t blocks = problem.rows > 1 || tiles > 4 * sms ? 2 * sms : sms;
  const std::int64_t span =
      ceil_divide(tiles, std::max<std::int64_t>(blocks / problem.rows, 1)) * tile;
  const std::int64_t spans = ceil_divide(problem.length, span);
  const std::int64_t count = problem.rows * problem.length;
  const Word counts = step.scratch(problem.rows * spans * count_bytes);
  const Word varying = step.scratch(problem.rows * spans * problem.key_bytes);
  std::array keys{step.scratch(count * problem.key_bytes), step.scratch(count * problem.key_bytes)};
  std::array positions{step.scratch(count * sizeof(std::uint32_t)),
                       step.scratch(count * sizeof(std::uint32_t))};
  const int tile_bytes =
      tile * (problem.key_bytes + 4) + threads / 32 * count_bytes / 2 + count_bytes;
  Launches launches;
  for (int pass = 0; 8 * pass < problem.key_bits(); ++pass) {
    std::vector<Word> words{Word::number(pass),
                            Word::number(problem.length),
                            Word::number(spans),
                            Word::number(span),
                            counts,
                            varying,
                            Word{UINT64_MAX >> (64 - problem.key_bits())},
                            keys[0]};
    launches.push_back(
        launch_with_words(step, {"sort.cuh", "radix_count", {steps}, threads}, words,
                          {{problem.rows * spans, 1}, {threads, 1}, count_bytes},
                          [&](KernelWriter& writer) { problem.describe(writer, 1); }));
    words.insert(words.end(), {positions[0], keys[1], positions[1], Word::number(problem.kept),
                               step.address(problem.node.output())});
    launches.push_back(
        launch_with_words(step, {"sort.cuh", "radix_move", {threads, steps}, threads, 2}, words,
                          {{problem.rows * spans, 1}, {threads, 1}, tile_bytes},
                          [&](KernelWriter& writer) { problem.describe_keys(writer); }));
    std::swap(keys[0], keys[1]);
    std::swap(positions[0], positions[1]);
  }
  return launches;
}

Launch rounds_launch(const SortProblem& problem) {
  constexpr int threads = 256;
  const int team = padded_to_power(ceil_divide(problem.length, keys_per_thread));
  return launch_with_words(
      problem.step, {"top_k.cuh", "top_k_in_rounds", {keys_per_thread}, threads},
      {Word::number(team)}, {{ceil_divide(problem.rows, threads / team), 1}, {threads, 1}},
      [&](KernelWriter& writer) { problem.describe(writer, problem.vector_width()); });
}

Launches selection_launches(const SortProblem& problem) {
  constexpr int steps = keys_per_thread;
  constexpr std::int64_t largest_part = std::int64_t{most_sort_threads} * steps;
  StepContext& step = problem.step;
  const int padded = std::max(padded_to_power(problem.kept), 8);
  const bool counts = counting_pays(problem, problem.kept);
  // Small parts are quicker, but leave more for the next launch.
  const std::int64_t part = std::clamp(std::int64_t{32} * padded, largest_part / 4, largest_part);
  Launches launches;
  Word given;
  for (std::int64_t length = problem.length, parts = 0; parts != 1; length = parts * problem.kept) {
    // Selecting is quick too, so counting must be well within its limit.
    if (counting_pays(problem, 2 * length)) {
      launches.push_back(counting_launch(problem, length, given));
      return launches;
    }
    parts = length <= largest_part ? 1 : ceil_divide(length, part);
    const int sorted = parts > 1 || counts ? 0 : padded;
    const Word best =
        sorted > 0 ? Word()
                   : step.scratch(problem.rows * parts * problem.kept * problem.entry_bytes());
    const std::int64_t threads = std::max<std::int64_t>(
        ceil_divide(ceil_divide(length, parts), 32 * steps) * 32, sorted / 8);
    launches.push_back(launch_with_words(
        step, {"top_k.cuh", "top_k", {steps}, most_sort_threads},
        {Word::number(length), Word::number(parts), given, best, Word::number(sorted)},
        {{problem.rows * parts, 1}, {static_cast<int>(threads), 1}, sorted * problem.entry_bytes()},
        [&](KernelWriter& writer) { problem.describe(writer, problem.vector_width()); }));
    given = best;
  }
  if (counts) launches.push_back(counting_launch(problem, problem.kept, given));
  return launches;
}

}  // namespace

Launches sort_launches(StepContext& step) {
  const SortProblem problem{step};
  require(problem.length <= INT32_MAX, "a GPU cannot sort a row of {} elements", problem.length);
  constexpr std::int64_t most_rounds = 32;
  if (problem.key_bytes == 4 && problem.length <= std::int64_t{32} * keys_per_thread &&
      problem.kept <= std::min(problem.length / 2, most_rounds))
    return {rounds_launch(problem)};
  if (problem.length > 128 &&
      problem.kept <= std::min<std::int64_t>(problem.length / 2, problem.room()))
    return selection_launches(problem);
  if (counting_pays(problem, problem.length)) return {counting_launch(problem, problem.length, {})};
  return problem.length <= problem.room() ? Launches{bitonic_launch(problem)}
                                          : radix_launches(problem);
}

}  // namespace tenon::cuda

#include "cuda/candidates/split_depth.h"

#include <algorithm>

#include "base/checked.h"
#include "cuda/codegen/epilogue.h"

namespace tenon::cuda {

std::int64_t depth_parts(std::int64_t tiles, std::int64_t steps, std::int64_t room) {
  constexpr std::int64_t fewest_steps = 4;
  return std::max<std::int64_t>(std::min(room / tiles, steps / fewest_steps), 1);
}

void write_split(KernelWriter& writer, bool is_split) {
  writer.line("static constexpr bool is_split = {};", is_split);
  if (is_split)
    writer.member("float*", "partial_sums",
                  writer.pointer("float", [](StepContext&) { return Word(); }));
}

void add_partial_sums(StepContext& step, int width, Launches& launches) {
  constexpr int threads = 128;
  const std::int64_t parts = launches.back().shape.grid[1];
  const std::int64_t results = product_size(step).results();
  const Word sums = step.scratch(checked_multiply(parts, results * std::int64_t{sizeof(float)}));
  launches.back().words[0] = sums;
  std::int64_t sharing = 1;
  while (sharing < 32 && 4 * sharing < parts &&
         sharing * results / width < std::int64_t{512} * step.gpu().sm_count)
    sharing *= 2;
  const auto generate = [&] {
    KernelWriter writer(step);
    write_split(writer, true);
    for (const char* name : {"parts", "sharing"})
      writer.member("Index", name, writer.size(std::nullopt, [](const StepContext&) { return 0; }));
    write_epilogue(writer, width);
    return writer.finish({"split_depth.cuh", "add_partial_sums", {}, threads});
  };
  Launch& adding = launches.emplace_back(
      step.launch(fmt::format("partial sums {}", width), generate,
                  {{ceil_divide(results / width * sharing, threads), 1}, {threads, 1}}));
  std::ranges::copy(std::array{sums, Word::number(parts), Word::number(sharing)},
                    adding.words.begin());
}

}  // namespace tenon::cuda

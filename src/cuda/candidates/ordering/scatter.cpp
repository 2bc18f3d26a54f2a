#include "ir/primitives/scatter.h"

#include <algorithm>

#include "base/checked.h"
#include "base/error.h"
#include "cuda/candidates/ordering/launches.h"
#include "cuda/codegen/emitter.h"

namespace tenon::cuda {
namespace {

struct ScatterProblem {
  StepContext& step;
  const ir::Node& node = step.anchor();
  std::optional<ir::Op> combiner = ir::scatter_combiner(node.attributes);
  Dims shape = step.sizing.dims(node.output());
  std::int64_t count = step.sizing.count(node.inputs[1]);
  int width =
      width_dividing(step.graph().shape(node.output())[1] == step.graph().shape(node.inputs[2])[1]
                         ? step.graph().shape(node.output())[1]
                         : 1,
                     std::min(8, 16 / step.element_bytes()));
  /// In a row.
  std::int64_t vectors = shape[1] / width;
  /// A single column of x is copied as a list.
  int copied_width = step.graph().shape(node.inputs[0])[1] == 1
                         ? width_dividing(step.graph().shape(node.inputs[0])[0],
                                          std::min(8, 16 / step.element_bytes()))
                         : width;

  void describe(KernelWriter& writer) const {
    writer.line("typedef {} Element;", storage_type(step.element()));
    writer.line("static constexpr int width = {}, copied_width = {};", width, copied_width);
    writer.line("static constexpr bool replaces = {};", !combiner);
    writer.member("Index", "height", writer.dim(node.output(), 0));
    writer.member("Index", "columns", writer.dim(node.output(), 1));
    writer.member("Index", "count", writer.dim(node.inputs[1], 0));
    writer.member("auto", "output", writer.pointer(node.output()));
    writer.member("Fault", "fault", writer.fault(node, "an index is out of range"));
    write_operand(writer, "input", 0, copied_width);
    write_operand(writer, "row", 1, 1);
    write_operand(writer, "updates", 2, width);
    if (!combiner) return;
    write_combiner(writer, *combiner);
    writer.member("auto", "order", writer.pointer(node.inputs.at(3)));
  }

  Launch launch(const std::string& function, std::int64_t tasks, const std::vector<Word>& words,
                const Dims& settings = {}, int threads = 512) const {
    return launch_with_words(step, {"scatter.cuh", function, settings, threads}, words,
                             {{ceil_divide(tasks, threads), 1}, {threads, 1}},
                             [this](KernelWriter& writer) { describe(writer); });
  }

  Launch replace(Word last) const {
    const int steps = width >= 4 ? 1 : 4;
    return launch("scatter_replace", ceil_divide(count * vectors, steps), {last}, {steps});
  }

  Launch start(Word table) const {
    const int steps = copied_width >= 4 ? 2 : 8;
    const std::int64_t copiers =
        ceil_divide(shape[0] * shape[1], std::int64_t{copied_width} * steps);
    return launch("scatter_start", std::max(copiers, count), {table}, {steps});
  }
};

Launches replacing_launches(const ScatterProblem& problem) {
  if (problem.count == 1 || problem.node.attributes.flag("distinct")) {
    return {problem.start({}), problem.replace(Word())};
  }
  const Word last = problem.step.scratch(problem.shape[0] * sizeof(std::uint32_t));
  return {problem.start(last), problem.launch("find_last_updates", problem.count, {last}),
          problem.replace(last)};
}

Launches combining_launches(const ScatterProblem& problem) {
  constexpr int fan = 6;
  constexpr int share = 8;
  constexpr std::int64_t longest_walk = 256;
  StepContext& step = problem.step;
  int levels = 0;
  std::int64_t runs = 0;
  while (problem.count >> fan * levels > longest_walk) runs += problem.count >> fan * ++levels;
  const Word rows = step.scratch(problem.count * (step.needs_wide_indices() ? 8 : 4));
  const Word subtotals =
      runs > 0 ? step.scratch(runs * problem.shape[1] * std::max(step.element_bytes(), 4)) : Word();
  Launches launches{problem.start(rows)};
  for (int level = 1; level <= levels; ++level) {
    launches.push_back(problem.launch("scatter_subtotals",
                                      (problem.count >> fan * level) * problem.vectors,
                                      {rows, subtotals, Word::number(level)}, {fan}));
  }
  launches.push_back(problem.launch("scatter_combine",
                                    ceil_divide(problem.count, share) * problem.vectors,
                                    {rows, subtotals, Word::number(levels)}, {fan, share}, 128));
  return launches;
}

}  // namespace

Launches scatter_launches(StepContext& step) {
  const ScatterProblem problem{step};
  require(problem.count <= INT32_MAX, "a GPU cannot scatter {} updates", problem.count);
  if (problem.count == 0) return {problem.start({})};
  return problem.combiner ? combining_launches(problem) : replacing_launches(problem);
}

}  // namespace tenon::cuda

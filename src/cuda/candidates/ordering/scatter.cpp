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
  /// x is copied as a list if it is only loaded, or has a single column.
  int copied_width =
      !step.group.computes(node.inputs[0]) || step.graph().shape(node.inputs[0])[1] == 1
          ? width_dividing(step.graph().type(node.inputs[0]).count(),
                           std::min(8, 16 / step.element_bytes()))
          : width;
  bool may_collide = count > 1 && !node.attributes.flag("distinct");
  /// See scatter.cuh.
  bool is_dense = may_collide && 2 * count >= shape[0];
  /// Narrow vectors would leave too few bytes in flight.
  int steps = width >= 4 ? 1 : 4;

  void describe(KernelWriter& writer) const {
    writer.line("typedef {} Element;", storage_type(step.element()));
    writer.line("static constexpr int width = {}, copied_width = {};", width, copied_width);
    writer.line("static constexpr bool replaces = {}, is_dense = {};", !combiner, is_dense);
    writer.member("Index", "height", writer.dim(node.output(), 0));
    writer.member("Index", "columns", writer.dim(node.output(), 1));
    writer.member("Index", "count", writer.dim(node.inputs[1], 0));
    writer.member("auto", "output", writer.pointer(node.output()));
    writer.member("Fault", "fault", writer.fault(node, "an index is out of range"));
    write_operand(writer, "copied", 0, copied_width);
    write_operand(writer, "input", 0, width);
    write_operand(writer, "row", 1, 1);
    write_operand(writer, "updates", 2, width);
    if (!combiner) return;
    write_combiner(writer, *combiner);
    writer.member("auto", "order", writer.pointer(node.inputs.at(3)));
  }

  Launch launch(const std::string& function, std::int64_t tasks, const std::vector<Word>& words,
                const Dims& settings = {}, int threads = 512) const {
    return launch_with_words(
        step, {"scatter.cuh", function, settings, threads}, words,
        {{ceil_divide(tasks, threads), 1}, {threads, 1}},
        [this](KernelWriter& writer) { describe(writer); }, is_dense ? " dense" : "");
  }

  /// The launches that copy x or fill the table.
  Launches start(Word table, std::optional<Word> rows) const {
    const int copies = copied_width >= 4 ? 2 : 8;
    const std::int64_t tasks =
        is_dense ? shape[0] : ceil_divide(shape[0] * shape[1], std::int64_t{copied_width} * copies);
    const std::vector words{table, rows.value_or(Word())};
    Launches launches{launch("scatter_start", std::max(tasks, count), words, {copies})};
    if (is_dense || (may_collide && !rows))
      launches.push_back(launch("find_updates", count, words));
    return launches;
  }
};

Launches replacing_launches(const ScatterProblem& problem) {
  const Word ends =
      problem.may_collide ? problem.step.scratch(problem.shape[0] * sizeof(std::uint32_t)) : Word();
  const int steps = 2 * problem.steps;
  const std::int64_t rows = problem.is_dense ? problem.shape[0] : problem.count;
  Launches launches = problem.start(ends, {});
  launches.push_back(problem.launch("scatter_replace", ceil_divide(rows * problem.vectors, steps),
                                    {ends}, {steps}));
  return launches;
}

Launches combining_launches(const ScatterProblem& problem) {
  constexpr int fan = 6;
  constexpr std::int64_t longest_walk = 256;
  StepContext& step = problem.step;
  int levels = 0;
  std::int64_t runs = 0;
  while (problem.count >> fan * levels > longest_walk) runs += problem.count >> fan * ++levels;
  const Word bounds =
      problem.is_dense ? step.scratch(2 * problem.shape[0] * sizeof(std::uint32_t)) : Word();
  const Word rows = step.scratch(problem.count * (step.needs_wide_indices() ? 8 : 4));
  const Word subtotals =
      runs > 0 ? step.scratch(runs * problem.shape[1] * std::max(step.element_bytes(), 4)) : Word();
  const int steps = step.graph().shape(problem.node.output())[1] == 1 ? 1 : problem.steps;
  const auto walk = [&](const std::string& function, std::int64_t tasks, int level) {
    return problem.launch(function, tasks * ceil_divide(problem.vectors, steps),
                          {bounds, rows, subtotals, Word::number(level)}, {fan, steps}, 256);
  };
  Launches launches = problem.start(bounds, rows);
  for (int level = 1; level <= levels; ++level)
    launches.push_back(walk("scatter_subtotals", problem.count >> fan * level, level));
  launches.push_back(
      walk("scatter_combine", problem.is_dense ? problem.shape[0] : problem.count, levels));
  return launches;
}

}  // namespace

Launches scatter_launches(StepContext& step) {
  const ScatterProblem problem{step};
  require(problem.count <= INT32_MAX, "a GPU cannot scatter {} updates", problem.count);
  if (problem.count == 0) return problem.start({}, {});
  return problem.combiner ? combining_launches(problem) : replacing_launches(problem);
}

}  // namespace tenon::cuda

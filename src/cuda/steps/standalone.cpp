// Launches for the kernels in standalone.cuh, which take plain lists of sizes and addresses.
#include <algorithm>

#include "base/checked.h"
#include "cuda/codegen/kernel_writer.h"
#include "cuda/steps/steps.h"
#include "ir/primitives/scatter.h"

namespace tenon::cuda {
namespace {

constexpr int threads = 128;
constexpr int most_threads = 1024;
constexpr std::int64_t first_run = 32;

/// `describe` writes the problem's members other than its element type.
Launch launch_with(StepContext& step, const std::vector<Word>& words, const LaunchShape& shape,
                   const std::function<void(KernelWriter&)>& describe, const Dims& settings = {}) {
  const std::string name(ir::primitive(step.anchor().op).name);
  Launch launch = step.launch(
      name,
      [&] {
        KernelWriter writer(step);
        for (std::size_t i = 0; i < words.size(); ++i)
          writer.pointer("void", [](StepContext&) { return Word(); });
        writer.line("typedef {} Element;", storage_type(step.element()));
        describe(writer);
        return writer.finish({"standalone.cuh", name, settings, most_threads});
      },
      shape);
  std::ranges::copy(words, launch.words.begin());
  return launch;
}

LaunchShape thread_for_each(std::int64_t count) {
  return {{ceil_divide(count, threads), 1}, {threads, 1}};
}

LaunchShape block_for_each_row(std::int64_t count, std::int64_t length) {
  return {{count / length, 1},
          {static_cast<int>(std::min<std::size_t>(round_up(length, 32), most_threads)), 1}};
}

void write_combiner(KernelWriter& writer, ir::Op op) {
  writer.line(
      "template <class T> TENON_INLINE static T combine(T a, T b) {{ return op::{}(a, b); }}",
      ir::primitive(op).name);
}

Launches scatter_launches(StepContext& step) {
  const ir::Node& node = step.anchor();
  const Word result = step.address(node.output());
  Launches launches{
      copy_launch(step, step.address(node.inputs[0]), result, step.sizing.bytes(node.output()))};
  const std::int64_t count = step.sizing.count(node.inputs[2]);
  if (count == 0) return launches;
  const Dims shape = step.sizing.dims(node.output());
  const std::vector<Word> words{Word::number(count),          Word::number(shape[1]),
                                Word::number(shape[0]),       step.address(node.inputs[1]),
                                step.address(node.inputs[2]), result};
  launches.push_back(launch_with(step, words, thread_for_each(count), [&](KernelWriter& writer) {
    const std::optional<ir::Op> combiner = ir::scatter_combiner(node.attributes);
    writer.line("static constexpr bool replaces = {};", !combiner);
    if (combiner) write_combiner(writer, *combiner);
    writer.member("Fault", "fault", writer.fault(node, "an index is out of range"));
  }));
  return launches;
}

Launches scan_launches(StepContext& step, std::int64_t count, std::int64_t length) {
  const ir::Node& node = step.anchor();
  const bool product = node.attributes.flag("product");
  return {launch_with(
      step, {Word::number(length), step.address(node.inputs[0]), step.address(node.output())},
      block_for_each_row(count, length), [&](KernelWriter& writer) {
        writer.line("static constexpr int identity = {};", product ? 1 : 0);
        write_combiner(writer, product ? ir::Op::multiply : ir::Op::add);
      })};
}

Launches sort_launches(StepContext& step, std::int64_t count, std::int64_t length) {
  const ir::Node& node = step.anchor();
  Dims runs{0};
  for (std::int64_t run = first_run; run < length; run *= 2) runs.push_back(run);
  const Word keys = step.address(node.inputs[0]);
  // The passes take turns, so that the last writes the result.
  Word to = step.address(node.output());
  Word from = runs.size() > 1 ? step.scratch(step.sizing.bytes(node.output())) : to;
  if (runs.size() % 2 == 0) std::swap(from, to);
  Launches launches;
  for (const std::int64_t run : runs) {
    launches.push_back(launch_with(
        step, {Word::number(count), Word::number(length), Word::number(run), keys, from, to},
        thread_for_each(count),
        [&](KernelWriter& writer) {
          writer.line("static constexpr bool descending = {};", node.attributes.flag("descending"));
        },
        {first_run}));
    std::swap(from, to);
  }
  return launches;
}

Launches suppress_launches(StepContext& step, std::int64_t count, std::int64_t length) {
  std::vector<Word> words{Word::number(length)};
  for (const ir::Value input : step.anchor().inputs) words.push_back(step.address(input));
  words.push_back(step.address(step.anchor().output()));
  return {launch_with(step, words, block_for_each_row(count, length), [](KernelWriter&) {})};
}

}  // namespace

Launches standalone_launches(StepContext& step) {
  const std::int64_t count = step.sizing.count(step.anchor().output());
  const std::int64_t length = step.sizing.dims(step.anchor().output()).back();
  switch (step.anchor().op) {
    case ir::Op::scatter: return scatter_launches(step);
    case ir::Op::scan: return scan_launches(step, count, length);
    case ir::Op::sort: return sort_launches(step, count, length);
    default: return suppress_launches(step, count, length);
  }
}

}  // namespace tenon::cuda

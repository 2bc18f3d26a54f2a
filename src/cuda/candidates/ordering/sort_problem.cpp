#include "cuda/candidates/ordering/sort_problem.h"

#include "base/checked.h"
#include "base/error.h"
#include "cuda/codegen/emitter.h"

namespace tenon::cuda {

SortProblem::SortProblem(StepContext& context) : step(context) {
  require(length <= INT32_MAX, "a GPU cannot sort a row of {} elements", length);
}

int SortProblem::vector_width() const {
  return width_dividing(step.graph().shape(node.inputs[0]).back(),
                        std::min(8, 16 / step.element_bytes()));
}

bool SortProblem::counting_pays(std::int64_t count) const {
  constexpr double pairs_per_sm = 1 << 18;
  const auto padded = static_cast<double>(std::max<std::int64_t>(count, 512));
  return count > 64 &&
         static_cast<double>(rows * count) * padded <= pairs_per_sm * step.gpu().sm_count;
}

void SortProblem::describe_keys(KernelWriter& writer) const {
  writer.line("typedef uint{} Key;", 8 * key_bytes);
  writer.line("typedef {} Entry;",
              entry_bytes > 8 ? "WideEntry" : fmt::format("uint{}", 8 * entry_bytes));
}

Launch SortProblem::launch_on_keys(const KernelWriter::Entry& entry, const std::vector<Word>& words,
                                   const LaunchShape& shape) const {
  return launch_with_words(
      step, entry, words, shape, [&](KernelWriter& writer) { describe_keys(writer); },
      fmt::format(" {} on keys", entry_bytes));
}

Launch SortProblem::launch(const KernelWriter::Entry& entry, const std::vector<Word>& words,
                           const LaunchShape& shape, int width, ChosenRow::Source source) const {
  const auto describe = [&](KernelWriter& writer) {
    const ir::Value x = node.inputs[0];
    const std::int64_t last = step.graph().rank(x) - 1;
    describe_keys(writer);
    writer.line("typedef {} Element;", storage_type(step.element()));
    writer.line("static constexpr Key last_key = ~Key(0) >> 8 * (sizeof(Key) - sizeof(Element));");
    writer.line("static constexpr bool descending = {};", node.attributes.flag("descending"));
    writer.line("static constexpr bool with_elements = {};", node.attributes.flag("with_elements"));
    writer.line("static constexpr int width = {};", width);
    writer.line("static constexpr Source source = Source({});", static_cast<int>(source));
    writer.member("Index", "rows", writer.dims(x, 0, last));
    writer.member("Index", "length", writer.dim(x, last));
    writer.member("Index", "kept", writer.dim(node.output(), last));
    writer.member("auto", "output", writer.pointer(node.output()));
    write_operand(writer, "input", 0, width);
    write_operand(writer, "element", 0, 1);
  };
  return launch_with_words(step, entry, words, shape, describe,
                           fmt::format(" {} {}", entry_bytes, static_cast<int>(source)));
}

Launch SortProblem::launch(const KernelWriter::Entry& entry, const ChosenRow& row,
                           std::vector<Word> words, const LaunchShape& shape, int width) const {
  words.insert(words.begin(), {Word::number(row.length), row.given, Word::number(row.group_shift),
                               row.passed.value_or(Word())});
  return launch(entry, words, shape, width, row.source);
}

Launch SortProblem::counting_launch(const ChosenRow& row) const {
  constexpr int threads = 512;
  constexpr int tile = 64;
  return launch(
      {"sort.cuh", "sort_by_counting", {tile}, threads}, row, {},
      {{rows * ceil_divide(row.length, 32), 1}, {threads, 1}, threads / 32 * tile * entry_bytes},
      1);
}

}  // namespace tenon::cuda

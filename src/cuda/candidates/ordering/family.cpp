#include "cuda/candidates/family.h"

#include <algorithm>

#include "base/text.h"
#include "cuda/candidates/ordering/launches.h"
#include "cuda/codegen/emitter.h"

namespace tenon::cuda {
namespace {

struct Ordering {
  ir::Op op;
  Launches (*launches)(StepContext&);

  std::string name() const { return std::string(ir::primitive(op).name); }
};

constexpr Ordering orderings[] = {
    {ir::Op::scan, scan_launches},       {ir::Op::compact, compact_launches},
    {ir::Op::sort, sort_launches},       {ir::Op::top_k, top_k_launches},
    {ir::Op::scatter, scatter_launches}, {ir::Op::suppress, suppress_launches},
};

Offers<Ordering> list_orderings(const StepContext& step) {
  const Ordering* found = std::ranges::find(orderings, step.anchor().op, &Ordering::op);
  return found == std::end(orderings) ? Offers<Ordering>() : Offers<Ordering>{{*found}};
}

Launches build_ordering(StepContext& step, const Ordering& settings) {
  return settings.launches(step);
}

}  // namespace

extern const Family ordering_family{
    .takes = StepKind::standalone,
    .list = listed_by<list_orderings>,
    .build = built_by<build_ordering>,
};

Launch launch_with_words(StepContext& step, const KernelWriter::Entry& entry,
                         const std::vector<Word>& words, const LaunchShape& shape,
                         const Describe& describe, const std::string& variant) {
  const auto generate = [&] {
    KernelWriter writer(step);
    for (std::size_t i = 0; i < words.size(); ++i)
      writer.pointer("void", [](StepContext&) { return Word(); });
    describe(writer);
    return writer.finish(entry);
  };
  const std::string settings =
      join(entry.settings, "", [](std::int64_t setting) { return fmt::format(" {}", setting); });
  Launch launch = step.launch(entry.function + settings + variant, generate, shape);
  std::ranges::copy(words, launch.words.begin());
  return launch;
}

void write_operand(KernelWriter& writer, std::string_view name, std::size_t operand, int width) {
  const ir::Value value = writer.step().anchor().inputs[operand];
  Emitter emitter(writer);
  writer.open_member("auto", name, "Index position");
  const std::string lanes = emitter.emit(value, emitter.position_at(value, "position", width));
  writer.line("return {};", emitter.lanes(writer.graph().dtype(value), width, lanes + "[i]"));
  writer.close();
}

void write_combiner(KernelWriter& writer, ir::Op op) {
  writer.line(
      "template <class T> TENON_INLINE static T combine(T a, T b) {{ return op::{}(a, b); }}",
      ir::primitive(op).name);
}

}  // namespace tenon::cuda

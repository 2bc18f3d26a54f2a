#include "cuda/candidates/update.h"

#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/codegen/emitter.h"

namespace tenon::cuda {
namespace {

constexpr int update_threads = 256;

struct Update {
  static std::string name() { return "update"; }
};

Offers<Update> list_update(const StepContext& step) {
  return Offers<Update>(step.anchor().op == ir::Op::update ? 1 : 0);
}

Launches build_update(StepContext& step, const Update& /*settings*/) {
  const int width = update_width(step.graph(), step.anchor());
  const auto blocks_for = [&](ir::Value value) {
    return ceil_divide(step.sizing.count(value), std::int64_t{update_threads} * width);
  };
  // In place, those that would copy only have to start and end. So there are few.
  const std::int64_t copying = std::min<std::int64_t>(
      ceil_divide(blocks_for(step.anchor().output()), 4), std::int64_t{2} * step.gpu().sm_count);
  const auto generate = [&] {
    KernelWriter writer(step);
    write_update_problem(writer, step.anchor());
    return writer.finish({"update.cuh", "update", {}, update_threads});
  };
  return {step.launch(Update::name(), generate,
                      {{blocks_for(step.anchor().inputs[1]) + copying, 1}, {update_threads, 1}})};
}

}  // namespace

int update_width(const ir::Graph& graph, const ir::Node& update) {
  const ir::Type& fresh = graph.type(update.inputs[1]);
  const std::int64_t innermost = innermost_axis(fresh.shape);
  if (innermost <= update.attributes.integer("axis")) return 1;
  return width_dividing(fresh.shape[innermost],
                        std::min(8, static_cast<int>(16 / size_of(fresh.dtype))));
}

void write_update_problem(KernelWriter& writer, const ir::Node& update) {
  const ir::Graph& graph = writer.graph();
  const ir::Value fresh = update.inputs[1], result = update.output();
  const std::int64_t axis = update.attributes.integer("axis");
  const int width = update_width(graph, update);
  writer.line("using Element = {};", storage_type(graph.dtype(result)));
  writer.line("static constexpr int width = {};", width);
  writer.line("static constexpr bool appends = {};", update.attributes.flag("appends"));
  const std::string rows = writer.dims(result, 0, axis);
  writer.member("CacheShape", "shape",
                fmt::format("{{{0}, over({0}, {1}), {2}, {3}, {4}, {5}}}", rows,
                            writer.dim(update.inputs[2], 0), writer.dim(update.inputs[0], axis),
                            writer.dim(result, axis), writer.dim(fresh, axis),
                            writer.dims(result, axis + 1, graph.rank(result))));
  writer.member("auto", "cache", writer.pointer(update.inputs[0]));
  writer.member("auto", "starts", writer.pointer(update.inputs[2]));
  writer.member("auto", "output", writer.pointer(result));
  writer.member("Fault", "fault",
                writer.fault(update, "the new positions do not fit into the cache"));
  writer.open_member("auto", "fresh", "Index position");
  Emitter emitter(writer);
  const std::string lanes = emitter.emit(fresh, emitter.position_at(fresh, "position", width));
  writer.line("return {};", emitter.lanes(graph.dtype(result), width, lanes + "[i]"));
  writer.close();
}

extern const Family update_family{
    .takes = StepKind::standalone,
    .list = listed_by<list_update>,
    .build = built_by<build_update>,
    .is_exclusive = true,
};

}  // namespace tenon::cuda

#include <algorithm>

#include "base/checked.h"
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

/// Vectors lie within one position of the cache.
int update_width(const StepContext& step) {
  const ir::Shape& fresh = step.graph().shape(step.anchor().inputs[1]);
  const std::int64_t innermost = innermost_axis(fresh);
  if (innermost <= step.anchor().attributes.integer("axis")) return 1;
  return width_dividing(fresh[innermost], std::min(8, 16 / step.element_bytes()));
}

Kernel write_update(const StepContext& step, int width) {
  const ir::Node& node = step.anchor();
  const ir::Value fresh = node.inputs[1], result = node.output();
  const std::int64_t axis = node.attributes.integer("axis");
  KernelWriter writer(step);
  writer.line("using Element = {};", storage_type(step.element()));
  writer.line("static constexpr int width = {};", width);
  writer.line("static constexpr bool appends = {};", node.attributes.flag("appends"));
  const std::string rows = writer.dims(result, 0, axis);
  writer.member("CacheShape", "shape",
                fmt::format("{{{0}, over({0}, {1}), {2}, {3}, {4}, {5}}}", rows,
                            writer.dim(node.inputs[2], 0), writer.dim(node.inputs[0], axis),
                            writer.dim(result, axis), writer.dim(fresh, axis),
                            writer.dims(result, axis + 1, step.graph().rank(result))));
  writer.member("auto", "cache", writer.pointer(node.inputs[0]));
  writer.member("auto", "starts", writer.pointer(node.inputs[2]));
  writer.member("auto", "output", writer.pointer(result));
  writer.member("Fault", "fault",
                writer.fault(node, "the new positions do not fit into the cache"));
  writer.open_member("auto", "fresh", "Index position");
  Emitter emitter(writer);
  const std::string lanes = emitter.emit(fresh, emitter.position_at(fresh, "position", width));
  writer.line("return {};", emitter.lanes(step.element(), width, lanes + "[i]"));
  writer.close();
  return writer.finish({"update.cuh", "update", {}, update_threads});
}

Launches build_update(StepContext& step, const Update& /*settings*/) {
  const int width = update_width(step);
  const auto blocks_for = [&](ir::Value value) {
    return ceil_divide(step.sizing.count(value), std::int64_t{update_threads} * width);
  };
  // In place, those that would copy only have to start and end. So there are few.
  const std::int64_t copying = std::min<std::int64_t>(
      ceil_divide(blocks_for(step.anchor().output()), 4), std::int64_t{2} * step.gpu().sm_count);
  return {step.launch(Update::name(), [&] { return write_update(step, width); },
                      {{blocks_for(step.anchor().inputs[1]) + copying, 1}, {update_threads, 1}})};
}

}  // namespace

extern const Family update_family{
    .takes = StepKind::standalone,
    .list = listed_by<list_update>,
    .build = built_by<build_update>,
    .is_exclusive = true,
};

}  // namespace tenon::cuda

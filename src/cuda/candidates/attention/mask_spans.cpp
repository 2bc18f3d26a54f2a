#include "base/checked.h"
#include "base/elements.h"
#include "cuda/candidates/family.h"
#include "cuda/codegen/emitter.h"
#include "ir/primitives/attention.h"

namespace tenon::cuda {
namespace {

struct MaskSpans {
  static std::string name() { return "mask_spans"; }
};

Offers<MaskSpans> list_mask_spans(const StepContext& step) {
  return Offers<MaskSpans>(step.anchor().op == ir::Op::mask_spans ? 1 : 0);
}

/// `read(p, row, key)` gives 0 for a plain key, and else its mask or fill, or NaN.
void write_mask_reader(KernelWriter& writer, int width) {
  const ir::Values& masks = writer.step().anchor().inputs;
  const ir::Value widest = masks.size() > 1 ? masks[1] : masks[0];
  writer.member("Index", "rows", writer.dims(widest, 0, 3));
  writer.member("Index", "keys", writer.dim(widest, 3));
  writer.member("auto", "spans", writer.pointer(writer.step().group.output()));
  writer.open_member("auto", "read", "Index row, Index key");
  Emitter emitter(writer);
  const Position position = emitter.position_at(widest, "row", "key", width);
  std::vector<std::string> lanes;
  for (const ir::Value mask : masks)
    lanes.push_back(emitter.emit_broadcast(mask, widest, position) + "[i]");
  const std::string outside =
      masks.size() == 1 ? lanes[0]
                        : fmt::format("{1} ? ({0} == 0 ? 0.0f : {3}) : ({2} == 0 ? {3} : {2})",
                                      lanes[0], lanes[1], lanes[2], "__uint_as_float(0x7FC00000)");
  writer.line("return {};", emitter.lanes(DType::float32, width, outside));
  writer.close();
}

std::optional<Launches> build_mask_spans(StepContext& step, const MaskSpans& /*settings*/) {
  constexpr int warps = 4;
  const ir::Values& masks = step.anchor().inputs;
  const int width = width_dividing(step.graph().shape(masks[masks.size() / 2])[3], 8);
  const std::int64_t rows = step.sizing.count(step.anchor().output()) / 4;
  return one_kernel(step, MaskSpans::name(), {{ceil_divide(rows, warps), 1}, {32 * warps, 1}}, [&] {
    KernelWriter writer(step);
    write_mask_reader(writer, width);
    return writer.finish({"mask_spans.cuh", "mask_spans", {width}, 32 * warps});
  });
}

}  // namespace

extern const Family mask_spans_family{
    .takes = StepKind::standalone,
    .list = listed_by<list_mask_spans>,
    .build = built_by<build_mask_spans>,
    .is_exclusive = true,
};

}  // namespace tenon::cuda

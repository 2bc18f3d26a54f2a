#include <algorithm>

#include "base/checked.h"
#include "base/elements.h"
#include "cuda/codegen/epilogue.h"
#include "cuda/steps/steps.h"

namespace tenon::cuda {
namespace {

std::string view_text(KernelWriter& writer, std::size_t operand) {
  const std::string type =
      storage_type(writer.graph().dtype(writer.step().anchor().inputs[operand]));
  const passes::Strided view = writer.step().symbolic_view(operand);
  std::string text = fmt::format(
      "Strided4<{}>{{{}, {{", type,
      writer.pointer(type, [operand](StepContext& step) { return step.view_address(operand); }));
  for (std::size_t axis = 0; axis < 4; ++axis) {
    // A mask's axis that only the run finds to be of size 1 broadcasts too.
    const bool certain =
        operand < 3 || view.shape[axis].is_number() ||
        view.shape[axis] ==
            writer.graph().shape(writer.step().anchor().inputs[axis == 3 ? 1 : 0])[axis == 0   ? 0
                                                                                   : axis == 1 ? 2
                                                                                               : 1];
    const std::optional<ir::Size> stride = view.shape[axis] == 1 ? 0 : view.strides[axis];
    text += writer.size(certain ? stride : std::nullopt, [=](const StepContext& step) {
      const passes::Strided actual = step.view(operand);
      return !certain && actual.shape[axis] == 1 ? 0 : actual.strides[axis];
    }) + ", ";
  }
  return text + "}}";
}

void write_problem(KernelWriter& writer, int width) {
  const ir::Node& node = writer.step().anchor();
  const ir::Value q = node.inputs[0];
  write_epilogue(writer, width);
  writer.line("static constexpr bool zero_empty_rows = {};",
              node.attributes.flag("zero_empty_rows"));
  writer.member("AttentionSize", "size",
                fmt::format("{{{}, {}, {}, {}, {}, {}}}", writer.dim(q, 0), writer.dim(q, 2),
                            writer.dim(q, 1), writer.dim(node.inputs[1], 1), writer.dim(q, 3),
                            writer.dim(node.inputs[2], 3)));
  writer.member("Sum", "scale",
                literal(make_tensor<double>(DType::float64, {}, {node.attributes.real("scale")})));
  writer.member("auto", "q", view_text(writer, 0));
  writer.member("auto", "k", view_text(writer, 1));
  writer.member("auto", "v", view_text(writer, 2));
  // Adding -0 changes nothing, so the compiler drops it.
  writer.member("Sum", "mask",
                node.inputs.size() > 3
                    ? fmt::format("unpack(*{}.at(batch, head, query, key))", view_text(writer, 3))
                    : "-0.0f",
                "Index batch, Index head, Index query, Index key");
}

void add_flash_candidates(const StepContext& step, Candidates& candidates) {
  constexpr std::int64_t most_features = 160;
  const ir::Node& node = step.anchor();
  const Dims q = step.sizing.dims(node.inputs[0]);
  const std::int64_t features =
      16 * ceil_divide(std::max(q[3], step.sizing.dims(node.inputs[2])[3]), 16);
  const bool vectors =
      step.is_vectorizable(0, 8) && step.is_vectorizable(1, 8) && step.is_vectorizable(2, 8);
  if (step.gpu().architecture < 80 || !is_half(step.graph().dtype(node.inputs[0])) || !vectors ||
      features > most_features || step.sizing.count(node.inputs[1]) == 0)
    return;
  for (const auto& [warps, keys] :
       std::initializer_list<std::pair<int, int>>{{4, 64}, {8, 64}, {2, 64}, {4, 32}}) {
    const std::int64_t blocks = q[0] * q[2] * ceil_divide(q[1], std::int64_t{16} * warps);
    const LaunchShape shape{{blocks, 1},
                            {32 * warps, 1},
                            static_cast<int>((16 * warps + 4 * keys) * (features + 8) * 2)};
    const KernelWriter::Entry entry{"flash_attention.cuh",
                                    "flash_attention",
                                    {features, warps, keys},
                                    32 * warps,
                                    features <= 64 ? 16 / warps : 1};
    candidates.push_back(kernel_candidate(fmt::format("flash {}x{}x{}", 16 * warps, keys, features),
                                          shape, [entry](const StepContext& context) {
                                            KernelWriter writer(context);
                                            write_problem(writer, epilogue_width(context, 2));
                                            return writer.finish(entry);
                                          }));
  }
}

Candidate plain_candidate(const StepContext& step) {
  constexpr int threads = 128;
  const Dims shape = step.sizing.dims(step.anchor().output());
  const std::int64_t held = std::min<std::int64_t>(ceil_divide(shape[3], 32), 4);
  const int width = step.is_vectorizable(0, 4) && step.is_vectorizable(1, 4) ? 4 : 1;
  const LaunchShape launch{
      {ceil_divide(shape[0] * shape[1] * shape[2], threads / 32), ceil_divide(shape[3], 32 * held)},
      {threads, 1}};
  Candidate candidate = kernel_candidate(
      fmt::format("plain {}x{}", held, width), launch, [=](const StepContext& context) {
        KernelWriter writer(context);
        write_problem(writer, 1);
        return writer.finish({"attention.cuh", "plain_attention", {held, width}, threads});
      });
  candidate.last_resort = true;
  return candidate;
}

}  // namespace

Candidates attention_candidates(const StepContext& step) {
  Candidates candidates;
  add_flash_candidates(step, candidates);
  candidates.push_back(plain_candidate(step));
  return candidates;
}

}  // namespace tenon::cuda
